import {
  type Block,
  CALL_REASONS,
  describeIncomplete,
  isCut,
  type RecordedRun,
  RunView,
  type Span,
} from "../../extend.ts";
import type { Run } from "../../index.ts";
import { type Failure, toError, withoutAdvice } from "../../util/errors.ts";
import { asText } from "../../util/json.ts";
import { clip } from "../../util/text.ts";
import type { CheckedCase } from "./cases/case.ts";
import { outageIn } from "./outage.ts";
import { callsIn, contextOf, type TrialCall } from "./run-facts.ts";
import { fits } from "./scorers/actions.ts";
import { mentions } from "./scorers/match.ts";
import { type Score, shown } from "./scorers/score.ts";

/** The block that most likely made a run go wrong. It is a rule-based guess, not a proof. */
export interface Diagnosis {
  block: Block;
  /** The evidence in the journal. */
  evidence: string;
  path?: string;
}

/** What a case wanted of a run, and how it was scored. */
interface Expectation {
  item: CheckedCase;
  scores: Record<string, Score>;
}

interface Facts extends ReturnType<typeof contextOf> {
  run: Run;
  /** The runs in which to look for evidence. */
  runs: RunView[];
  calls: TrialCall[];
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
/** By the kind of the step that has failed, if its error's code says nothing. */
const BLAMED_BY_STEP: Partial<Record<Span["kind"], Block>> = {
  model: "model",
  compaction: "memory",
  before: "memory",
  call: "tools",
  step: "tools",
};

const blockOf = ({ code }: Failure) => BLAMED.find(([, codes]) => codes.test(code))?.[0];

/** Finds the likely block from a thread's journal. With no expectation it gives nothing for a run that went well. */
export function diagnose(thread: readonly RecordedRun[], expectation?: Expectation): Diagnosis | undefined {
  const runs = (expectation ? thread : thread.slice(-1)).map((run) => new RunView(run));
  const facts = { run: (runs.at(-1) as RunView).run, runs, calls: callsIn(runs), ...contextOf(thread) };
  const last = runs.at(-1) as RunView;
  if (!expectation)
    return fromEnding(facts) ?? fromIncomplete(last) ?? (facts.run.status === "done" ? fromCalls(facts) : undefined);
  // An incomplete run that the case allows is not why the case has failed.
  const { item, scores } = expectation;
  const isCutOff = facts.run.stopReason === "length" && !(item.outcome ?? item.stopReason);
  const unexpected = facts.run.status === "done" && (scores.success?.pass === false || isCutOff) ? runs : [];
  return (
    fromEnding(facts) ??
    unexpected.map(fromIncomplete).findLast(Boolean) ??
    fromMemory(facts, expectation) ??
    fromChoice(facts, expectation) ??
    fromArguments(expectation) ??
    fromCalls(facts) ??
    fromAnswer(facts, expectation)
  );
}

/** A run that has failed, is stuck or has used up its turns. */
function fromEnding(facts: Facts): Diagnosis | undefined {
  const { error, requests, stopReason, status } = facts.run;
  const stuck = requests.find(({ kind }) => kind === "limit" || kind === "in_doubt");
  if (stuck?.kind === "in_doubt") return blame("state", `A write is in doubt: ${stuck.question}`, stuck.path);
  if (stuck) return fromCalls(facts) ?? blame("state", stuck.question, stuck.path);
  if (stopReason === "last-turn")
    return fromCalls(facts) ?? blame("state", "The agent reached a limit and had no more turns.");
  if (!error || status === "cancelled") return undefined;
  const message = withoutAdvice(error.message);
  if (error.code === "repetition" || error.code === "too_many_errors")
    return fromCalls(facts) ?? blame("model", message, error.path);
  const step = facts.runs.flatMap(({ spans }) => spans).findLast(({ path }) => path === error.path);
  return blame(blockOfStep(error, step), message, error.path);
}

function blockOfStep(error: Failure, step: Span | undefined): Block {
  const block = toError(error).isOutage ? "model" : error.code === "tool_missing" ? "tools" : blockOf(error);
  return block ?? (step && BLAMED_BY_STEP[step.kind]) ?? "state";
}

/** By the `stopReason` of an incomplete run in which no step has failed. Any other is blamed on the model. */
const BLAMED_BY_REASON: Record<string, Block> = {
  denied: "state",
  hops: "state",
  messages: "state",
  expansions: "state",
};

/** A run that is done, and has left work undone. The evidence is the step behind its `stopReason`, if there is one. */
function fromIncomplete(view: RunView): Diagnosis | undefined {
  const { outcome, stopReason = "" } = view.run;
  // A person has ended such a run, and nothing has gone wrong in it.
  if (outcome !== "incomplete" || stopReason === "taken-over" || stopReason === "withdrawn") return undefined;
  const { spans } = view;
  const what = describeIncomplete("The run", stopReason);
  const cut = spans.findLast(({ finishReason }) => finishReason === "length");
  const failed = spans.filter(({ error }) => error && error.code !== "incomplete");
  const isOrigin = ({ path }: Span) => !failed.some((inner) => inner.path.startsWith(`${path}/`));
  const isDenial = ({ error }: Span) => error?.code === "denied" || error?.code === "forbidden";
  const isFromError = CALL_REASONS.includes(stopReason) || stopReason.endsWith("-failed");
  const outage = isFromError ? outageIn(view) : undefined;
  if (outage)
    return blame("model", `${what} A provider was unavailable: ${withoutAdvice(outage.message)}`, outage.path);
  const step = isFromError
    ? failed.findLast((span) => isDenial(span) === (stopReason === "denied") && isOrigin(span))
    : undefined;
  if (step?.error) {
    const block = step.error.code === "denied" ? "state" : blockOfStep(step.error, step);
    return blame(block, `${what} In ${step.name}: ${withoutAdvice(step.error.message)}`, step.path);
  }
  if (cut && (isFromError || stopReason === "length"))
    return blame("model", stopReason === "length" ? what : `${what} One of the model's replies was cut off.`, cut.path);
  return blame(BLAMED_BY_REASON[stopReason] ?? "model", what);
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
function needsOf({ expected, contains = [], facts = [], calls = [] }: CheckedCase): string[] {
  const values = [expected, ...contains, ...facts, ...calls.flatMap(({ input = {} }) => Object.values(input))].flat();
  return values.flatMap((value) =>
    /^(string|number)$/.test(typeof value) && asText(value).length > 1 ? asText(value) : [],
  );
}

function fromMemory({ history, prompt, runs }: Facts, { item }: Expectation): Diagnosis | undefined {
  const lost = needsOf(item).find((need) => mentions(history, need) && !mentions(prompt, need));
  const cut = runs.flatMap(({ records }) => records).findLast(isCut);
  return lost && cut && "path" in cut
    ? blame("memory", `${shown(lost)} was in the conversation, and is not in the last prompt.`, cut.path)
    : undefined;
}

/** A tool that should have been called, or should not. If the instructions speak of it, the model had been told. */
function fromChoice({ calls, runs, instructions }: Facts, { item, scores }: Expectation): Diagnosis | undefined {
  const isMentioned = (name: string) =>
    [name, name.replace(/[_-]|(?<=[a-z])(?=[A-Z])/g, " ")].some((form) =>
      instructions.toLowerCase().includes(form.toLowerCase()),
    );
  const blameChoice = (name: string, what: string, path?: string) =>
    isMentioned(name)
      ? blame("model", `The agent ${what}, though the instructions mention that tool.`, path)
      : blame("instructions", `The agent ${what}, and the instructions do not mention that tool.`, path);
  const banned = calls.find((call) => item.forbidden?.some((pattern) => fits(pattern, call)));
  if (banned) return blameChoice(banned.toolName, `called ${banned.toolName}`, banned.path);
  if (scores.tools?.pass !== false || calls.some(({ error }) => error)) return undefined;

  const wanted = (item.calls ?? []).map(({ toolName }) => toolName);
  const missed = wanted.find((name) => !calls.some(({ toolName }) => toolName === name));
  const extra = calls.find(({ toolName, isNested }) => !isNested && !wanted.includes(toolName));
  if (missed === undefined) return extra && blameChoice(extra.toolName, `called ${extra.toolName}`, extra.path);
  const setups = runs.flatMap((run) => run.notes("setup"));
  const offered = setups.flatMap(({ value }) => value.tools ?? []).find(({ name }) => name === missed);
  if (!offered) return blame("tools", `${missed} was not among the tools that the model was shown.`);
  const description = "description" in offered ? offered.description : undefined;
  if (!description) return blame("tools", `${missed} was not called, and it has no description.`);
  if (extra && !isMentioned(missed))
    return blame(
      "tools",
      `The agent called ${extra.toolName} instead of ${missed}, which is described as ${shown(description)}.`,
      extra.path,
    );
  return blameChoice(missed, `did not call ${missed}`);
}

function fromArguments({ scores: { tools, arguments: given } }: Expectation): Diagnosis | undefined {
  const isWrong = tools?.pass && given?.pass === false;
  return isWrong
    ? blame("model", `The agent chose the right tools, but passed wrong arguments. ${given.reason}`)
    : undefined;
}

/** All went smoothly, and the result is wrong. */
function fromAnswer({ run, prompt, calls, instructions, runs }: Facts, { item, scores }: Expectation): Diagnosis {
  const path = runs.flatMap((each) => each.ended("model")).at(-1)?.path;
  const [request] = run.requests;
  if (request && scores.success?.pass === false)
    return blame("state", `The run is waiting for a person: ${request.question}`, request.path);
  if (run.signals?.[0] && scores.success?.pass === false)
    return blame("state", `The run is waiting for the signal "${run.signals[0].name}", and an eval sends none.`);
  const omitted = needsOf({ ...item, calls: [], facts: [] }).filter((need) => !mentions(run.text, need));
  const known = omitted.find((need) => mentions(prompt, need));
  if (known) return blame("model", `${shown(known)} was in the agent's last prompt, but is not in its answer.`, path);
  if (scores.exact?.pass === false && omitted.length === 0 && mentions(run.text, asText(item.expected)))
    return blame("instructions", "The right answer is there, in another form or among other words.", path);
  const last = calls.at(-1);
  if (omitted[0] && last)
    return blame(
      "tools",
      `No tool result contains ${shown(omitted[0])}. The last was ${shown(last.output)}.`,
      last.path,
    );
  if (!instructions.trim() && scores.judge?.pass === false)
    return blame("instructions", "The agent has no instructions.");
  return blame("model", "No call failed, and nothing was lost from the prompt.", path);
}
