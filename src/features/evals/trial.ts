import { addUsage, describeIncomplete, NO_USAGE, type RecordedRun } from "../../extend.ts";
import { type Model, type ModelSource, model as modelOf, type Usage } from "../../index.ts";
import { type Failure, messageOf, withoutAdvice } from "../../util/errors.ts";
import { asText, toJson } from "../../util/json.ts";
import { clip } from "../../util/text.ts";
import type { CheckedCase } from "./cases/case.ts";
import { type Diagnosis, diagnose } from "./diagnose.ts";
import { outageIn, watchingSeparateRuns } from "./outage.ts";
import { resolveAgent } from "./plan.ts";
import { type RunCaseOptions, runCase } from "./run-case.ts";
import { callsIn, contextOf, parseFailuresIn, usageIn } from "./run-facts.ts";
import { chosenOf } from "./scorers/actions.ts";
import { score } from "./scorers/index.ts";
import { HELPERS, type InternalTrial, type Score } from "./scorers/score.ts";
import type { RunHelper } from "./simulated-user.ts";
import type { Suite, Variant } from "./suite.ts";

/** The result of one trial. */
export interface TrialResult {
  /** `"error"`: the case, a scorer or a provider failed. `"waiting"`: a person has yet to score it. */
  outcome: "pass" | "fail" | "error" | "waiting";
  scores: Record<string, Score>;
  /** Why the trial did not pass. */
  reason?: string;
  diagnosis?: Diagnosis;
  /** A caveat about the outcome, such as a fault that was never triggered. */
  note?: string;
  /** The start of the input and of the answer. */
  input: string;
  text: string;
  /** The tools that the case expects, if it says, and those that were chosen. */
  tools?: { expected: string[]; chosen: string[] };
  ms: number;
  usage: Usage;
  /** The usage of judges and simulated users. */
  helperUsage: Usage;
  parseFailures: number;
  /** For a trial that did not pass: the id of the copy of its run in the store. */
  runId?: string;
}

const MAX_TEXT = 2000;

/** The result of a trial that could not be run or scored. */
export function errorResult({ input, user }: CheckedCase, reason?: string): TrialResult {
  const nothing = { scores: {}, text: "", ms: 0, usage: NO_USAGE, helperUsage: NO_USAGE, parseFailures: 0 };
  return { outcome: "error", reason, input: clip(asText(input ?? user), MAX_TEXT), ...nothing };
}

type TrialOptions = Pick<RunCaseOptions, "signal" | "beforeWrite"> & { model: ModelSource | undefined };

/** Runs and scores a case once. Whatever is thrown on the way makes it an error, and so does an outage. */
export const runTrial = (suite: Suite, variant: Variant, item: CheckedCase, options: TrialOptions) =>
  watchingSeparateRuns((separateOutage) => runAndScore(suite, variant, item, options, separateOutage));

/** That a provider is down says nothing of the agent. */
function throwIfOutage(outage: Failure | undefined): void {
  if (outage) throw new Error(`A provider was unavailable: ${withoutAdvice(outage.message)}`);
}

async function runAndScore(
  suite: Suite,
  variant: Variant,
  item: CheckedCase,
  { model: override, signal, beforeWrite }: TrialOptions,
  separateOutage: () => Failure | undefined,
): Promise<{ result: TrialResult; thread: RecordedRun[] }> {
  const result = errorResult(item);
  let thread: RecordedRun[] = [];
  const runHelper: RunHelper = async (helper, given) => {
    const run = await helper.run(given as never, { signal });
    result.helperUsage = addUsage(result.helperUsage, { ...run.usage, usd: run.usage.usd ?? undefined });
    if (run.outcome === "succeeded") return run;
    if (run.outcome === "incomplete") throw new Error(describeIncomplete(`The ${helper.name}'s run`, run.stopReason));
    throw new Error(
      `The ${helper.name} gave no answer. ${withoutAdvice(run.error?.message ?? `It is ${run.status}.`)}`,
    );
  };
  try {
    const { base, definition } = await resolveAgent(suite, variant, item);
    // Every variant has the same judge and the same user.
    const defaultAgent = variant.agent ? (await resolveAgent(suite, {}, item)).base : base;
    const judge = optionalModel(suite.judgeModel ?? override ?? defaultAgent.model);
    const user = { model: optionalModel(suite.userModel) ?? judge, turns: suite.userTurns ?? 10, runHelper };
    const deps = await suite.setup?.(item);
    try {
      const model = optionalModel(variant.model ?? override);
      const caseRun = await runCase(item, {
        definition,
        model,
        deps,
        writes: !suite.readOnly,
        user,
        signal,
        beforeWrite,
      });
      const { run, runs, conversation, ms } = caseRun;
      const calls = callsIn(runs);
      thread = caseRun.thread;
      const tools = item.calls && {
        expected: [...new Set(item.calls.map(({ toolName }) => toolName))],
        chosen: chosenOf(item.calls, calls),
      };
      Object.assign(result, {
        text: clip(run.text, MAX_TEXT),
        ms,
        tools,
        usage: usageIn(runs),
        parseFailures: parseFailuresIn(runs),
      });
      throwIfOutage(runs.map(outageIn).find(Boolean) ?? separateOutage());
      const unusedFault = item.faults?.find(({ toolName }) => !calls.some((call) => call.toolName === toolName));
      result.note =
        unusedFault && `The fault in ${unusedFault.toolName} was never triggered, because the tool was not called.`;
      let prompt: string | undefined;
      const trial: InternalTrial = {
        ...{ case: item, run, text: run.text, output: run.output, calls, conversation, deps, signal },
        state: toJson(await suite.state?.(deps)),
        get prompt() {
          prompt ??= contextOf(thread).prompt;
          return prompt;
        },
        [HELPERS]: { judge, runHelper, runs: runs.map((view) => view.run), isAgent: definition.kind === "agent" },
      };
      const scores = await score(trial, suite.scorers);
      // The error of a scorer that has thrown is the better reason, since it names the scorer.
      if (!Object.values(scores).some(({ isError }) => isError)) throwIfOutage(separateOutage());
      result.scores = scores;
    } finally {
      await suite.teardown?.(deps);
    }
    const isEndingChecked = Boolean(suite.scorers?.success ?? item.status ?? item.outcome ?? item.stopReason);
    if (!Object.keys(result.scores).some((name) => name !== "success" || isEndingChecked))
      throw new Error("The case has nothing to check. Give it an expected answer, calls or another check.");
    Object.assign(result, outcomeOf(result.scores));
    if (result.outcome === "fail") result.diagnosis = diagnose(thread, { item, scores: result.scores });
  } catch (error) {
    result.reason = clip(messageOf(error), MAX_TEXT);
  }
  return { result, thread };
}

/** The outcome that some scores give. Nobody is asked about a trial that has failed anyway. */
export function outcomeOf(scores: Record<string, Score>): Pick<TrialResult, "outcome" | "reason"> {
  const entries = Object.entries(scores);
  const errors = entries.filter(([, { isError }]) => isError);
  const faults = errors.length > 0 ? errors : entries.filter(([, { pass, ask }]) => !pass && ask === undefined);
  if (faults.length === 0)
    return { outcome: entries.some(([, { ask }]) => ask !== undefined) ? "waiting" : "pass", reason: undefined };
  const reasons = faults.map(([name, { reason, score }]) => `${name}: ${reason ?? `It scored ${+score.toFixed(2)}.`}`);
  return { outcome: errors.length > 0 ? "error" : "fail", reason: reasons.join(" ") };
}

const optionalModel = (source: ModelSource | undefined): Model | undefined =>
  source === undefined ? undefined : modelOf(source);
