// One execution of a run's code, from a start or a resume to the next pause or the end.

import { toJson } from "../../util/json.ts";
import { onAbort } from "../../util/signals.ts";
import type { Definition, Frame } from "../call/definition.ts";
import { familyOf } from "../call/definition.ts";
import type { Middleware } from "../call/middleware.ts";
import { NOTHING_INHERITED } from "../call/middleware.ts";
import type { Execution, ExecutionEnd } from "../engine/execution.ts";
import { Scope } from "../engine/scope.ts";
import { leaseLost } from "../journal/journal.ts";
import { withAccount } from "../limits/current-account.ts";
import { Policies } from "../policy/checks.ts";
import type { Checkpointer, LoadedThread } from "../thread/checkpoint.ts";
import { ThreadLoader } from "../thread/loader.ts";
import { TAKEN_OVER } from "../thread/outcome.ts";
import type { Result } from "../thread/values.ts";
import type { CallOptions, RuntimeContext } from "./context.ts";
import { accountOf, isStreaming } from "./context.ts";
import { secretsIn } from "./deps.ts";
import { forkInterceptor } from "./fork-interceptor.ts";
import type { RunLease } from "./run-lease.ts";
import { servicesFor } from "./services.ts";

/** The code of a run. */
export interface Executable {
  definition: Definition;
  /** Is called after each commit, once the run has finished a step since it last crashed. */
  onProgress?(): void;
}

/** What one execution works with. */
export interface ExecutionParts {
  execution: Execution;
  loaded: LoadedThread;
  checkpointer: Checkpointer;
  emit: Frame["emit"];
  lease: RunLease;
}

/** Runs the agent's or workflow's code, and watches for what can stop it: a cancellation, a lost lease, a closing runtime. */
export async function executeOnce(
  context: RuntimeContext,
  { definition, onProgress }: Executable,
  caller: CallOptions,
  { execution, loaded, checkpointer, emit, lease }: ExecutionParts,
): Promise<ExecutionEnd<Result>> {
  const { journal } = execution;
  const { thread, run } = loaded;
  const runId = run.id;
  const isCheckpointed = await checkpointer.onStart();
  const interceptor = context.interceptor ?? (thread.fork && (await forkInterceptor(context, thread.fork, run)));
  const scope = Scope.root(execution, interceptor);
  const loader = new ThreadLoader(execution, loaded);
  interceptor?.onStart?.({ scope, thread });

  const { threadId, tenantId, userId, data, input, agent, isStreamed, schedule, at: createdAt } = run.header;
  const info = {
    runId,
    agent,
    threadId,
    tenantId,
    userId,
    createdAt,
    data: toJson(data),
    ...(schedule && { schedule }),
  };
  const account = accountOf(context, info);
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
    if (deps !== undefined) execution.secrets = () => secretsIn(deps);
    const stream =
      isStreaming(caller) || (isStreamed === true && (context.hub !== undefined || context.streams.size > 0));
    const { model } = context;
    return definition.execute(input, {
      scope,
      thread,
      loader,
      emit,
      interceptor,
      services: servicesFor(context, definition, caller, { execution, loaded, lease }),
      catchUp,
      run: { ...info, deps },
      stream,
      model,
      account,
      policies: new Policies(),
      delegated: schedule?.setBy !== undefined,
      inherited: NOTHING_INHERITED,
      depth: 0,
    });
  };

  journal.onStored = () => {
    checkpointer.onCommit();
    if (run.crashes === 0) onProgress?.();
  };
  const unsubscribe = [
    context.executions.add(runId, execution),
    lease.watch(() => execution.crash(leaseLost(runId))),
    onAbort(caller.signal, () => lease.hasLeft || execution.cancel()),
  ];
  if (run.cancelRequested) execution.cancel();
  if (context.closing) execution.suspend();
  try {
    return await withAccount(account, () => execution.run(() => scope.enter<Result>(body)));
  } finally {
    journal.onStored = undefined;
    for (const stop of unsubscribe) stop?.();
  }
}

function usesEvidence(definition: Definition): boolean {
  const toolsets = familyOf(definition).map((member) => member.contents().tools);
  return toolsets.some((tools) => tools.names.some((name) => tools.get(name)?.tool.grounded?.length));
}
