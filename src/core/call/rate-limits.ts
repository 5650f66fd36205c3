import { toMillis } from "../../util/duration.ts";
import { isOfCall } from "../journal/events.ts";
import type { RunSummary } from "../journal/indexes.ts";
import { findRun, type Store } from "../journal/store.ts";
import { rateLimitWait, UNLIMITED } from "../limits/limits.ts";
import { loadThread } from "../thread/checkpoint.ts";
import type { Rates } from "../thread/rates.ts";
import type { BackgroundNews } from "../thread/values.ts";
import type { ToolEntry } from "../tool/toolset.ts";
import type { PendingCall } from "./call.ts";
import { storeStep } from "./store-step.ts";

/**
 * A run in the background and the later runs of its thread do not see each other's events. So where that matters, a
 * call under a rate limit with a period first reads what the others have counted.
 */
export function catchUpOnRates(call: PendingCall, { tool }: ToolEntry): Promise<unknown> | undefined {
  const { scope, key, index } = call;
  const { thread, policies, run } = call.caller.frame;
  if (thread.root.background.size === 0 || call.hasStarted) return undefined;
  const { path } = scope.place(key);
  const isApart = [...thread.root.background.values()].some((other) => !other.isOwn || isOfCall(path, other.path));
  if (!isApart || ![tool, ...policies.list].some(({ rateLimit }) => rateLimit?.per !== undefined)) return undefined;
  return storeStep(scope, `rates/${index}`, "background", async (): Promise<BackgroundNews> => {
    const all = await ratesOfThread(scope.execution.journal.store, run.threadId);
    return { reports: [], rates: all.missingFrom(thread.rates) };
  });
}

/** What the thread's latest run has counted, and the runs whose calls are pending there. */
async function ratesOfThread(store: Store, threadId: string): Promise<Rates> {
  const [latest] = await store.runs({ threadId, newestFirst: true, limit: 1 });
  const { root, rates } = (await loadThread(store, latest as RunSummary)).thread;
  for (const runId of new Set([...root.background.values()].flatMap(({ runId, isOwn }) => (isOwn ? [] : runId)))) {
    const run = await findRun(store, runId);
    if (run?.threadId === threadId) rates.add((await loadThread(store, run)).thread.rates.missingFrom(rates));
  }
  return rates;
}

/** Counts a call and returns 0 or, if it is over a rate limit, returns the milliseconds until it would not be. */
export function admit({ caller, scope, key, meta }: PendingCall, { name, tool }: ToolEntry): number {
  const { thread, policies } = caller.frame;
  const { ledger } = thread;
  const [place, now] = [scope.place(key), scope.execution.host.now()];
  const limits = policies.list.flatMap(({ rateLimit, tally, top, owner }) =>
    rateLimit ? { id: `policy ${top} ${owner}`, rateLimit, inRun: tally.calls } : [],
  );
  if (tool.rateLimit)
    limits.push({ id: `tool ${name}`, rateLimit: tool.rateLimit, inRun: ledger.of(undefined).callsOf.get(name) ?? [] });
  let [wait, rates]: [number, typeof meta.rates] = [0, undefined];
  for (const { id, rateLimit, inRun } of limits) {
    wait = Math.max(wait, rateLimitWait(rateLimit, inRun, now));
    if (rateLimit.per === undefined) continue;
    wait = Math.max(wait, rateLimitWait(rateLimit, thread.rates.times(id, meta.id), now));
    rates ??= {};
    rates[id] = Math.min(Math.max(rates[id] ?? 0, toMillis(rateLimit.per, "per")), UNLIMITED);
  }
  if (wait > 0 && !ledger.of(place.scope).counted.has(place.path)) return wait;
  ledger.count(place, now, name);
  if (rates) {
    meta.rates = rates;
    thread.rates.count(meta, now);
  }
  return 0;
}
