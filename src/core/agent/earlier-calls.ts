// Reads the background calls of a thread's earlier runs from those runs' own journals.

import type { Frame } from "../call/definition.ts";
import { isOver } from "../journal/events.ts";
import { findRun } from "../journal/store.ts";
import type { BackgroundCall } from "../thread/background.ts";
import { ownReport, reportOf, statusOf } from "../thread/background.ts";
import type { LoadedThread } from "../thread/checkpoint.ts";
import { loadThread } from "../thread/checkpoint.ts";
import { loadFiles } from "../thread/loader.ts";
import type { BackgroundNews, CallReport, CallStatus, RatedCall } from "../thread/values.ts";

type Reader = Pick<Frame, "scope" | "run" | "thread">;

/** The thread as the run of a call has it. A fork or an eval has only a copy of that run, and must not reach the original. */
export async function loadRunOf({ scope, run }: Reader, { runId }: BackgroundCall): Promise<LoadedThread | undefined> {
  const { store } = scope.execution.journal;
  const found = await findRun(store, runId);
  return found?.threadId === run.threadId ? loadThread(store, found) : undefined;
}

/** A call as its own run has it. */
export const callIn = (loaded: LoadedThread | undefined, { part }: BackgroundCall): BackgroundCall | undefined =>
  loaded?.thread.backgrounded?.find((call) => call.part.toolCallId === part.toolCallId);

/** How some calls of earlier runs stand. One that has ended is left to the run that will report it, unless it `isWanted` now. */
export async function readNews(
  frame: Reader,
  calls: BackgroundCall[],
  isWanted: boolean,
): Promise<BackgroundNews & { statuses: CallStatus[] }> {
  const [reports, statuses, rates]: [CallReport[], CallStatus[], RatedCall[]] = [[], [], []];
  const runs = new Map<string, LoadedThread | undefined>();
  for (const call of calls) {
    if (!runs.has(call.runId)) runs.set(call.runId, await loadRunOf(frame, call));
    const loaded = runs.get(call.runId);
    const latest = callIn(loaded, call);
    if (!loaded || !latest) {
      reports.push(ownReport(call));
      continue;
    }
    const report = latest.outcome || isOver(loaded.run.status) ? reportOf(latest, loaded.thread) : undefined;
    // A write that may have happened has to hold back this run's calls of its tool.
    if (report && (isWanted || report.unsettled || !(await willBeReported(frame, loaded, call)))) {
      reports.push(report);
      rates.push(...loaded.thread.rates.missingFrom(frame.thread.rates));
    } else statuses.push(statusOf(latest, loaded.run));
  }
  const news = { reports, statuses, ...(rates.length > 0 && { rates }) };
  await loadFiles(frame.scope.execution.journal.store, news);
  return news;
}

/** Whether a run that reports an ended call is still to come. It may have been superseded, rewound or silenced by a takeover. */
async function willBeReported(
  { scope }: Reader,
  { run, thread }: LoadedThread,
  { part }: BackgroundCall,
): Promise<boolean> {
  if (isOver(run.status)) return false;
  if (thread.root.background.has(part.toolCallId)) return true;
  const queued = await scope.execution.journal.store.runs({ threadId: run.header.threadId, status: ["queued"] });
  return queued.some(({ reportFor }) => reportFor !== undefined);
}
