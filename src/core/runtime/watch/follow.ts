import { onAbort } from "../../../util/signals.ts";
import { ANSWER_TOOL } from "../../agent/answer.ts";
import type { JournalEvent } from "../../journal/events.ts";
import type { Store } from "../../journal/store.ts";
import { findRun } from "../../journal/store.ts";
import type { RunEvent } from "../../thread/events.ts";
import { ANSWER_DRAFT } from "./draft.ts";
import type { Hub } from "./hub.ts";
import type { Numbered, Position } from "./position.ts";
import { endedKey, type ProgressEvent, progressKey } from "./progress.ts";

/** An event that is not one of the library's. */
type Placed = { type: string; path: string; scope?: string };

/** How a run is followed. */
export interface Following {
  position: Position;
  /** Go on through pauses, until the run is over. */
  throughPauses?: boolean;
  /** End with what there is now, even if the run is not over. */
  isSnapshot?: boolean;
  /** Also give the pieces of a typed answer that is written as a call's arguments. They have no ids, so a reader who reconnects gets them again. */
  withAnswer?: boolean;
  /** Whether the reply at a path is passed on while it is written. By default all are. */
  mayStream?(path: string): boolean;
  signal: AbortSignal;
}

/** Commits read at a time, which is all that a slow reader keeps in memory. */
const PAGE = 50;
/** The time without events after which a reader gets an empty batch and the journal is read again, in milliseconds. */
const IDLE = 1000;
/** How often the journal is read while another process executes the run and no feed tells of its commits. */
const POLL = 250;

/**
 * A run's events from a position on, until it pauses or ends, in batches. An empty one comes after each idle second. Nothing
 * is read before it is asked for.
 */
export async function* follow<Own extends Placed>(
  store: Store,
  hub: Hub,
  runId: string,
  eventsOf: (stored: JournalEvent) => (RunEvent | Own)[],
  { position, throughPauses, isSnapshot, withAnswer, mayStream, signal }: Following,
): AsyncGenerator<Numbered<RunEvent | Own>[]> {
  let [read, hasGrown, hasNews, wake] = [0, true, false, () => {}];
  let [last, aside]: [JournalEvent | undefined, RunEvent | undefined] = [undefined, undefined];
  let answerSent = "";
  let idleFor = 0;
  const progressSent = new WeakSet<ProgressEvent>();
  // Another process sends the progress of a call, and only the journal tells of its end.
  const ended = new Set<string | undefined>();
  const stops = [
    onAbort(signal, () => wake()),
    hub.watch(runId, (isStored) => {
      [hasGrown, hasNews] = [hasGrown || isStored, true];
      wake();
    }),
  ];
  try {
    while (!signal.aborted) {
      const mayHaveGrown = hasGrown;
      [hasGrown, hasNews] = [false, false];
      const page = mayHaveGrown ? await store.read(runId, read, PAGE) : [];
      [read, last] = [read + page.length, page.reduce(latestChange, last)];
      const events = page.map(eventsOf);
      for (const event of events.flat()) ended.add(endedKey(event));
      const batch = events.flatMap((each) => numbered(each, position));
      const isAtEnd = page.length < PAGE;
      hasGrown ||= !isAtEnd;
      const live = isAtEnd && !hasGrown ? hub.of(runId) : undefined;
      for (const [path, draft] of live?.drafts ?? [])
        if (mayStream?.(path) ?? true) batch.push(...position.catchUp(path, draft));
      const answer = withAnswer && live ? (live.drafts.get(ANSWER_DRAFT)?.text ?? "") : answerSent;
      if (answer && answer !== answerSent) batch.push(...answerEvents(runId, answerSent, answer));
      answerSent = answer;
      if (live?.aside && live.aside !== aside) batch.push({ event: live.aside });
      aside = live?.aside;
      for (const event of (last && !isStopped(last) && live?.progress?.values()) || []) {
        if (!progressSent.has(event) && !ended.has(progressKey(event))) batch.push({ event });
        progressSent.add(event);
      }
      if (batch.length > 0) {
        idleFor = 0;
        yield batch;
      }
      if (!isAtEnd) continue;
      if (!last || isSnapshot || isStopped(last, throughPauses)) return;
      if (hasNews) continue;

      const wait = store.feed || hub.executing.has(runId) || isStopped(last) ? IDLE : POLL;
      let timer: NodeJS.Timeout | undefined;
      await new Promise<void>((resolve) => {
        [wake, timer] = [resolve, setTimeout(resolve, wait)];
      });
      clearTimeout(timer);
      if (hasNews) continue;
      hasGrown = true;
      idleFor += wait;
      if (idleFor < IDLE) continue;
      idleFor = 0;
      if (!hub.executing.has(runId) && !(await findRun(store, runId))) return;
      yield [];
    }
  } finally {
    for (const stop of stops) stop();
  }
}

/** The rest of a reply's words come before what follows from it, also for a reader who was not there while they were written. */
function numbered<Own extends Placed>(events: (RunEvent | Own)[], position: Position): Numbered<RunEvent | Own>[] {
  const whole = (events as RunEvent[]).find((event) => event.type === "finish-step");
  return [...(whole ? position.catchUp(whole.path, whole) : []), ...events.flatMap((event) => position.pass(event))];
}

/** The events that take a reader from one draft of a typed answer to the next. */
function answerEvents(runId: string, sent: string, text: string): Numbered[] {
  const call = { runId, path: "", id: ANSWER_DRAFT };
  const from = text.startsWith(sent) ? sent.length : 0;
  const start: Numbered = { event: { type: "tool-input-start", toolName: ANSWER_TOOL, ...call } };
  return [...(from === 0 ? [start] : []), { event: { type: "tool-input-delta", delta: text.slice(from), ...call } }];
}

/** These events wake no run: a steered message, one approval of several, a revocation, a takeover, a move to the background, and a decision on the write in doubt of a run that has ended. */
function latestChange(last: JournalEvent | undefined, next: JournalEvent): JournalEvent | undefined {
  // A move gives the waiting calls their receipts first.
  const isMove = next.type === "backgrounded" ? !next.answer : next.type === "ended" && last?.type === "run-paused";
  const isLate = next.type === "settled" && last?.type === "run-ended";
  return ["steered", "approved", "revoked", "taken-over"].includes(next.type) || isMove || isLate ? last : next;
}

/** A run that was only suspended, by a server that is restarting, continues at once. */
export function isStopped(last: JournalEvent, throughPauses = false): boolean {
  if (last.type === "run-ended") return true;
  return (
    last.type === "run-paused" && !throughPauses && (last.error !== undefined || (last.wakeAt ?? Infinity) > last.at)
  );
}
