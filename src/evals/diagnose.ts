import type { Block } from "../context/transcript.ts";
import { type Failure, toError, withoutAdvice } from "../journal/errors.ts";
import type { JournalEvent } from "../journal/events.ts";
import { asText } from "../journal/json.ts";
import { RunState } from "../journal/state.ts";
import { clip } from "../journal/text.ts";
import type { RecordedRun } from "../runtime/copy.ts";
import { type Run, toRun } from "../runtime/run.ts";
import { callsIn, type MadeCall } from "./calls.ts";
import type { Checked } from "./cases/case.ts";
import { fits } from "./scorers/actions.ts";
import { mentions } from "./scorers/answer.ts";
import { type Score, shown } from "./scorers/score.ts";
import { knowledgeOf } from "./trial.ts";

/** The block that most likely made a run go wrong. It is a lead, found by rules, and not a proof. */
export interface Diagnosis {
  block: Block;
  /** What in the journal points to it. */
  evidence: string;
  path?: string;
}

/** What a case wanted of a run, and how it was scored. */
interface Expectation {
  item: Checked;
  scores: Record<string, Score>;
}

interface Facts extends ReturnType<typeof knowledgeOf> {
  run: Run;
  events: JournalEvent[];
  calls: MadeCall[];
}

const blame = (block: Block, evidence: string, path?: string): Diagnosis => ({
  block,
  evidence: clip(evidence, 400),
  path,
});

/** By the code of a run's or a call's error. */
const BLAMED: [Block, RegExp][] = [
  ["memory", /^(context_overflow|summary_failed|memory_conflict|user_missing|embedder_\w+)$/],
  [
    "model",
    /^(refused|empty_answer|output_truncated|invalid_(output|plan|request|input)|call_(rejected|in_text)|model_\w+|unknown_tool|ungrounded)$/,
  ],
  ["instructions", /^(forbidden|denied|blocked|instructions_unreadable)$/],
  [
    "state",
    /^(once_conflict|code_changed|duplicate_key|too_deep|crash_loop|in_doubt|expired|declined|call_rate_limited|withheld|unrecorded)$/,
  ],
];
const blockOf = ({ code }: Failure) => BLAMED.find(([, codes]) => codes.test(code))?.[0];

/** Finds the likely block from a thread's journal. With no expectation it gives nothing for a run that went well. */
export function diagnose(thread: readonly RecordedRun[], expectation?: Expectation): Diagnosis | undefined {
  const { id, events: own } = thread.at(-1) as RecordedRun;
  const state = new RunState(id);
  for (const event of own) state.apply(event);
  const events = expectation ? thread.flatMap(({ events }) => events) : own;
  const facts = { run: toRun(state), events, calls: callsIn(events), ...knowledgeOf(thread) };
  if (!expectation) return fromEnding(facts) ?? (facts.run.status === "done" ? fromCalls(facts) : undefined);
  return (
    fromEnding(facts) ??
    fromMemory(facts, expectation) ??
    fromChoice(facts, expectation) ??
    fromArguments(expectation) ??
    fromCalls(facts) ??
    fromAnswer(facts, expectation)
  );
}

/** A run that did not get to a whole answer. */
function fromEnding(facts: Facts): Diagnosis | undefined {
  const { error, requests, stopReason, status } = facts.run;
  const stuck = requests.find(({ kind }) => kind === "limit" || kind === "in_doubt");
  if (stuck?.kind === "in_doubt") return blame("state", `A write is in doubt: ${stuck.question}`, stuck.path);
  if (stuck) return fromCalls(facts) ?? blame("state", stuck.question, stuck.path);
  if (stopReason === "length") return blame("model", "The answer was cut off at the model's output limit.");
  if (stopReason === "last-turn") return fromCalls(facts) ?? blame("state", "A limit left it no more turns.");
  if (!error || status === "cancelled") return undefined;
  const message = withoutAdvice(error.message);
  if (error.code === "repetition" || error.code === "too_many_errors")
    return fromCalls(facts) ?? blame("model", message, error.path);
  const { kind } = Object(facts.events.findLast((event) => event.type === "ended" && event.path === error.path));
  const byKind = { model: "model", compaction: "memory", before: "memory", call: "tools", step: "tools" } as const;
  const block = toError(error).isOutage ? "model" : error.code === "tool_missing" ? "tools" : blockOf(error);
  return blame(block ?? byKind[kind as "model"] ?? "state", message, error.path);
}

/** The last call that failed, and was not made good by a later one of that tool. */
function fromCalls({ calls }: Facts): Diagnosis | undefined {
  const last = new Map(calls.map((call) => [call.toolName, call]));
  const { toolName, error, path } = calls.findLast((call) => call.error && last.get(call.toolName) === call) ?? {};
  if (!error || error.code === "denied") return undefined;
  const count = calls.filter((call) => call.toolName === toolName && call.error).length;
  const block = blockOf(error) ?? "tools";
  const what = block === "tools" ? `${toolName} failed` : `A call of ${toolName} was refused`;
  return blame(block, `${what}${count > 1 ? ` ${count} times` : ""}: ${error.message}`, path);
}

/** The texts and numbers that a case wants to see again, in an answer, a call or the prompt. */
function needsOf({ expected, contains = [], facts = [], calls = [] }: Checked): string[] {
  const values = [expected, ...contains, ...facts, ...calls.flatMap(({ input = {} }) => Object.values(input))].flat();
  return values.flatMap((value) =>
    /^(string|number)$/.test(typeof value) && asText(value).length > 1 ? asText(value) : [],
  );
}

function fromMemory({ said, prompt, events }: Facts, { item }: Expectation): Diagnosis | undefined {
  const lost = needsOf(item).find((need) => mentions(said, need) && !mentions(prompt, need));
  const cut = events.findLast((event) => "kind" in event && (event.kind === "compaction" || event.kind === "trim"));
  return lost && cut
    ? blame("memory", `${shown(lost)} was in the conversation, and is not in the last prompt.`, Object(cut).path)
    : undefined;
}

/** A tool that should have been called, or should not. If the instructions speak of it, the model had been told. */
function fromChoice({ calls, events, instructions }: Facts, { item, scores }: Expectation): Diagnosis | undefined {
  const isTold = (name: string) =>
    [name, name.replace(/[_-]|(?<=[a-z])(?=[A-Z])/g, " ")].some((form) =>
      instructions.toLowerCase().includes(form.toLowerCase()),
    );
  const byTelling = (name: string, what: string, path?: string) =>
    isTold(name)
      ? blame("model", `It ${what}, though the instructions speak of that tool.`, path)
      : blame("instructions", `It ${what}, and the instructions say nothing of that tool.`, path);
  const banned = calls.find((call) => item.forbidden?.some((pattern) => fits(pattern, call)));
  if (banned) return byTelling(banned.toolName, `called ${banned.toolName}`, banned.path);
  if (scores.tools?.pass !== false || calls.some(({ error }) => error)) return undefined;

  const wanted = (item.calls ?? []).map(({ toolName }) => toolName);
  const missed = wanted.find((name) => !calls.some(({ toolName }) => toolName === name));
  const extra = calls.find(({ toolName, isNested }) => !isNested && !wanted.includes(toolName));
  if (missed === undefined) return extra && byTelling(extra.toolName, `called ${extra.toolName}`, extra.path);
  const setups = events.flatMap((event) =>
    event.type === "noted" && event.kind === "setup" ? Object(event.value) : [],
  );
  const offered = setups.flatMap(({ tools = [] }) => tools).find(({ name }) => name === missed);
  if (!offered) return blame("tools", `${missed} was not among the tools that the model was shown.`);
  if (!offered.description) return blame("tools", `${missed} was not called, and it has no description.`);
  if (extra && !isTold(missed))
    return blame(
      "tools",
      `It took ${extra.toolName} for ${missed}, which is described as ${shown(offered.description)}.`,
      extra.path,
    );
  return byTelling(missed, `did not call ${missed}`);
}

function fromArguments({ scores: { tools, arguments: given } }: Expectation): Diagnosis | undefined {
  const isWrong = tools?.pass && given?.pass === false;
  return isWrong ? blame("model", `It chose the tools, and got arguments wrong. ${given.reason}`) : undefined;
}

/** All went smoothly, and the result is wrong. */
function fromAnswer({ run, prompt, calls, instructions, events }: Facts, { item, scores }: Expectation): Diagnosis {
  const { path } = Object(events.findLast((event) => event.type === "ended" && event.kind === "model"));
  const [request] = run.requests;
  if (request && scores.success?.pass === false)
    return blame("state", `It waits for a person: ${request.question}`, request.path);
  const unsaid = needsOf({ ...item, calls: [], facts: [] }).filter((need) => !mentions(run.text, need));
  const known = unsaid.find((need) => mentions(prompt, need));
  if (known) return blame("model", `${shown(known)} was in its last prompt, and is not in its answer.`, path);
  if (scores.exact?.pass === false && unsaid.length === 0 && mentions(run.text, asText(item.expected)))
    return blame("instructions", "The right answer is there, in another form or among other words.", path);
  const last = calls.at(-1);
  if (unsaid[0] && last)
    return blame("tools", `No result holds ${shown(unsaid[0])}. The last was ${shown(last.output)}.`, last.path);
  if (!instructions.trim() && scores.judge?.pass === false) return blame("instructions", "It has no instructions.");
  return blame("model", "No call failed, and nothing was lost from the prompt.", path);
}
