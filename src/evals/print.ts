import { configOf } from "../agent/config.ts";
import { type Definition, definitionOf, familyOf } from "../agent/frame.ts";
import { canonical } from "../journal/json.ts";
import { hash } from "../journal/text.ts";
import { isModel } from "../model/model.ts";
import { type ModelSource, model as modelOf } from "../names.ts";
import type { Checked } from "./cases/case.ts";
import { castFor } from "./cast.ts";
import type { Suite } from "./suite.ts";

/** A hash of all that an eval's results are known to depend on. It refuses a variant that cannot be made. */
export async function printOf(suite: Suite, cases: Checked[], model: ModelSource | undefined): Promise<string> {
  const { agent, cases: _cases, concurrency: _lanes, variants = { default: {} }, ...rest } = suite;
  const casts = [];
  for (const [name, { agent: own = agent, ...changes }] of Object.entries(variants)) {
    // An agent that is made for each case is only made when its trial comes, where a fault is that trial's alone.
    const cast = definitionOf(own) && (await castFor(suite, { ...changes, agent: own }, cases[0] as Checked));
    casts.push([name, changes, cast ? await Promise.all(familyOf(cast.definition).map(makingOf)) : own]);
  }
  return hash(canonical(JSON.parse(JSON.stringify([cases, casts, rest, model], described))), 16);
}

async function makingOf({ name, body, parts, contents }: Definition): Promise<unknown> {
  const [agent, { tools }] = [parts?.(), contents()];
  const entries = tools.names.map((each) => tools.get(each));
  const described = entries.map(async (entry) => [
    entry?.name,
    entry?.tool.description,
    entry?.tool.execute,
    await entry?.validator.json(),
  ]);
  const hooks = agent?.middleware.map((each) => Object.values(each).filter((value) => typeof value === "function"));
  const settings = agent && [
    agent.model().name,
    configOf(agent, agent.model()),
    agent.instructions,
    await agent.output?.json(),
  ];
  return [name, body, settings, hooks, await Promise.all(described)];
}

/** A function is known by its source, a scorer of ours by its options too, and a model by its name and settings. */
function described(_: string, value: unknown): unknown {
  if (typeof value === "function") return [String(value), Object(value).options];
  if (!isModel(value) && !Object(value).specificationVersion) return typeof value === "bigint" ? String(value) : value;
  const { name, settings } = modelOf(value as ModelSource);
  return [name, { ...settings, apiKey: undefined, headers: undefined }];
}
