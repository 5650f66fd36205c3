// A run goes into the background when its agent has answered and calls are left, or when it only waits and a message
// should not. From then on it holds a lease of its own, and later runs have the thread.

import { agentOf } from "../agent/define.ts";
import { OWN_TOOLS } from "../agent/own-tools.ts";
import { defaultPrompts } from "../call/prompts.ts";
import type { NewEvent } from "../journal/events.ts";
import { UNFINISHED } from "../journal/events.ts";
import { Journal } from "../journal/journal.ts";
import type { Fence } from "../journal/store.ts";
import { readHeader } from "../journal/store.ts";
import { listed, STATES, statusOf } from "../thread/background.ts";
import type { LoadedThread } from "../thread/checkpoint.ts";
import { loadRun, loadThread, saveBackground } from "../thread/checkpoint.ts";
import type { StoredRun } from "../thread/run.ts";
import type { Receipt } from "../thread/values.ts";
import type { RuntimeContext } from "./context.ts";
import { isDue } from "./context.ts";
import { awaitThread, movesPast, onlyWaits, type WaitingRun } from "./threads.ts";

/** With this many calls pending in a thread, no more are moved to the background, and messages queue. */
const MAX_PENDING = 100;

/** Moves a run that only waits to the background, under its thread's lease. Any other run stays as it is. */
export async function moveToBackground(context: RuntimeContext, runId: string, fence: Fence): Promise<StoredRun> {
  const { store, host } = context;
  const loaded = await loadThread(store, { id: runId, threadId: fence.threadId });
  const { thread, run } = loaded;
  const journal = new Journal(run, { store, now: () => host.now(), fence, onFold: (event) => thread.apply(event) });
  let events: NewEvent[] = [];
  await journal.transact(() => {
    events = onlyWaits(run) ? moveEvents(context, loaded) : [];
    return events;
  });
  if (events.length > 0) await saveBackground(store, fence, runId);
  return run;
}

/** The events that move a run, with a receipt for each call that has no result. There are none if it cannot be moved. */
export function moveEvents({ agents }: RuntimeContext, { thread: { root }, run }: LoadedThread): NewEvent[] {
  const { unanswered, background, turnCount } = root;
  const own = [...background.values()].filter(({ isOwn }) => isOwn);
  if (unanswered.length === 0 || background.size + unanswered.length > MAX_PENDING) return [];
  const definition = agents.get(run.header.agent);
  const prompts = (definition && agentOf(definition)?.prompts) ?? defaultPrompts;
  const waiting = (root.turns.at(-1)?.calls ?? [])
    .map((part, index) => ({ part, index, path: `turn/${turnCount}/call/${index}` }))
    .filter(({ index }) => unanswered.includes(index));
  // Of the loop's own tools, only the one that waits for a background call can be unanswered here.
  const isWait = ({ part }: (typeof waiting)[number]) => Object.hasOwn(OWN_TOOLS, part.toolName);

  const answers = waiting.map((call): NewEvent => {
    const { part, index, path } = call;
    const { toolCallId: id, toolName: tool } = part;
    if (isWait(call))
      return {
        type: "ended",
        path,
        kind: "call",
        meta: { id, tool, own: true },
        value: { output: prompts.waitEnded() },
      };
    const { waitsFor } = statusOf(call, run);
    const value: Receipt = {
      id,
      index,
      text: prompts.receipt(id, STATES[waitsFor]),
      runId: run.id,
      waitsFor,
      isMoved: true,
    };
    return { type: "ended", path: `turn/${turnCount}/receipt/${index}`, kind: "receipt", value };
  });
  const calls = [...own, ...waiting.filter((call) => !isWait(call))].map(listed);
  return [...answers, { type: "backgrounded", text: root.text, calls, usage: run.usage, models: run.models }];
}

/** Whether a paused run should make way, for an operator or for a run that has queued behind it. */
export async function shouldMakeWay({ store }: RuntimeContext, run: WaitingRun): Promise<boolean> {
  if (!onlyWaits(run)) return false;
  if (run.isTakenOver) return true;
  for (const { id } of await store.runs({ threadId: run.header.threadId, status: ["queued"] }))
    if (movesPast(await readHeader(store, id, () => true), run)) return true;
  return false;
}

/**
 * Moves a thread's first run if it only waits and a queued run should go past it. Workers look at a thread's first run
 * alone, so this is for whoever queues a run that no caller will execute.
 */
export async function makeWay(context: RuntimeContext, threadId: string): Promise<void> {
  const { store } = context;
  const inTheWay = async () => {
    const [first] = await store.runs({ threadId, status: UNFINISHED, limit: 1 });
    // One that is due makes way by itself, when it pauses again.
    const isWaiting = first?.status === "paused" && !isDue(context, first);
    return isWaiting && (await shouldMakeWay(context, await loadRun(store, first.id))) ? first.id : undefined;
  };
  const shouldWait = async () => (await inTheWay()) !== undefined;
  const lease = (await shouldWait()) && (await awaitThread(context, threadId, { shouldWait }));
  if (!lease) return;
  try {
    const runId = await inTheWay();
    if (runId) await moveToBackground(context, runId, lease);
  } finally {
    await lease.release();
  }
}
