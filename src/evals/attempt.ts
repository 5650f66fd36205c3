import type { Model, Usage } from "../index.ts";
import { messageOf, toError, withoutAdvice } from "../journal/errors.ts";
import type { JournalEvent } from "../journal/events.ts";
import { asText, toJson } from "../journal/json.ts";
import { clip } from "../journal/text.ts";
import { addUsage, NO_USAGE } from "../journal/usage.ts";
import { type ModelSource, model as modelOf } from "../names.ts";
import type { RecordedRun } from "../runtime/copy.ts";
import { callsIn, parseFailuresIn } from "./calls.ts";
import type { Checked } from "./cases/case.ts";
import { castFor } from "./cast.ts";
import { type Diagnosis, diagnose } from "./diagnose.ts";
import { chosenOf } from "./scorers/actions.ts";
import { score } from "./scorers/index.ts";
import { HELP, type Helped, type Score } from "./scorers/score.ts";
import type { Suite, Variant } from "./suite.ts";
import { knowledgeOf, play, type Setting } from "./trial.ts";
import type { Consult } from "./user.ts";

/** What came of one trial. */
export interface Findings {
  /** `"error"`: the case, a scorer or a provider broke down. `"waiting"`: a person has yet to score it. */
  outcome: "pass" | "fail" | "error" | "waiting";
  scores: Record<string, Score>;
  /** Why it did not pass. */
  reason?: string;
  diagnosis?: Diagnosis;
  /** Why its outcome may say less than it seems to. */
  note?: string;
  /** The start of the input and of the answer. */
  input: string;
  text: string;
  /** The tools that the case expects, if it says, and those that were chosen. */
  tools?: { expected: string[]; chosen: string[] };
  ms: number;
  usage: Usage;
  /** That of judges and simulated users. */
  helperUsage: Usage;
  parseFailures: number;
  /** The copy of its run in the store, which a trial that did not pass has. */
  runId?: string;
}

const KEPT = 2000;

/** Those of a trial that has come to nothing. */
export function noFindings({ input, user }: Checked, reason?: string): Findings {
  const nothing = { scores: {}, text: "", ms: 0, usage: NO_USAGE, helperUsage: NO_USAGE, parseFailures: 0 };
  return { outcome: "error", reason, input: clip(asText(input ?? user), KEPT), ...nothing };
}

/** Plays and scores a case once. Whatever is thrown on the way makes it an error. */
export async function attempt(
  suite: Suite,
  variant: Variant,
  item: Checked,
  {
    model: override,
    signal,
    beforeWrite,
  }: Pick<Setting, "signal" | "beforeWrite"> & { model: ModelSource | undefined },
): Promise<{ findings: Findings; thread: RecordedRun[] }> {
  const findings = noFindings(item);
  let thread: RecordedRun[] = [];
  const consult: Consult = async (helper, given) => {
    const run = await helper.run(given as never, { signal });
    findings.helperUsage = addUsage(findings.helperUsage, { ...run.usage, usd: run.usage.usd ?? undefined });
    if (run.status === "done") return run;
    throw new Error(
      `The ${helper.name} gave no answer. ${withoutAdvice(run.error?.message ?? `It is ${run.status}.`)}`,
    );
  };
  try {
    const { base, definition } = await castFor(suite, variant, item);
    // Every variant has the same judge and the same user.
    const usual = variant.agent ? (await castFor(suite, {}, item)).base : base;
    const judge = named(suite.judgeModel ?? override ?? usual.model);
    const user = { model: named(suite.userModel) ?? judge, turns: suite.userTurns ?? 10, consult };
    const deps = await suite.setup?.(item);
    try {
      const model = named(variant.model ?? override);
      const played = await play(item, {
        definition,
        model,
        deps,
        writes: !suite.readOnly,
        user,
        signal,
        beforeWrite,
      });
      const { run, events, lines, ms } = played;
      const calls = callsIn(events);
      thread = played.thread;
      const tools = item.calls && {
        expected: [...new Set(item.calls.map(({ toolName }) => toolName))],
        chosen: chosenOf(item.calls, calls),
      };
      Object.assign(findings, {
        text: clip(run.text, KEPT),
        ms,
        tools,
        usage: usageIn(events),
        parseFailures: parseFailuresIn(events),
      });
      // That a provider is down says nothing of the agent.
      if (run.error && toError(run.error).isOutage) throw new Error(withoutAdvice(run.error.message));
      const idle = item.faults?.find(({ toolName }) => !calls.some((call) => call.toolName === toolName));
      findings.note = idle && `The fault in ${idle.toolName} never came into play.`;
      let prompt: string | undefined;
      const trial: Helped = {
        ...{ case: item, run, text: run.text, output: run.output, calls, conversation: lines, deps, signal },
        state: toJson(await suite.state?.(deps)),
        get prompt() {
          prompt ??= knowledgeOf(thread).prompt;
          return prompt;
        },
        [HELP]: { judge, consult },
      };
      findings.scores = await score(trial, suite.scorers);
    } finally {
      await suite.teardown?.(deps);
    }
    if (Object.keys(findings.scores).length === 1 && !suite.scorers?.success && !item.status)
      throw new Error("Nothing says what is right. Give the case an expected answer, calls or another check.");
    Object.assign(findings, outcomeOf(findings.scores));
    if (findings.outcome === "fail") findings.diagnosis = diagnose(thread, { item, scores: findings.scores });
  } catch (error) {
    findings.reason = clip(messageOf(error), KEPT);
  }
  return { findings, thread };
}

/** What some scores come to. Nobody is asked about a trial that has failed anyway. */
export function outcomeOf(scores: Record<string, Score>): Pick<Findings, "outcome" | "reason"> {
  const entries = Object.entries(scores);
  const errors = entries.filter(([, { isError }]) => isError);
  const faults = errors.length > 0 ? errors : entries.filter(([, { pass, ask }]) => !pass && ask === undefined);
  if (faults.length === 0)
    return { outcome: entries.some(([, { ask }]) => ask !== undefined) ? "waiting" : "pass", reason: undefined };
  const reasons = faults.map(([name, { reason, score }]) => `${name}: ${reason ?? `It scored ${+score.toFixed(2)}.`}`);
  return { outcome: errors.length > 0 ? "error" : "fail", reason: reasons.join(" ") };
}

const named = (source: ModelSource | undefined): Model | undefined =>
  source === undefined ? undefined : modelOf(source);

const usageIn = (events: readonly JournalEvent[]): Usage =>
  events.reduce((total, event) => (event.type === "spent" ? addUsage(total, event.usage) : total), NO_USAGE);
