import {
  agentOf,
  configOf,
  type Definition,
  definitionOf,
  familyOf,
  isModel,
  requireDefinition,
} from "../../extend.ts";
import { type ModelSource, model as modelOf } from "../../index.ts";
import { invalidOption } from "../../util/errors.ts";
import { hash } from "../../util/hash.ts";
import { canonical, isObject } from "../../util/json.ts";
import { didYouMean } from "../../util/suggest.ts";
import type { CheckedCase } from "./cases/case.ts";
import { CHECKS } from "./cases/fields.ts";
import { spaced } from "./sample.ts";
import { isNumeral } from "./scorers/actions.ts";
import { groupBy } from "./stats.ts";
import { casesOf, type Suite, type Variant } from "./suite.ts";

/** One trial to be run. */
export interface PlannedTrial {
  item: CheckedCase;
  name: string;
  variant: Variant;
  trial: number;
}

/** All the trials of an eval, and a fingerprint of what they depend on, by which an unfinished one is found again. */
export interface Plan {
  cases: CheckedCase[];
  planned: PlannedTrial[];
  fingerprint: string;
}

const MAX_TRIALS = 100_000;

/** Reads a suite's cases, and refuses what would spoil the eval before any of it is paid for. */
export async function planOf(suite: Suite, sample: number | undefined, model: ModelSource | undefined): Promise<Plan> {
  if (sample !== undefined && !(Number.isInteger(sample) && sample >= 1))
    throw invalidOption("The sample option must be a whole number of at least 1.", sample);
  const all = await casesOf(suite);
  const cases =
    sample === undefined
      ? all
      : [...groupBy(all, ({ group }) => group ?? "").values()].flatMap((part) => spaced(part, sample));
  const { variants = { default: {} }, trials = 1 } = suite;
  const entries = Object.entries<Variant>(variants);
  if (cases.length * entries.length * trials > MAX_TRIALS)
    throw invalidOption(`An eval may have at most ${MAX_TRIALS} trials. Take a sample, or split the suite.`);
  if (!suite.state && cases.some(({ state }) => state !== undefined))
    throw invalidOption("A case has a state, so the suite needs a state() that reads the real one.");
  if (definitionOf(suite.agent)) for (const item of cases) await resolveAgent(suite, {}, item);

  const first = suite.scorers ? undefined : cases.find((item) => CHECKS.every((field) => item[field] === undefined));
  if (first)
    throw invalidOption(`Case ${first.id} has nothing to check. Give it an expected answer, calls or another check.`);
  const planned = cases.flatMap((item) =>
    entries.flatMap(([name, variant]) =>
      Array.from({ length: trials }, (_, at) => ({ item, name, variant, trial: at + 1 })),
    ),
  );
  return { cases, planned, fingerprint: await fingerprintOf(suite, cases, model) };
}

/** The agent of one case, before and after a variant's changes. */
export async function resolveAgent(
  suite: Suite,
  { agent = suite.agent, instructions, without }: Variant,
  item: CheckedCase,
): Promise<{ base: Definition; definition: Definition }> {
  const base = requireDefinition(typeof agent === "function" ? await agent(item) : agent);
  if (agent === suite.agent && !item.recording) await checkPatterns(base, item);
  if (instructions === undefined && without === undefined) return { base, definition: base };
  if (!base.vary)
    throw invalidOption(
      `"${base.name}" is a workflow. To vary its instructions or tools, give the variant another agent.`,
    );
  return { base, definition: base.vary({ instructions, without }) };
}

/** A forbidden call with a misspelt name or argument would never be made, and the case would always pass. */
async function checkPatterns(
  definition: Definition,
  { id, calls = [], forbidden = [], faults = [] }: CheckedCase,
): Promise<void> {
  const family = familyOf(definition);
  const tools = family.map((member) => member.contents().tools);
  const names = tools.flatMap(({ names }) => names);
  // A workflow may run agents that nobody knows of, so there only a near miss is refused.
  const areAllKnown = family.every(({ kind }) => kind === "agent");
  for (const { toolName } of [...calls, ...forbidden, ...faults]) {
    const hint = didYouMean(toolName, names);
    if (!names.includes(toolName) && (areAllKnown || hint))
      throw invalidOption(
        `Case ${id} names "${toolName}", which is not a tool of ${definition.name}.${hint}`,
        toolName,
      );
  }
  for (const { toolName, input = {} } of [...calls, ...forbidden]) {
    const entry = tools.map((set) => set.get(toolName)).find(Boolean);
    const properties = (await entry?.validator.json())?.properties as Properties | undefined;
    const fault =
      properties &&
      Object.entries(input)
        .map(([key, value]) => argumentMismatch(properties, key, value))
        .find(Boolean);
    if (fault) throw invalidOption(`In case ${id}, ${toolName} ${fault}`, input);
  }
  const delegated = faults.find(({ toolName }) => tools.some((set) => set.get(toolName)?.isRunnable));
  if (delegated)
    throw invalidOption(`Case ${id} has a fault in "${delegated.toolName}", which is an agent. Name one of its tools.`);
}

/** The properties of a JSON Schema. */
type Properties = Record<string, { type?: string | string[] }>;

function argumentMismatch(properties: Properties, key: string, value: unknown): string | undefined {
  if (!Object.hasOwn(properties, key)) return `has no argument "${key}".${didYouMean(key, Object.keys(properties))}`;
  const types = [properties[key]?.type ?? []].flat().map((type) => type.replace("integer", "number"));
  const given = Array.isArray(value) ? "array" : typeof value;
  return value === null || types.length === 0 || types.includes(given) || (types.includes("number") && isNumeral(value))
    ? undefined
    : `takes a ${types.join(" or ")} as "${key}", and not ${JSON.stringify(value)}.`;
}

/** A hash of all that an eval's results are known to depend on. It refuses a variant that cannot be made. */
async function fingerprintOf(suite: Suite, cases: CheckedCase[], model: ModelSource | undefined): Promise<string> {
  const { agent, cases: _cases, concurrency: _concurrency, variants = { default: {} }, ...rest } = suite;
  const agents = [];
  for (const [name, { agent: own = agent, ...changes }] of Object.entries(variants)) {
    // An agent that is made for each case is only made when its trial comes, where a fault is that trial's alone.
    const resolved =
      definitionOf(own) && (await resolveAgent(suite, { ...changes, agent: own }, cases[0] as CheckedCase));
    agents.push([name, changes, resolved ? await Promise.all(familyOf(resolved.definition).map(partsOf)) : own]);
  }
  return hash(canonical(JSON.parse(JSON.stringify([cases, agents, rest, model], described))), 16);
}

async function partsOf(definition: Definition): Promise<unknown> {
  const { name, body } = definition;
  const [agent, { tools }] = [agentOf(definition), definition.contents()];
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
  if (typeof value === "function") return [String(value), "options" in value ? value.options : undefined];
  if (!isModel(value) && !(isObject(value) && value.specificationVersion))
    return typeof value === "bigint" ? String(value) : value;
  const { name, settings } = modelOf(value as ModelSource);
  return [name, { ...settings, apiKey: undefined, headers: undefined }];
}
