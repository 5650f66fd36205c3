import type { Config } from "../context/transcript.ts";
import { canonical, type JsonObject, toJson } from "../journal/json.ts";
import { hash } from "../journal/text.ts";
import type { Model } from "../model/model.ts";
import type { Agent } from "./activation.ts";
import { SAFEGUARDS } from "./toolset.ts";

const known = new WeakMap<Agent, Omit<Config, "model">>();

/** An agent's settings as a run records them, so that a later deploy can be told what it changes. */
export function configOf(agent: Agent, { settings }: Model): Config {
  const own = known.get(agent) ?? ownConfig(agent);
  known.set(agent, own);
  // Keys and headers are secrets, and change nothing that is asked. The other two may hold one.
  const { apiKey: _key, headers: _headers, providerOptions, baseUrl, ...plain } = settings;
  const model = { ...plain, providerOptions: printOf(providerOptions), baseUrl: printOf(baseUrl) };
  return { model: described(model), ...own };
}

function ownConfig({ tools, middleware, context, caps, policy, stopWhen, onInDoubt, onOutage }: Agent) {
  const safeguardsOf = (tool: object) => Object.fromEntries(SAFEGUARDS.map((name) => [name, Object(tool)[name]]));
  const { summaryModel, toolSearch, pinned, ...sizes } = context;
  return {
    tools: described(Object.fromEntries(tools.names.map((name) => [name, safeguardsOf(tools.get(name)?.tool ?? {})]))),
    memory: described({
      ...sizes,
      middleware: middleware.map(({ name }) => name),
      pinned: printOf(pinned),
      summaryModel: summaryModel?.name,
      toolSearch: toolSearch?.over,
    }),
    state: described({ limits: caps, policy, stopWhen, onInDoubt, onOutage }),
  };
}

const printOf = (value: unknown) =>
  value === undefined
    ? undefined
    : `#${hash(typeof value === "function" ? String(value) : canonical(toJson(value)), 8)}`;

/** Code is known by a hash of its source. */
function described(value: object): JsonObject {
  const shown = (_: string, item: unknown) =>
    typeof item === "function"
      ? `function ${printOf(item)}`
      : item instanceof RegExp || item === Infinity || typeof item === "bigint"
        ? String(item)
        : item;
  return JSON.parse(JSON.stringify(value, shown));
}
