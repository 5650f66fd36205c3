import { hash } from "../../util/hash.ts";
import type { JsonObject } from "../../util/json.ts";
import { canonical, toComparable } from "../../util/json.ts";
import type { RunnableOptions, ToolOwner } from "../call/definition.ts";
import type { Middleware, StopCondition } from "../call/middleware.ts";
import { FOR_SUB_AGENTS, type Inherited, NOTHING_INHERITED } from "../call/middleware.ts";
import type { ContextOptions } from "../context/options.ts";
import type { Effect } from "../journal/events.ts";
import type { Caps } from "../limits/limits.ts";
import type { Model, ToolDefinition } from "../model/model.ts";
import type { Config } from "../thread/values.ts";
import type { Catalogue } from "../tool/catalogue.ts";
import type { Validator } from "../tool/schema.ts";
import type { RunContext, Tool } from "../tool/tool.ts";
import { SAFEGUARDS } from "../tool/toolset.ts";
import { BACKGROUND_TOOLS, READERS } from "./own-tools.ts";

/** Instructions whose file, if any, has been read. */
export type LoadedInstructions = string | ((ctx: RunContext) => string | PromiseLike<string>);

/** An agent's options, checked, with their defaults, and with its middleware composed. */
export interface Agent extends ToolOwner, Pick<RunnableOptions, "policy" | "onOutage"> {
  name: string;
  model(): Model;
  instructions: LoadedInstructions[];
  /** Set if there are so many tools that the model has to search for them. */
  catalogue: Catalogue | undefined;
  context: ContextOptions;
  output: Validator | undefined;
  middleware: readonly Middleware[];
  stopWhen: readonly StopCondition[];
  caps: Caps;
  concurrency: number;
}

/** Whether code writes some of an agent's instructions or tool descriptions for each run, so that they may be about its user. */
export const isPersonal = ({ instructions, tools }: Agent): boolean =>
  [...instructions, ...tools.names.map((name) => tools.get(name)?.tool.description)].some(
    (part) => typeof part === "function",
  );

const configs = new WeakMap<Agent, Omit<Config, "model">>();

/** An agent's settings as a run records them, so that a later deploy can be told what it changes. */
export function configOf(agent: Agent, { settings }: Model): Config {
  const own = configs.get(agent) ?? ownConfig(agent);
  configs.set(agent, own);
  // Keys and headers are secrets, and like a throttle change nothing that is asked. The other two may hold a secret.
  const { apiKey: _key, headers: _headers, throttle: _throttle, providerOptions, baseUrl, ...plain } = settings;
  const model = { ...plain, providerOptions: hashOf(providerOptions), baseUrl: hashOf(baseUrl) };
  return { model: described(model), ...own };
}

function ownConfig({ tools, middleware, context, caps, policy, stopWhen, onInDoubt, onOutage }: Agent) {
  const safeguardsOf = (tool: Tool = {}) => Object.fromEntries(SAFEGUARDS.map((name) => [name, tool[name]]));
  const { summaryModel, toolSearch, pinned, ...sizes } = context;
  return {
    tools: described(Object.fromEntries(tools.names.map((name) => [name, safeguardsOf(tools.get(name)?.tool)]))),
    memory: described({
      ...sizes,
      middleware: middleware.map(({ name }) => name),
      pinned: hashOf(pinned),
      summaryModel: summaryModel?.name,
      toolSearch: toolSearch?.over,
    }),
    state: described({ limits: caps, policy, stopWhen, onInDoubt, onOutage }),
  };
}

const hashOf = (value: unknown) =>
  value === undefined
    ? undefined
    : `#${hash(typeof value === "function" ? String(value) : canonical(toComparable(value)), 8)}`;

/** Code is known by a hash of its source. */
function described(value: object): JsonObject {
  const shown = (_: string, item: unknown) => {
    if (typeof item === "function") return `function ${hashOf(item)}`;
    return item instanceof RegExp || item === Infinity || typeof item === "bigint" ? String(item) : item;
  };
  return JSON.parse(JSON.stringify(value, shown));
}

/** What the sub-agents of an agent inherit. */
export function inheritedBelow({ middleware }: Agent, { guards, direct }: Inherited): Inherited {
  const all = [...guards, ...direct, ...middleware.flatMap((each) => each[FOR_SUB_AGENTS] ?? [])];
  return all.length > 0 ? { guards: all, direct: [] } : NOTHING_INHERITED;
}

/** The effect of each tool in a request. One that declares none is a write. */
export function effectsOf(agent: Agent, tools: readonly ToolDefinition[]): Record<string, Effect> {
  const ofOwn = (name: string) =>
    [...READERS, "find_tools", BACKGROUND_TOOLS.list, BACKGROUND_TOOLS.wait].includes(name) ? "read" : "write";
  return Object.fromEntries(
    tools.map(({ name }) => {
      const entry = agent.tools.get(name);
      return [name, entry ? (entry.tool.effect ?? "write") : ofOwn(name)];
    }),
  );
}

/** Whether a call of the agent's may have to wait, and so may be moved to the background. */
export const mayWait = ({ tools, policy, middleware }: Agent): boolean =>
  [policy, ...middleware.map((each) => each.policy)].some((each) => each?.ask || each?.check || each?.taint) ||
  tools.names.some((name) => {
    const { needsApproval, risk, execute } = tools.get(name)?.tool ?? {};
    return needsApproval || risk === "high" || risk === "critical" || !execute;
  });
