import { AsyncResource } from "node:async_hooks";
import {
  checkTenantId,
  copyOf,
  importRuns,
  type Location,
  openStore,
  type RecordedRun,
  RunView,
  readHeader,
  sourcesOf,
  systemHost,
  UNFINISHED,
} from "../../extend.ts";
import {
  createRuntime,
  type ModelSource,
  type Run,
  type Runtime,
  type Store,
  type WorkflowContext,
  workflow,
} from "../../index.ts";
import { invalidOption, toError } from "../../util/errors.ts";
import { counted } from "../../util/format.ts";
import { isObject, type JsonObject } from "../../util/json.ts";
import { checkOptions } from "../../util/options.ts";
import { onAbort } from "../../util/signals.ts";
import { gateFor } from "./baseline.ts";
import type { CheckedCase } from "./cases/case.ts";
import { EVAL } from "./name.ts";
import { type PlannedTrial, planOf } from "./plan.ts";
import { type Digest, errorsIn, type Report, type Result, summarise, totalUsd } from "./report.ts";
import { describeErrors } from "./reports/tables.ts";
import { refuseDeleted, sourcesOfCases } from "./sources.ts";
import { suite as checked, nameOf, type Suite } from "./suite.ts";
import { errorResult, outcomeOf, runTrial, type TrialResult } from "./trial.ts";

/** How a suite is evaluated. */
export interface EvaluateOptions {
  /** Where the eval is journaled, so that it can continue after a crash. Default `":memory:"`. */
  store?: Location | Store;
  /**
   * The tenant that the eval belongs to. Its trials run as this tenant, and that tenant's admins can see it. By default
   * it has no tenant.
   */
  tenantId?: string;
  /** Replaces every agent's model, in the variants that name no model. */
  model?: ModelSource;
  /** Only this many cases of each group, evenly spaced. */
  sample?: number;
  /** An earlier report, or its JSON file. */
  baseline?: string | Report;
  /** How many passes may be lost, as a fraction of the baseline's cases. Default 0. */
  tolerance?: number;
  /** Starts from the beginning, even if the store has the same eval unfinished. */
  again?: boolean;
  /** Aborting it suspends the eval, which can be continued later. */
  signal?: AbortSignal;
  /** Called as each trial ends. `isNew` is false for a trial that an earlier process has run. */
  onResult?(result: Result, progress: { total: number; isNew: boolean }): void;
  /** JSON that is stored with the copy of each failed trial, for a front end that has to load the same code again. */
  launch?: JsonObject;
}

type Trial = NonNullable<RunView["header"]["trial"]>;

const WRITES = "-writes";
const INTERRUPTED =
  "The trial was interrupted after it had begun a write, so it is not run again. Restart the eval from the beginning to score it.";

const OPTIONS = [
  "store",
  "tenantId",
  "model",
  "sample",
  "baseline",
  "tolerance",
  "again",
  "signal",
  "onResult",
  "launch",
];

/** Tries an agent on every case of a suite. If the store has the same eval unfinished, it continues from there. */
export async function evaluate(given: Suite, options: EvaluateOptions = {}): Promise<Report> {
  checkOptions(options, OPTIONS, "evaluate()");
  const suite = checked(given);
  const { store: place = ":memory:", model, tenantId, baseline, tolerance = 0, signal } = options;
  checkTenantId(tenantId);
  const { cases, planned, fingerprint } = await planOf(suite, options.sample, model);
  const foreign = tenantId !== undefined && cases.find((item) => (item.tenantId ?? tenantId) !== tenantId);
  if (foreign) throw invalidOption(`Case ${foreign.id} belongs to another tenant than "${tenantId}".`, foreign.id);
  const gate = baseline === undefined ? undefined : gateFor(baseline, cases, tolerance, options.sample !== undefined);
  const derivedFrom = await sourcesOfCases(cases);
  const store = await openStore(place);
  const { trials = 1 } = suite;
  const found: Result[] = [];
  const marks = new Set<string>();
  const saving = new Set<Promise<unknown>>();

  /** The copy of a trial is deleted with the eval, and with what its case was made of. */
  async function save(
    item: CheckedCase,
    thread: RecordedRun[],
    evalThread: string,
    trial: Trial,
  ): Promise<string | undefined> {
    const sources = sourcesOf([{ threadId: evalThread }, ...(await sourcesOfCases([item]))]);
    const { runId, threadId } = await saveThread(store, thread, { tenantId, launch: options.launch, trial }, sources);
    if (await store.thread(evalThread)) return runId;
    const own = await createRuntime({ store });
    await own.deleteThread(threadId).finally(() => own.close());
    return undefined;
  }

  async function trial(
    ctx: WorkflowContext,
    { item: given, name, variant, trial }: PlannedTrial,
    index: number,
  ): Promise<void> {
    const item = { ...given, tenantId: given.tenantId ?? tenantId };
    const key = `trial-${index + 1}`;
    let [isNew, marked]: [boolean, Promise<unknown> | undefined] = [false, undefined];
    // The mark is made from outside the trial's step. A trial with its own `setup` can simply start over.
    const mark = AsyncResource.bind(() => ctx.memo(key + WRITES, () => true));
    const beforeWrite = async () => {
      if (!suite.setup) marked ??= mark();
      await marked;
    };
    const work = async ({ signal }: { signal: AbortSignal }) => {
      if (marks.has(key + WRITES)) return errorResult(item, INTERRUPTED);
      const { result, thread } = await runTrial(suite, variant, item, { model, signal, beforeWrite });
      signal.throwIfAborted();
      isNew = true;
      if (result.outcome === "pass") return result;
      const scorers = Object.entries(result.scores).flatMap(([name, { pass, reason }]) =>
        pass ? [] : { name, reason },
      );
      const { outcome, reason } = result;
      const verdict = { evalRunId: ctx.runId, case: item.id, variant: name, outcome, reason, scorers };
      const saved = save(item, thread, ctx.threadId, verdict);
      saving.add(saved);
      return { ...result, runId: await saved.finally(() => saving.delete(saved)) };
    };
    const stored = await ctx.step(key, work, { effect: "idempotent" });
    const result: Result = { case: item.id, group: item.group, variant: name, trial, ...stored };
    found[index] = result;
    options.onResult?.(result, { total: planned.length, isNew });
    if (stored.outcome === "waiting") Object.assign(result, await askPeople(ctx, key, result));
  }

  const subject = workflow({
    name: nameOf(suite).slice(0, 190) + EVAL,
    async run(_: string, ctx) {
      // The run is stored by now, so a later deletion finds it.
      if (cases.some(({ recording }) => recording))
        await ctx.step("sources", () => refuseDeleted(cases, store), { effect: "read" });
      await ctx.map(planned, (each, index) => trial(ctx, each, index), { concurrency: suite.concurrency ?? 1 });
      const [passes, errors] = [found.filter(({ outcome }) => outcome === "pass").length, errorsIn(found)];
      const text = `${passes} of ${planned.length - errors} trials passed.${errors > 0 ? ` ${describeErrors(errors)}` : ""}`;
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
    const runId = await findUnfinished(
      runtime,
      store,
      { agent: subject.name, tenantId: tenantId ?? null },
      fingerprint,
      options.again,
    );
    for (const { path } of runId ? (await RunView.read(store, runId)).ended("mark") : []) marks.add(path);
    const input = `${counted(planned.length, "trial")} of ${counted(cases.length, "case")}`;
    const start = { tenantId, data: { print: fingerprint }, derivedFrom };
    const running = runId ? runtime.resume(runId) : runtime.run(subject, input, start);
    run = await running.finally(onAbort(signal, () => void runtime.close()));
  } finally {
    await runtime.close();
    await Promise.allSettled(saving);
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
  const errors = errorsIn(results) || undefined;
  const passed = status === "done" && !errors && (against?.passed ?? summaries[0]?.passRate.value === 1);
  const helperUsd = totalUsd(results.map(({ helperUsage }) => helperUsage.usd));
  const head = { stepwell: "report", version: 1, name: nameOf(suite), runId: run.id } as const;
  return {
    ...head,
    status,
    passed,
    errors,
    cases: cases.length,
    trials,
    summaries,
    helperUsd,
    baseline: against,
    results,
  };
}

/** The run of the same eval that has yet to end, if any. With `again`, that run is cancelled instead. */
async function findUnfinished(
  runtime: Runtime,
  store: Store,
  query: { agent: string; tenantId: string | null },
  fingerprint: string,
  again = false,
): Promise<string | undefined> {
  for (const { id } of await store.runs({ ...query, status: UNFINISHED, newestFirst: true })) {
    const { data } = await readHeader(store, id);
    if (!isObject(data) || data.print !== fingerprint) continue;
    if (!again) return id;
    await runtime.cancel(id);
  }
  return undefined;
}

async function askPeople(
  ctx: WorkflowContext,
  key: string,
  { case: id, input, text, scores }: Result,
): Promise<Partial<TrialResult>> {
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

/** Copies a trial's thread into the store as the eval's tenant's, where it can be shown, replayed and forked. `runId` is that of its last run. */
async function saveThread(
  store: Store,
  thread: RecordedRun[],
  { trial, ...shared }: Pick<EvaluateOptions, "tenantId" | "launch"> & { trial: Trial },
  sources: string[],
): Promise<{ threadId: string; runId: string | undefined }> {
  const { id: newId } = systemHost();
  const threadId = newId();
  const copies = thread.map(({ events: original }, index) => {
    const runId = newId();
    const header = index === thread.length - 1 ? { ...shared, trial } : shared;
    const events = copyOf(original, { runId, threadId, newId, isPaidFor: false, sources });
    return {
      id: runId,
      events: withEnd(events.map((event) => (event.type === "run-created" ? { ...event, ...header } : event))),
    };
  });
  await importRuns(store, copies);
  return { threadId, runId: copies.at(-1)?.id };
}

/** A copy that is paused would ask real people for an approval that leads nowhere. */
function withEnd(events: RecordedRun["events"]): RecordedRun["events"] {
  const last = events.at(-1);
  if (last?.type !== "run-paused") return events;
  const { text, usage, at } = last;
  return [...events, { type: "run-ended", status: "cancelled", stopReason: "trial-ended", text, usage, at }];
}
