import { toJson } from "../../util/json.ts";
import { markSecrets } from "../../util/secrets.ts";
import { onAbort } from "../../util/signals.ts";
import type { Definition, Frame } from "../call/definition.ts";
import { familyOf } from "../call/definition.ts";
import type { Middleware } from "../call/middleware.ts";
import { NOTHING_INHERITED } from "../call/middleware.ts";
import type { ExecutionEnd } from "../engine/execution.ts";
import { Execution } from "../engine/execution.ts";
import type { HeldLease } from "../engine/lease.ts";
import { Scope } from "../engine/scope.ts";
import type { JournalEvent } from "../journal/events.ts";
import { isOver } from "../journal/events.ts";
import { isOwnLease } from "../journal/indexes.ts";
import { Journal, leaseLost } from "../journal/journal.ts";
import { runEndedSignal } from "../journal/signals.ts";
import { Policies } from "../policy/checks.ts";
import type { LoadedThread } from "../thread/checkpoint.ts";
import { Checkpointer, loadThread } from "../thread/checkpoint.ts";
import type { LiveEvent, RunEvent } from "../thread/events.ts";
import { project } from "../thread/events.ts";
import { ThreadLoader } from "../thread/loader.ts";
import { TAKEN_OVER } from "../thread/outcome.ts";
import type { StoredRun } from "../thread/run.ts";
import { finishEvent } from "../thread/run.ts";
import type { Result } from "../thread/values.ts";
import { moveToBackground, shouldMakeWay } from "./background.ts";
import type { CallOptions, RuntimeContext } from "./context.ts";
import { isStreaming, notifyOfStop, summaryOf } from "./context.ts";
import { secretsIn } from "./deps.ts";
import { followUp } from "./follow-ups.ts";
import { forkInterceptor } from "./fork-interceptor.ts";
import { RunLease } from "./run-lease.ts";
import { remindersFor } from "./schedules/reminders.ts";
import { affectsSchedules } from "./schedules/rows.ts";
import { servicesFor } from "./services.ts";
import { deliverSignals } from "./signals.ts";
import type { End, Pause } from "./stop.ts";
import { leftOpen, lostSpending, withBlock, withDoubts } from "./stop.ts";

/** How often an executing run looks for decisions and cancellations from other processes, on a store with no feed, in milliseconds. */
const POLL = 250;

/** A run that this process may execute, because it holds the thread's lease. */
export interface ExecutionJob {
  runId: string;
  definition: Definition;
  lease: HeldLease;
  /** It is the first run of a thread that has just been made, which can have no checkpoint. */
  isNewThread?: boolean;
  /** Is called after each commit, once the run has finished a step since it last crashed. */
  onProgress?(): void;
}

/**
 * Executes a run until it ends, pauses or goes into the background, where it goes on as a follow-up. Throws only if the
 * store fails or the lease is lost.
 */
export function executeRun(context: RuntimeContext, job: ExecutionJob, caller: CallOptions): Promise<StoredRun> {
  return new Promise((resolve, reject) => {
    const own = { ...caller };
    const lease = new RunLease(context, job.lease, (run) => {
      // The caller has its answer, so it neither hears of the rest nor can abort it.
      Object.assign(own, { emit: undefined, signal: undefined, notifications: [] });
      followUp(context, caller, async () => {
        const stopped = (await executions).toRun();
        context.onEvent?.(finishEvent(stopped));
        caller.followUps?.onRun?.(stopped);
        await Promise.all(own.notifications);
      });
      resolve(run as StoredRun);
    });
    const executions = executeUntilStopped(context, job, own, lease);
    executions.then(resolve, reject);
  });
}

async function executeUntilStopped(
  context: RuntimeContext,
  job: ExecutionJob,
  caller: CallOptions,
  lease: RunLease,
): Promise<StoredRun> {
  const { store, host, hub, notifier } = context;
  const { runId } = job;
  const toCaller = caller.emit && ((event: RunEvent) => caller.emit?.(event));
  const listeners = [hub?.publish.bind(hub), toCaller, context.onEvent].filter((each) => each !== undefined);
  const emit = (given: LiveEvent) => {
    const event = Object.assign(given, { runId });
    for (const listener of listeners) listener(event);
    for (const stream of context.streams) if (stream.runIds.has(runId)) stream.emit(event);
  };
  const onCommit = (event: JournalEvent) => {
    if (listeners.length + context.streams.size > 0) project(event).forEach(emit);
    if (event.type === "asked") notifier.onStored(runId, event);
  };

  await context.admission.admit();
  try {
    // A decision or a message that arrives just as the run stops needs another execution.
    for (let { isNewThread } = job; ; isNewThread = false) {
      const ref = isOwnLease(lease.current.threadId)
        ? await summaryOf(context, runId)
        : { id: runId, threadId: lease.current.threadId };
      const loaded = await loadThread(store, ref, isNewThread);
      const { thread, run } = loaded;
      const onFold = (event: JournalEvent) => void thread.apply(event);
      for (const { runIds } of context.streams) if (runIds.has(run.header.reportFor ?? "")) runIds.add(runId);
      const journal = new Journal(run, {
        store,
        now: () => host.now(),
        fence: lease.current,
        onFold,
        onCommit,
      });
      await journal.transact(({ status }) =>
        status === "done" || status === "cancelled"
          ? []
          : [...lostSpending(run, thread), { type: "run-started", worker: host.worker, closes: leftOpen(run) }],
      );
      if (isOver(run.status)) return run;

      const execution = new Execution(journal, host);
      const checkpointer = new Checkpointer(journal, loaded);
      const end = await execute(context, job, caller, { execution, loaded, checkpointer, emit, lease });
      let isStopped = false;
      await journal.transact(({ usage, models }) => {
        let event = stopEvent(end, loaded, execution);
        isStopped = event !== undefined;
        // A replay or a dry run has no inbox.
        if (event && !context.interceptor)
          event = event.type === "run-ended" ? withDoubts(event, run, thread, host) : withBlock(event, run, host);
        event &&= markSecrets(event, execution.secrets());
        return [
          {
            ...(event ?? { type: "run-paused", text: thread.root.text, usage, wakeAt: host.now() }),
            ...(models && { models }),
          },
        ];
      });
      if (context.observers.length > 0 || notifier.isListening || affectsSchedules(run))
        caller.notifications.push(notifyOfStop(context, run));
      await checkpointer.onStop();
      if (run.header.reportFor && isOver(run.status))
        for (const woken of await deliverSignals(context, runEndedSignal(runId))) context.wake(woken, caller);
      if (isStopped && (await shouldMakeWay(context, run)))
        return await moveToBackground(context, runId, lease.current);
      if (isStopped || context.closing) return run;
    }
  } finally {
    hub?.forget(runId);
    if (lease.hasLeft) await lease.current.release();
  }
}

/** Runs the agent's or workflow's code, and watches for what can stop it: a cancellation, a lost lease, a closing runtime. */
async function execute(
  context: RuntimeContext,
  { runId, definition, onProgress }: ExecutionJob,
  caller: CallOptions,
  {
    execution,
    loaded,
    checkpointer,
    emit,
    lease,
  }: { execution: Execution; loaded: LoadedThread; checkpointer: Checkpointer; emit: Frame["emit"]; lease: RunLease },
): Promise<ExecutionEnd<Result>> {
  const { journal } = execution;
  const { thread, run } = loaded;
  const isCheckpointed = await checkpointer.onStart();
  const interceptor = context.interceptor ?? (thread.fork && (await forkInterceptor(context, thread.fork, run)));
  const scope = Scope.root(execution, interceptor);
  const loader = new ThreadLoader(execution, loaded);
  interceptor?.onStart?.({ scope, thread });

  const { threadId, userId, data, input, agent, isStreamed, schedule, at: createdAt } = run.header;
  const info = { runId, agent, threadId, userId, createdAt, data: toJson(data), ...(schedule && { schedule }) };
  const caughtUp = new Set<Middleware>();
  const catchUp: Frame["catchUp"] = (agent) => {
    const hooked = context.interceptor
      ? []
      : (agent.middleware?.filter((each) => each.onDelete && !caughtUp.has(each)) ?? []);
    for (const each of hooked) caughtUp.add(each);
    return hooked.length > 0 ? execution.useStore(() => context.deleteHooks.catchUp(agent)) : undefined;
  };
  const body = async () => {
    if (thread.isWithOperator || (run.isTakenOver && run.steps.size === 0)) return TAKEN_OVER;
    await catchUp(definition);
    if (isCheckpointed && usesEvidence(definition)) await loader.indexEvidence();
    // Code may read the results of the latest turns, and of a workflow's calls.
    if (loader.hasFiles) await loader.files([run.steps, thread.transcripts.map(([, { turns }]) => turns)]);
    const deps = caller.deps ?? (context.deps && (await context.deps({ ...info, id: runId })));
    execution.secrets = () => secretsIn(deps);
    const stream =
      isStreaming(caller) || (isStreamed === true && (context.hub !== undefined || context.streams.size > 0));
    const { model } = context;
    return definition.execute(input, {
      scope,
      thread,
      loader,
      emit,
      interceptor,
      services: servicesFor(context, caller, { execution, loaded, lease }),
      catchUp,
      // A replay or a dry run only repeats what has been reported.
      onError: context.interceptor ? () => {} : context.onError,
      deliverSignals: (name) => deliverSignals(context, name),
      run: { ...info, deps },
      stream,
      model,
      policies: new Policies(),
      delegated: schedule?.setBy !== undefined,
      reminders: (setter) => remindersFor(context, definition, run, setter),
      inherited: NOTHING_INHERITED,
      depth: 0,
    });
  };

  const onGrown = () => void execution.useStore(() => journal.refresh());
  const timer = context.store.feed ? undefined : setInterval(onGrown, POLL);
  journal.onStored = () => {
    // A commit has looked for new events too.
    timer?.refresh();
    checkpointer.onCommit();
    if (run.crashes === 0) onProgress?.();
  };
  const unsubscribe = [
    context.store.feed?.watch(runId, { onGrown }),
    lease.watch(() => execution.crash(leaseLost(runId))),
    onAbort(caller.signal, () => lease.hasLeft || execution.cancel()),
  ];
  context.executions.set(runId, execution);
  if (run.cancelRequested) execution.cancel();
  if (context.closing) execution.suspend();
  try {
    return await execution.run(() => scope.enter<Result>(body));
  } finally {
    context.executions.delete(runId);
    clearInterval(timer);
    journal.onStored = undefined;
    for (const stop of unsubscribe) stop?.();
  }
}

function usesEvidence(definition: Definition): boolean {
  const toolsets = familyOf(definition).map((member) => member.contents().tools);
  return toolsets.some((tools) => tools.names.some((name) => tools.get(name)?.tool.grounded?.length));
}

/** The event with which a run pauses or ends. None, if something has arrived that it should deal with first. */
function stopEvent(
  end: ExecutionEnd<Result>,
  { thread, run }: LoadedThread,
  execution: Execution,
): Pause | End | undefined {
  const { text, steers } = thread.root;
  const { usage, cancelRequested } = run;
  const cancelled: End = {
    type: "run-ended",
    status: "cancelled",
    text,
    usage,
    stopReason: cancelRequested?.stopReason,
  };
  if (end.type === "finished") {
    const { value, error } = end.outcome;
    if (error) return { type: "run-ended", status: "failed", text, usage, error };
    // No model will answer a message that has reached a run in the background, or one of an operator's thread.
    if (steers.length > 0 && !run.background && value?.stopReason !== TAKEN_OVER.stopReason)
      return cancelRequested && cancelled;
    return { type: "run-ended", status: "done", usage, ...value };
  }
  if (end.type === "cancelled" || cancelRequested) return cancelled;
  return execution.missedDecision
    ? undefined
    : { type: "run-paused", text, usage, wakeAt: end.wakeAt, error: end.error };
}
