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
import { Journal, leaseLost } from "../journal/journal.ts";
import { Policies } from "../policy/checks.ts";
import type { LoadedThread } from "../thread/checkpoint.ts";
import { Checkpointer, loadThread } from "../thread/checkpoint.ts";
import type { LiveEvent } from "../thread/events.ts";
import { project } from "../thread/events.ts";
import { ThreadLoader } from "../thread/loader.ts";
import type { StoredRun } from "../thread/run.ts";
import type { Result } from "../thread/values.ts";
import type { CallOptions, RuntimeContext } from "./context.ts";
import { isStreaming, notifyOfStop } from "./context.ts";
import { secretsIn } from "./deps.ts";
import { forkInterceptor } from "./fork-interceptor.ts";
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

/** Executes a run until it ends or pauses. Throws only if the store fails or the lease is lost. */
export async function executeRun(context: RuntimeContext, job: ExecutionJob, caller: CallOptions): Promise<StoredRun> {
  const { store, host, hub, notifier } = context;
  const { runId, lease } = job;
  const listeners = [hub?.publish.bind(hub), caller.emit, context.onEvent].filter((each) => each !== undefined);
  const emit = (event: LiveEvent) => {
    for (const listener of listeners) listener(Object.assign(event, { runId }));
  };
  const onCommit = (event: JournalEvent) => {
    if (listeners.length > 0) project(event).forEach(emit);
    if (event.type === "asked") notifier.onStored(runId, event);
  };

  await context.admission.admit();
  try {
    // A decision or a message that arrives just as the run stops needs another execution.
    for (let { isNewThread } = job; ; isNewThread = false) {
      const loaded = await loadThread(store, { id: runId, threadId: lease.threadId }, isNewThread);
      const { thread, run } = loaded;
      const onFold = (event: JournalEvent) => void thread.apply(event);
      const hasListeners = listeners.length > 0 || notifier.isListening;
      const journal = new Journal(run, {
        store,
        now: () => host.now(),
        fence: lease,
        onFold,
        onCommit: hasListeners ? onCommit : undefined,
      });
      await journal.transact(({ status }) =>
        status === "done" || status === "cancelled"
          ? []
          : [...lostSpending(run, thread), { type: "run-started", worker: host.worker, closes: leftOpen(run) }],
      );
      if (isOver(run.status)) return run;

      const execution = new Execution(journal, host);
      const checkpointer = new Checkpointer(journal, loaded);
      const end = await execute(context, job, caller, { execution, loaded, checkpointer, emit });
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
      if (context.observers.length > 0 || notifier.isListening) caller.notifications.push(notifyOfStop(context, run));
      await checkpointer.onStop();
      if (isStopped || context.closing) return run;
    }
  } finally {
    hub?.forget(runId);
  }
}

/** Runs the agent's or workflow's code, and watches for what can stop it: a cancellation, a lost lease, a closing runtime. */
async function execute(
  context: RuntimeContext,
  { runId, definition, lease, onProgress }: ExecutionJob,
  caller: CallOptions,
  {
    execution,
    loaded,
    checkpointer,
    emit,
  }: { execution: Execution; loaded: LoadedThread; checkpointer: Checkpointer; emit: Frame["emit"] },
): Promise<ExecutionEnd<Result>> {
  const { journal } = execution;
  const { thread, run } = loaded;
  const isCheckpointed = await checkpointer.onStart();
  const interceptor = context.interceptor ?? (thread.fork && (await forkInterceptor(context, thread.fork, run)));
  const scope = Scope.root(execution, interceptor);
  const loader = new ThreadLoader(execution, loaded);
  interceptor?.onStart?.({ scope, thread });

  const { threadId, userId, data, input, agent, isStreamed, at: createdAt } = run.header;
  const info = { runId, agent, threadId, userId, createdAt, data: toJson(data) };
  const caughtUp = new Set<Middleware>();
  const catchUp: Frame["catchUp"] = (agent) => {
    const hooked = context.interceptor
      ? []
      : (agent.middleware?.filter((each) => each.onDelete && !caughtUp.has(each)) ?? []);
    for (const each of hooked) caughtUp.add(each);
    return hooked.length > 0 ? execution.useStore(() => context.deleteHooks.catchUp(agent)) : undefined;
  };
  const body = async () => {
    await catchUp(definition);
    if (isCheckpointed && usesEvidence(definition)) await loader.indexEvidence();
    // Code may read the results of the latest turns, and of a workflow's calls.
    if (loader.hasFiles) await loader.files([run.steps, thread.transcripts.map(([, { turns }]) => turns)]);
    const deps = caller.deps ?? (context.deps && (await context.deps({ ...info, id: runId })));
    execution.secrets = () => secretsIn(deps);
    const stream = isStreaming(caller) || (isStreamed === true && context.hub !== undefined);
    const { model } = context;
    return definition.execute(input, {
      scope,
      thread,
      loader,
      emit,
      interceptor,
      catchUp,
      // A replay or a dry run only repeats what has been reported.
      onError: context.interceptor ? () => {} : context.onError,
      deliverSignals: (name) => deliverSignals(context, name),
      run: { ...info, deps },
      stream,
      model,
      policies: new Policies(),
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
    onAbort(lease.lost, () => execution.crash(leaseLost(runId))),
    onAbort(caller.signal, () => execution.cancel()),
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
    if (steers.length > 0) return cancelRequested && cancelled;
    return { type: "run-ended", status: "done", usage, ...value };
  }
  if (end.type === "cancelled" || cancelRequested) return cancelled;
  return execution.missedDecision
    ? undefined
    : { type: "run-paused", text, usage, wakeAt: end.wakeAt, error: end.error };
}
