// The checks that send an agent's own schemas. Only their JSON is taken, so no code of the user's can run.

import type { Agent, ToolEntry } from "../../../extend.ts";
import type { Tool } from "../../../index.ts";
import { counted } from "../../../util/format.ts";
import { failed, passed, skipped, unconfirmed, type Verdict } from "./outcome.ts";
import type { Probe, Prober, Trace } from "./prober.ts";
import { LOOKUP_TOOL, prompts } from "./prompts.ts";

/** Enough for an answer, and for two corrections or stray calls. */
const ANSWER_TURNS = 3;
const SAMPLE_ANSWER = {
  type: "object",
  properties: { city: { type: "string" }, population: { type: "integer" } },
  required: ["city", "population"],
  additionalProperties: false,
};

/** The parts of a probe that offer some tools as their agent does. */
type Offer = Pick<Probe, "tools" | "context">;

const isProviders = ({ tool }: ToolEntry) => "type" in tool && /^provider/.test(String(tool.type));

const entriesOf = ({ tools }: Agent): ToolEntry[] =>
  tools.names.flatMap((name) => tools.get(name) ?? []).filter(({ tool }) => !tool.hidden);

/** The tools that an agent describes to its model with a schema. */
export const functionToolsOf = (agent: Agent): ToolEntry[] => entriesOf(agent).filter((entry) => !isProviders(entry));

/** Names the provider's own tools of an agent, if it has any. */
export function checkProviderTools(agent: Agent): Verdict[] {
  const names = entriesOf(agent)
    .filter(isProviders)
    .map(({ name }) => name);
  return names.length > 0 ? [skipped(`Not sent, since the provider could run them: ${names.join(", ")}.`)] : [];
}

/** What was found of an agent's tools. */
export interface ToolFindings {
  verdicts: Verdict[];
  /** Offers those that the provider did not refuse. */
  accepted?: Offer;
}

/** Whether the provider accepts an agent's tools. */
export async function checkTools(prober: Prober, agent: Agent): Promise<ToolFindings> {
  const all = functionToolsOf(agent);
  const listed = all.filter(({ tool }) => !agent.catalogue || tool.upfront);
  const searched = all.filter((entry) => !listed.includes(entry));
  const offer = (entries: ToolEntry[]) => offerOf(agent, [...entries, ...searched]);
  const problemWith = async (entries: ToolEntry[]) =>
    (await prober.send({ input: prompts.reply(), ...(await offer(entries)) })).problem;

  const problem = await problemWith(listed);
  if (!problem) {
    const rest = searched.length > 0 ? ` The model finds the other ${searched.length} by search, as text.` : "";
    const verdict = passed(`The provider accepts the schemas of ${counted(listed.length, "tool")}.${rest}`);
    return { verdicts: [verdict], accepted: await offer(listed) };
  }
  if (!problem.isRefusal || listed.length === 0) return { verdicts: [problem.verdict] };
  // If a tool without arguments fails too, as in an outage, no schema is to blame.
  const bare = await offer([]);
  const tools = {
    ...bare.tools,
    [LOOKUP_TOOL]: { description: prompts.lookupTool(), upfront: true, execute: prompts.notRun },
  };
  if ((await prober.send({ input: prompts.reply(), ...bare, tools })).problem?.isRefusal)
    return { verdicts: [problem.verdict] };
  const faults = await bisect(listed, problem, problemWith);
  const good = listed.filter(({ name }) => !faults.some(({ tools }) => tools?.includes(name)));
  return { verdicts: faults, accepted: await offer(good) };
}

type Problem = NonNullable<Trace["problem"]>;

/** Finds the tools at fault in a refused set. A provider names at most the first, and often only by its position. */
async function bisect(
  entries: ToolEntry[],
  { verdict }: Problem,
  problemWith: (entries: ToolEntry[]) => Promise<Problem | undefined>,
): Promise<Verdict[]> {
  const tools = entries.map(({ name }) => name);
  const blame = (what: string): Verdict[] => [{ ...failed(`${what} ${verdict.message}`), tools }];
  if (entries.length === 1) return blame(`The tool "${tools[0]}" is refused, so change its schema.`);
  const middle = Math.ceil(entries.length / 2);
  const faults: Verdict[] = [];
  for (const half of [entries.slice(0, middle), entries.slice(middle)]) {
    const problem = await problemWith(half);
    if (problem?.isRefusal) faults.push(...(await bisect(half, problem, problemWith)));
    else if (problem) {
      const unfinished = {
        ...problem.verdict,
        message: `The search for the refused tool stopped. ${problem.verdict.message}`,
      };
      return [...(faults.length > 0 ? faults : blame(`At least one of ${tools.join(", ")} is refused.`)), unfinished];
    }
  }
  if (faults.length > 0) return faults;
  return blame(`${tools.length} tools are refused together, though each half is accepted, so offer fewer at once.`);
}

/** Whether the model gives an answer of an agent's type while it has these tools, or of a sample type without an agent. */
export async function checkOutput(prober: Prober, agent: Agent | undefined, offer: Offer = {}): Promise<Verdict> {
  const outputSchema = { jsonSchema: (await agent?.output?.json()) ?? SAMPLE_ANSWER };
  const which = agent ? "the outputSchema" : "a sample schema";
  const probe = { input: prompts.answer(), outputSchema };
  const { run, problem, fault, replies } = await prober.send({ ...probe, ...offer, turns: ANSWER_TURNS });
  if (run) return passed(`The model gave an answer that fits ${which}.`);
  if (!problem) {
    const tries = counted(replies.length, "turn");
    const advice = fault?.message ?? "Simplify the schema, or try another outputMode or a stronger model.";
    return unconfirmed(`Nothing was refused, but no answer fitted ${which} in ${tries}. ${advice}`);
  }
  if (!problem.isRefusal) return problem.verdict;
  const hasTools = Object.keys(offer.tools ?? {}).length > 0;
  const isAcceptedAlone = hasTools && !(await prober.send(probe)).problem;
  const what = isAcceptedAlone
    ? `The provider accepts ${which} only without tools, so set the model's outputMode to "separate".`
    : `The provider refuses ${which}, so change it or the model's outputMode.`;
  return failed(`${what} ${problem.verdict.message}`);
}

/** Stubs of some tools, with the settings that decide which of Stepwell's own tools go with them. */
async function offerOf({ catalogue, context: { budget, notes, todos } }: Agent, entries: ToolEntry[]): Promise<Offer> {
  const stubs = await Promise.all(entries.map(async (entry) => [entry.name, await stubOf(entry)] as const));
  const toolSearch = { over: catalogue ? 0 : Infinity };
  return { tools: Object.fromEntries(stubs), context: { budget, notes, todos, toolSearch } };
}

async function stubOf({ tool, validator }: ToolEntry): Promise<Tool> {
  const { description, inputExamples, strict, providerOptions, upfront } = tool;
  return {
    // An AI SDK tool may have a function here.
    description: typeof description === "string" ? description : undefined,
    inputSchema: { jsonSchema: await validator.json() },
    ...{ inputExamples, strict, providerOptions, upfront },
    effect: "read",
    execute: prompts.notRun,
  };
}
