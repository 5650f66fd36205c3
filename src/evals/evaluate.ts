import { AsyncResource } from "node:async_hooks";
import { checkOptions } from "../agent/checks.ts";
import { createRuntime, type Run, type Runtime, type Store, type WorkflowContext, workflow } from "../index.ts";
import { toError } from "../journal/errors.ts";
import type { JsonObject } from "../journal/json.ts";
import { readHeader } from "../journal/look-up.ts";
import { counted } from "../journal/words.ts";
import type { ModelSource } from "../names.ts";
import { openStore } from "../runtime/create.ts";
import { UNFINISHED } from "../runtime/order.ts";
import { onAbort } from "../runtime/signals.ts";
import { LAUNCH } from "../runtime/start.ts";
import type { Location } from "../stores/location.ts";
import { attempt, type Findings, noFindings, outcomeOf } from "./attempt.ts";
import { gateFor } from "./baseline.ts";
import { keep } from "./keep.ts";
import { EVAL } from "./name.ts";
import { type Planned, planOf } from "./plan.ts";
import { type Digest, type Report, type Result, summarise, totalUsd } from "./report.ts";
import { suite as checked, nameOf, type Suite } from "./suite.ts";

/** How a suite is evaluated. */
export interface EvaluateOptions {
  /** Where the eval is journaled, so that it can go on after a crash. Default `":memory:"`. */
  store?: Location | Store;
  /** In place of every agent's, in the variants that name none. */
  model?: ModelSource;
  /** Only this many cases of each group, evenly spaced. */
  sample?: number;
  /** An earlier report, or its JSON file. */
  baseline?: string | Report;
  /** The passes that may be lost, as a share of the baseline's cases. Default 0. */
  tolerance?: number;
  /** Start afresh, though the same eval is unfinished in the store. */
  again?: boolean;
  /** Aborting it puts the eval down, to go on later. */
  signal?: AbortSignal;
  /** Hears of each trial as it ends. One that an earlier process played is not `isNew`. */
  onResult?(result: Result, progress: { total: number; isNew: boolean }): void;
}

const WRITES = "-writes";
const CUT_SHORT =
  "It was cut short after it had begun to write, and so is not played again. Start the eval afresh to score it.";

const OPTIONS = ["store", "model", "sample", "baseline", "tolerance", "again", "signal", "onResult"];

/** Tries an agent on every case of a suite. If the store has the same eval unfinished, it goes on from there. */
export async function evaluate(
  given: Suite,
  options: EvaluateOptions & { [LAUNCH]?: JsonObject } = {},
): Promise<Report> {
  checkOptions(options, OPTIONS, "evaluate()");
  const suite = checked(given);
  const { store: place = ":memory:", model, baseline, tolerance = 0, signal } = options;
  const { cases, planned, print } = await planOf(suite, options.sample, model);
  const gate = baseline === undefined ? undefined : gateFor(baseline, cases, tolerance, options.sample !== undefined);
  const store = await openStore(place);
  const { trials = 1 } = suite;
  const found: Result[] = [];
  const begun = new Set<string>();

  async function trial(ctx: WorkflowContext, { item, name, variant, trial }: Planned, index: number): Promise<void> {
    const key = `trial-${index + 1}`;
    let [isNew, marked]: [boolean, Promise<unknown> | undefined] = [false, undefined];
    // The mark is made from outside the trial's step. A trial with a world of its own can simply start over.
    const mark = AsyncResource.bind(() => ctx.memo(key + WRITES, () => true));
    const beforeWrite = async () => {
      if (!suite.setup) marked ??= mark();
      await marked;
    };
    const work = async ({ signal }: { signal: AbortSignal }) => {
      if (begun.has(key + WRITES)) return noFindings(item, CUT_SHORT);
      const { findings, thread } = await attempt(suite, variant, item, { model, signal, beforeWrite });
      signal.throwIfAborted();
      isNew = true;
      return findings.outcome === "pass"
        ? findings
        : { ...findings, runId: await keep(store, thread, options[LAUNCH]) };
    };
    const findings = await ctx.step(key, work, { effect: "idempotent" });
    const result: Result = { case: item.id, group: item.group, variant: name, trial, ...findings };
    found[index] = result;
    options.onResult?.(result, { total: planned.length, isNew });
    if (findings.outcome === "waiting") Object.assign(result, await askPeople(ctx, key, result));
  }

  const subject = workflow({
    name: nameOf(suite).slice(0, 190) + EVAL,
    async run(_: string, ctx) {
      await ctx.map(planned, (each, index) => trial(ctx, each, index), { concurrency: suite.concurrency ?? 1 });
      const text = `${found.filter(({ outcome }) => outcome === "pass").length} of ${planned.length} trials passed.`;
      const results = found.map(({ case: id, variant, outcome, reason, runId }) => ({
        case: id,
        variant,
        outcome,
        reason,
        runId,
      }));
      return ctx.result<Digest>({ text, output: { trials, summaries: summarise(found, trials), results } });
    },
  });
  const runtime = await createRuntime({ store, agents: [subject] });
  let run: Run;
  try {
    const runId = await unfinished(runtime, store, subject.name, print, options.again);
    for (const event of runId ? await store.read(runId) : []) begun.add(Object(event).path);
    const input = `${counted(planned.length, "trial")} of ${counted(cases.length, "case")}`;
    const start = { data: { print } };
    const running = runId ? runtime.resume(runId) : runtime.run(subject, input, start);
    run = await running.finally(onAbort(signal, () => void runtime.close()));
  } finally {
    await runtime.close();
    if (store !== place) await store.close();
  }
  if (run.status === "failed" && run.error) throw toError(run.error);

  const results = found.filter(Boolean);
  const status =
    run.status === "done"
      ? "done"
      : results.length === planned.length && run.requests.length > 0
        ? "waiting"
        : "stopped";
  const summaries = summarise(results, trials);
  const against = status === "done" ? gate?.(results) : undefined;
  const passed = status === "done" && (against?.passed ?? summaries[0]?.passRate.value === 1);
  const helperUsd = totalUsd(results.map(({ helperUsage }) => helperUsage.usd));
  const head = { stepwell: "report", version: 1, name: nameOf(suite), runId: run.id } as const;
  return { ...head, status, passed, cases: cases.length, trials, summaries, helperUsd, baseline: against, results };
}

/** The run of the same eval that has yet to end, unless it is to be given up. */
async function unfinished(
  runtime: Runtime,
  store: Store,
  agent: string,
  print: string,
  again = false,
): Promise<string | undefined> {
  for (const { id } of await runtime.runs({ agent, status: UNFINISHED })) {
    if (Object((await readHeader(store, id)).data).print !== print) continue;
    if (!again) return id;
    await runtime.cancel(id);
  }
  return undefined;
}

async function askPeople(
  ctx: WorkflowContext,
  key: string,
  { case: id, input, text, scores }: Result,
): Promise<Partial<Findings>> {
  const settled = Object.entries(scores).map(async ([name, score]) => {
    if (score.ask === undefined) return [name, score];
    const question = `${score.ask} Approve to pass it, or deny to fail it.`;
    const verdict = await ctx.approve(`${key}-${name}`, { question, input: { case: id, input, answer: text } });
    const reason = verdict.approved ? undefined : (verdict.reason ?? "A person failed it.");
    return [name, { pass: verdict.approved, score: Number(verdict.approved), reason }];
  });
  const decided = Object.fromEntries(await Promise.all(settled));
  return { scores: decided, ...outcomeOf(decided) };
}
