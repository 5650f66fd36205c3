// Finds a provider's outage in a trial. A pattern may catch one and end as done, so the run's own error is not enough.

import { childOf, inMemoryObservers, isIncomplete, RunView, type ThreadRecord, toolNameOf } from "../../extend.ts";
import type { Run, Store } from "../../index.ts";
import { type Failure, toError } from "../../util/errors.ts";
import { canonical } from "../../util/json.ts";

type Ended = Extract<ThreadRecord, { type: "ended" }>;

/** A step that has ended, with the positions in the journal at which it began and ended. */
interface Attempt {
  record: Ended;
  start: number;
  end: number;
  hasWorked: boolean;
  /** Two attempts that share one of these are at the same work. */
  keys: string[];
}

/** Reasons for an incomplete run that no outage leads to. */
const OWN_REASONS: (string | undefined)[] = ["denied", "tool-failed", "length"];

/** An application's own errors may have the same codes, such as "rate_limited". They are for the agent to cope with. */
const isOutage = (error: Failure | undefined): error is Failure =>
  error?.name === "StepwellError" && toError(error).isOutage;

const isInside = (path: string, outer: string) => path.startsWith(`${outer}/`);

/** The first outage in a run, at any depth, that nothing has recovered from. A fallback model leaves none in the journal. */
export function outageIn(view: RunView): Failure | undefined {
  const { error, outcome, stopReason } = view.run;
  if (isOutage(error)) return error;
  if (!view.records.some((record) => record.type === "ended" && isOutage(record.error))) return undefined;
  const attempts = attemptsIn(view);
  const failed = attempts.filter(({ record }) => isOutage(record.error));
  const isLost = error !== undefined || (outcome === "incomplete" && !OWN_REASONS.includes(stopReason));
  const isRedone = (first: Attempt) =>
    !first.hasWorked &&
    attempts.some(
      ({ hasWorked, start, keys }) => hasWorked && start > first.end && keys.some((key) => first.keys.includes(key)),
    );
  const isRecovered = (path: string) =>
    attempts.some((each) => (each.record.path === path || isInside(path, each.record.path)) && isRedone(each));
  // The error is also in each scope that it has passed through.
  const isOrigin = (path: string) => !failed.some(({ record }) => isInside(record.path, path));
  return failed.find(({ record: { path } }) => isLost || (isOrigin(path) && !isRecovered(path)))?.record.error;
}

/**
 * Calls `body` with a function that gives the first outage so far in its separate runs, those of `agent.run()`.
 * They are in no journal of the trial. A later run that succeeds with the same input is a recovery.
 */
export function watchingSeparateRuns<T>(body: (outage: () => Failure | undefined) => T): T {
  /** By the id of the run, which may pause on an outage and then get over it. */
  const outages = new Map<string, { error: Failure; input: string; endedAt: number }>();
  async function onStop({ id, outcome, createdAt, updatedAt }: Run, store: Store): Promise<void> {
    const view = await RunView.read(store, id);
    const [input, error] = [canonical(view.header.input ?? null), outageIn(view)];
    outages.delete(id);
    if (error) outages.set(id, { error, input, endedAt: updatedAt });
    else if (outcome === "succeeded")
      for (const [other, failed] of outages)
        if (failed.input === input && failed.endedAt <= createdAt) outages.delete(other);
  }
  return inMemoryObservers.run([{ onStop }], () => body(() => [...outages.values()][0]?.error));
}

function attemptsIn({ records }: RunView): Attempt[] {
  const [starts, inputs] = [new Map<string, number>(), new Map<string | undefined, unknown>()];
  return records.flatMap((record, end) => {
    if (record.type === "started") starts.set(record.path, end);
    if (record.type === "started" && record.kind === "workflow") inputs.set(record.path, record.input);
    if (record.type === "noted" && (record.kind === "given" || record.kind === "delegated"))
      inputs.set(record.scope, record.value);
    if (record.type !== "ended") return [];
    const tool = toolNameOf(record);
    const keys = [
      childOf(record) && inputs.has(record.path) && ["input", inputs.get(record.path)],
      // A model that tries a tool again may word its task anew.
      tool !== undefined && ["tool", record.scope, tool],
      record.kind === "compaction" && record.meta.how === "summary" && ["summary", record.scope],
    ];
    const isChild = record.kind === "agent" || record.kind === "workflow";
    const hasWorked = !record.error && !(isChild && isIncomplete(record.value));
    return { record, start: starts.get(record.path) ?? end, end, hasWorked, keys: keys.filter(Boolean).map(canonical) };
  });
}
