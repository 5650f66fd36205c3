import { type LiveEvent, project } from "../agent/events.ts";
import type { Books, Definition, Frame, Result } from "../agent/frame.ts";
import { type Ending, Execution } from "../engine/execution.ts";
import type { HeldLease } from "../engine/lease.ts";
import { Scope } from "../engine/scope.ts";
import { type Draft, isOver, type JournalEvent } from "../journal/events.ts";
import { Journal, leaseLost } from "../journal/journal.ts";
import { toJson } from "../journal/json.ts";
import type { RunState } from "../journal/state.ts";
import type { RunSummary } from "../journal/store.ts";
import { type Core, isStreaming, tellObservers, type Visit } from "./core.ts";
import { forkRehearsal } from "./fork-rules.ts";
import { booksAfter } from "./history.ts";
import { secretsIn } from "./secrets.ts";
import { onAbort } from "./signals.ts";

/** How often a running run looks for decisions and cancellations from other processes, on a store with no feed, in milliseconds. */
const POLL = 250;

/** A run that this process may drive, because it holds the thread. */
export interface Job {
  runId: string;
  definition: Definition;
  lease: HeldLease;
  /** The runs of the thread before it. */
  earlier: readonly RunSummary[];
}

/** Drives a run until it ends or pauses. Throws only if the store fails or the lease is lost. */
export function drive(core: Core, job: Job, visit: Visit): Promise<RunState> {
  return driveToRest(core, job, visit).finally(() => core.hub?.rest(job.runId));
}

async function driveToRest(core: Core, job: Job, visit: Visit): Promise<RunState> {
  const { store, host } = core;
  const { runId, lease } = job;
  const listeners = [core.hub?.hear.bind(core.hub), visit.emit, core.onEvent].filter((each) => each !== undefined);
  const emit = (event: LiveEvent) => {
    for (const listener of listeners) listener(Object.assign(event, { runId }));
  };
  const onCommit = (event: JournalEvent) => {
    if (listeners.length > 0) project(event).forEach(emit);
    if (event.type !== "asked" || event.feigned || !core.onRequest) return;
    visit.notifications.push(Promise.resolve(structuredClone(event.request)).then(core.onRequest).catch(core.onError));
  };

  await core.turnstile.pass();
  // A decision or a message that arrives just as the run comes to rest calls for another stretch.
  for (let isAtRest = false; ; ) {
    const books = await booksAfter(store, job.earlier);
    const onFold = (event: JournalEvent) => books.apply(event);
    const journal = await Journal.open(runId, { store, now: () => host.now(), fence: lease, onFold, onCommit });
    const { state } = journal;
    await journal.transact(({ status }) =>
      status === "done" || status === "cancelled" ? [] : [{ type: "run-started", worker: host.worker }],
    );
    if (isOver(state.status)) return state;

    const rehearsal = core.rehearsal ?? (books.fork && (await forkRehearsal(core, books.fork, state)));
    const execution = new Execution(journal, host, rehearsal);
    const frame = { scope: new Scope(execution), books, emit, rehearsal };
    rehearsal?.begin?.(frame);
    const ending = await stretch(core, job, visit, frame);
    await journal.transact((latest) => {
      const event = restOf(ending, latest, books, execution);
      isAtRest = event !== undefined;
      const { usage, models } = latest;
      const rest = event ?? { type: "run-paused", text: books.conversation.root.text, usage, wakeAt: host.now() };
      return [{ ...rest, ...(models && { models }) }];
    });
    if (core.observers.length > 0) visit.notifications.push(tellObservers(core, state));
    if (isAtRest || core.closing) return state;
  }
}

async function stretch(
  core: Core,
  job: Job,
  visit: Visit,
  frame: Pick<Frame, "scope" | "books" | "emit" | "rehearsal">,
): Promise<Ending<Result>> {
  const { runId, definition, lease } = job;
  const { execution } = frame.scope;
  const { journal } = execution;
  const { threadId, userId, data, input, agent, isStreamed, at: createdAt } = journal.state.header;
  const info = { runId, agent, threadId, userId, createdAt, data: toJson(data) };
  const body = async (scope: Scope) => {
    const deps = visit.deps ?? (core.deps && (await core.deps({ ...info, id: runId })));
    execution.secrets = () => secretsIn(deps);
    return definition.execute(input, {
      ...frame,
      scope,
      run: { ...info, deps },
      stream: isStreaming(visit) || (isStreamed === true && core.hub !== undefined),
      model: core.model,
      policies: [],
      depth: 0,
    });
  };

  const onGrown = () => void execution.write(() => journal.refresh());
  const timer = core.store.feed ? undefined : setInterval(onGrown, POLL);
  // A commit has looked as well.
  journal.onStored = () => timer?.refresh();
  const forgetFeed = core.store.feed?.watch(runId, { onGrown });
  const forgetLease = onAbort(lease.lost, () => execution.crash(leaseLost(runId)));
  const forgetSignal = onAbort(visit.signal, () => execution.cancel());
  core.driving.set(runId, execution);
  if (journal.state.cancelRequested) execution.cancel();
  if (core.closing) execution.suspend();
  try {
    return await execution.run(() => frame.scope.enter<Result>(body));
  } finally {
    core.driving.delete(runId);
    clearInterval(timer);
    journal.onStored = undefined;
    forgetFeed?.();
    forgetLease();
    forgetSignal();
  }
}

/** The event with which a run comes to rest. None, if something has come in that it should deal with first. */
function restOf(
  ending: Ending<Result>,
  state: RunState,
  { conversation }: Books,
  execution: Execution,
): Draft | undefined {
  const { text, steers } = conversation.root;
  const { usage, cancelRequested } = state;
  const cancelled: Draft = {
    type: "run-ended",
    status: "cancelled",
    text,
    usage,
    stopReason: cancelRequested?.stopReason,
  };
  if (ending.type === "finished") {
    const { value, error } = ending.outcome;
    if (error) return { type: "run-ended", status: "failed", text, usage, error };
    if (steers.length > 0) return cancelRequested && cancelled;
    return { type: "run-ended", status: "done", usage, ...value };
  }
  if (ending.type === "cancelled" || cancelRequested) return cancelled;
  return execution.missedNews
    ? undefined
    : { type: "run-paused", text, usage, wakeAt: ending.wakeAt, error: ending.error };
}
