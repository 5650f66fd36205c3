// Reads the background calls of a thread's earlier runs from those runs' own journals.

import type { Frame } from "../call/definition.ts";
import { isOver } from "../journal/events.ts";
import { findRun } from "../journal/store.ts";
import type { BackgroundCall } from "../thread/background.ts";
import { ownReport, reportOf, statusOf } from "../thread/background.ts";
import type { LoadedThread } from "../thread/checkpoint.ts";
import { loadThread } from "../thread/checkpoint.ts";
import { loadFiles } from "../thread/loader.ts";
import type { BackgroundNews } from "../thread/values.ts";

type Reader = Pick<Frame, "scope" | "run">;

/** The thread as the run of a call has it. A fork or an eval has only a copy of that run, and must not reach the original. */
export async function loadRunOf({ scope, run }: Reader, { runId }: BackgroundCall): Promise<LoadedThread | undefined> {
  const { store } = scope.execution.journal;
  const found = await findRun(store, runId);
  return found?.threadId === run.threadId ? loadThread(store, found) : undefined;
}

/** A call as its own run has it. */
export const callIn = (loaded: LoadedThread | undefined, { part }: BackgroundCall): BackgroundCall | undefined =>
  loaded?.thread.backgrounded?.find((call) => call.part.toolCallId === part.toolCallId);

/** How some calls of earlier runs stand. One that has ended is left to the run that reports it, unless there will be none or it `isWanted` now. */
export async function readNews(
  frame: Reader,
  calls: BackgroundCall[],
  isWanted: boolean,
): Promise<Required<BackgroundNews>> {
  const news: Required<BackgroundNews> = { reports: [], statuses: [] };
  const runs = new Map<string, LoadedThread | undefined>();
  for (const call of calls) {
    if (!runs.has(call.runId)) runs.set(call.runId, await loadRunOf(frame, call));
    const loaded = runs.get(call.runId);
    const latest = callIn(loaded, call);
    if (!loaded || !latest) news.reports.push(ownReport(call));
    else if (isOver(loaded.run.status) || (latest.outcome && isWanted))
      news.reports.push(reportOf(latest, loaded.thread));
    else news.statuses.push(statusOf(latest, loaded.run));
  }
  await loadFiles(frame.scope.execution.journal.store, news);
  return news;
}
