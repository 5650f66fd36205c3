import type { Duration } from "../../util/duration.ts";
import { toMillis } from "../../util/duration.ts";
import { guarded, invalidOption, StepwellError } from "../../util/errors.ts";
import { checkOptions, pageSize } from "../../util/options.ts";
import { onAbort } from "../../util/signals.ts";
import { didYouMean } from "../../util/suggest.ts";
import type { Definition, Typed } from "../call/definition.ts";
import { requireDefinition } from "../call/definition.ts";
import type { Request, RunStatus } from "../journal/events.ts";
import { indexedAs } from "../journal/indexes.ts";
import type { RunQuery } from "../journal/store.ts";
import type { OfTenant } from "../journal/tenants.ts";
import { checkTenantId } from "../journal/tenants.ts";
import type { BudgetUsage, Payer } from "../limits/budgets.ts";
import type { Message } from "../model/messages.ts";
import type { ApprovalGrant } from "../policy/grants.ts";
import type { RunEvent } from "../thread/events.ts";
import type { InputMessage } from "../thread/input.ts";
import type { ListedRun, Run } from "../thread/run.ts";
import { finishEvent, toListed } from "../thread/run.ts";
import { readMessages } from "../thread/view.ts";
import type { StartArguments } from "../tool/needs.ts";
import { advance } from "./advance.ts";
import { type DecisionFilter, type DecisionRecord, listDecisions } from "./audit.ts";
import { cancel } from "./cancel.ts";
import type { CallOptions, RuntimeContext } from "./context.ts";
import { accountOf, isDue, runOf, summaryOf } from "./context.ts";
import type { Decided, Decision } from "./decide.ts";
import { decide } from "./decide.ts";
import type { ForkOptions } from "./fork.ts";
import { fork } from "./fork.ts";
import { grantsOf, type RevokeOptions, revokeGrant } from "./grants.ts";
import { type InboxFilter, REQUEST_KINDS, requestsForPeople } from "./inbox.ts";
import type { LiveRun } from "./live.ts";
import { live } from "./live.ts";
import { resumeInBackground, withFollowUps } from "./resume.ts";
import { deleteAll, deleteThread, prune } from "./retention.ts";
import { type RewindOptions, rewind } from "./rewind.ts";
import { runScheduledWorker } from "./scheduled-worker.ts";
import { removeSchedules } from "./schedules/rows.ts";
import {
  listSchedules,
  type Schedule,
  type ScheduleFilter,
  type ScheduleOptions,
  schedule,
} from "./schedules/schedule.ts";
import { type SignalOptions, type SignalResult, sendSignal } from "./signals.ts";
import { seed, start } from "./start.ts";
import { startDetached } from "./start-detached.ts";
import type { ResumeOptions, StartOptions } from "./start-options.ts";
import { RESUME_OPTIONS } from "./start-options.ts";
import type { OperatorOptions, PostOptions, Takeover } from "./takeover.ts";
import { handBack, post, takeOver, takeoverOf } from "./takeover.ts";
import { sweep, untilIdle, work } from "./worker.ts";

/** How to resume a run. */
export interface RetryOptions extends ResumeOptions {
  /** Whether a run that has failed is tried again. Default true. With false it is returned as it is. */
  retry?: boolean;
}

/** How to start a run. */
export interface RunOptions<Deps = unknown> extends StartOptions, ResumeOptions<Deps> {}

/** How a worker picks up runs. */
export interface WorkOptions {
  /** Aborting it stops the worker, once its running runs have paused or ended. */
  signal?: AbortSignal;
  /** How many threads it works on at once. Default 10. */
  concurrency?: number;
  /** How often it looks for work. Default 500 ms. */
  interval?: Duration;
  /** Is given each run that it has executed to a pause or an end. */
  onRun?(run: Run): void;
  /** It takes only the runs and schedules of this thread. */
  threadId?: string;
}

/** Which runs to list. Every given condition must hold. */
export interface RunFilter extends Pick<RunQuery, "threadId" | "agent" | "userId" | "search" | "after" | "limit"> {
  tenantId?: string;
  status?: RunStatus | readonly RunStatus[];
}

const DEFAULT_PAGE = 100;

/** Runs agents and workflows on one store. Make one with `createRuntime()`. */
export class Runtime {
  readonly #context: RuntimeContext;
  readonly #onClose: () => Promise<void>;

  readonly #workers = new Set<AbortController>();
  #closed: Promise<void> | undefined;

  constructor(context: RuntimeContext, onClose: () => Promise<void>) {
    this.#context = context;
    this.#onClose = onClose;
  }

  /** Starts a run, and resolves to the run when it ends or pauses, whatever its outcome. */
  run<Input, Output, Deps, Data>(
    agent: Typed<Input, Output, Deps, Data> | string,
    input: NoInfer<Input>,
    ...options: StartArguments<RunOptions<NoInfer<Deps>>, NoInfer<Data>>
  ): Promise<Run<Output>>;
  run<Output>(agent: Typed<never, Output> | string, input: unknown, options: RunOptions = {}): Promise<Run<Output>> {
    return this.#call(options, undefined, (caller) => start(this.#context, this.#find(agent), input, options, caller));
  }

  /**
   * Starts a run, and resolves to it as soon as it is stored. The run continues in this process, or is left to the
   * scheduler.
   */
  start<Input, Output, Deps, Data>(
    agent: Typed<Input, Output, Deps, Data> | string,
    input: NoInfer<Input>,
    ...options: StartArguments<RunOptions<NoInfer<Deps>>, NoInfer<Data>>
  ): Promise<Run<Output>>;
  start<Output>(agent: Typed<never, Output> | string, input: unknown, options: RunOptions = {}): Promise<Run<Output>> {
    return this.#task((context) =>
      startDetached(context, (onStored) =>
        this.#call<Output>(options, undefined, (caller) => {
          const onStart = (runId: string) => {
            caller.onStart?.(runId);
            onStored(runId);
          };
          return start(context, this.#find(agent), input, options, { ...caller, onStart, isDetached: !caller.onStart });
        }),
      ),
    );
  }

  /** Starts a run whose events can be watched. */
  stream<Input, Output, Deps, Data>(
    agent: Typed<Input, Output, Deps, Data> | string,
    input: NoInfer<Input>,
    ...options: StartArguments<RunOptions<NoInfer<Deps>>, NoInfer<Data>>
  ): LiveRun<Output>;
  stream<Output>(agent: Typed<never, Output> | string, input: unknown, options: RunOptions = {}): LiveRun<Output> {
    return live((emit) =>
      this.#call(options, emit, (caller) => start(this.#context, this.#find(agent), input, options, caller)),
    );
  }

  /** Executes a paused, crashed or failed run from its last step. Resolves like `run()`. */
  resume<Output = unknown>(runId: string, options: RetryOptions = {}): Promise<Run<Output>> {
    return this.#call(options, undefined, (caller) => this.#resume(runId, options, caller));
  }

  /** `resume()`, with events. */
  resumeStream<Output = unknown>(runId: string, options: RetryOptions = {}): LiveRun<Output> {
    return live((emit) => this.#call(options, emit, (caller) => this.#resume(runId, options, caller)));
  }

  /** Continues a run from one of its turns, in a new thread and with something changed. It makes no write unless told to. */
  fork<Output = unknown>(runId: string, options: ForkOptions = {}): Promise<Run<Output>> {
    return this.#call(options, undefined, (caller) => this.#fork(runId, options, caller));
  }

  /** `fork()`, with events. */
  forkStream<Output = unknown>(runId: string, options: ForkOptions = {}): LiveRun<Output> {
    return live((emit) => this.#call(options, emit, (caller) => this.#fork(runId, options, caller)));
  }

  /** Returns the current state of a run. Throws if the store has no run with that id. */
  get<Output = unknown>(runId: string): Promise<Run<Output>> {
    return this.#task((context) => runOf(context, requireId(runId)));
  }

  /** A page of runs, the newest first. `after` is the id of the last run of the previous page. */
  async runs(query: RunFilter = {}): Promise<ListedRun[]> {
    checkOptions(query, ["tenantId", "threadId", "agent", "userId", "status", "search", "after", "limit"], "runs()");
    checkTenantId(query.tenantId);
    const [status, limit] = [query.status && indexedAs([query.status].flat()), pageSize(query.limit ?? DEFAULT_PAGE)];
    return (await this.#task(({ store }) => store.runs({ ...query, status, limit, newestFirst: true }))).map(toListed);
  }

  /** A page of the open requests of all runs, or of one tenant's, the oldest first unless `newestFirst`. */
  async inbox(filter: InboxFilter = {}): Promise<Request[]> {
    checkOptions(filter, ["tenantId", "search", "kind", "agent", "newestFirst", "limit", "after"], "inbox()");
    checkTenantId(filter.tenantId);
    if (typeof (filter.search ?? "") !== "string")
      throw invalidOption("The search option must be a string.", filter.search);
    if (filter.kind !== undefined && !REQUEST_KINDS.includes(filter.kind))
      throw invalidOption(`A request's kind must be one of ${REQUEST_KINDS.join(", ")}.`, filter.kind);
    return this.#task(({ store }) =>
      requestsForPeople(store, { ...filter, limit: pageSize(filter.limit ?? DEFAULT_PAGE) }),
    );
  }

  /** A page of the audit trail, the oldest first: who has decided what, and the outcome of the call. */
  decisions(filter: DecisionFilter = {}): Promise<DecisionRecord[]> {
    return this.#task(({ store }) => listDecisions(store, filter));
  }

  /**
   * The budgets that a run with this tenant, user and data would have, with the usage of each in its current period.
   */
  async budgets(run: Partial<Payer> = {}): Promise<BudgetUsage[]> {
    checkOptions(run, ["tenantId", "userId", "data"], "budgets()");
    const { tenantId, userId, data } = run;
    checkTenantId(tenantId);
    if (userId !== undefined) requireId(userId);
    return this.#task((context) => accountOf(context, { tenantId, userId, data }).usage());
  }

  /** Records a decision, and resolves to its request. The run continues when it is resumed, or a worker picks it up. */
  decide(requestId: string, decision: Decision): Promise<Decided> {
    return this.#task((context) => decide(context, requestId, decision));
  }

  /** The approvals that were given with `always` in a thread and have not been revoked, the oldest first. */
  grants(threadId: string): Promise<ApprovalGrant[]> {
    return this.#task(({ store }) => grantsOf(store, requireId(threadId)));
  }

  /** Ends a grant, so that later calls need approval again. Resolves to whether there was such a grant. */
  revokeGrant(grantId: string, options: RevokeOptions = {}): Promise<boolean> {
    return this.#task((context) => revokeGrant(context, requireId(grantId), options));
  }

  /**
   * Sends a signal to the run that waits for it, or buffers the signal until a run does. The run continues when it is
   * resumed, or a worker picks it up.
   */
  signal(name: string, payload?: unknown, options: SignalOptions = {}): Promise<SignalResult> {
    return this.#task((context) => sendSignal(context, name, payload, options));
  }

  /** Cancels a run, whichever process is executing it. */
  cancel(runId: string): Promise<Run> {
    return this.#cancel(runId);
  }

  /** Cancels a run because a newer message replaces it, as `ifBusy: "supersede"` does. The run's reminders are kept. */
  supersede(runId: string): Promise<Run> {
    return this.#cancel(runId, "superseded");
  }

  async #cancel(runId: string, stopReason?: string): Promise<Run> {
    const { mark } = this.#context.notifier;
    const run = await this.#task((context) => cancel(context, requireId(runId), stopReason));
    await this.#context.notifier.settled(runId, mark);
    return run;
  }

  /**
   * Starts the scheduled runs that are due. Then executes every run that can continue, has no worker and belongs to a
   * known agent, and resolves to those runs.
   */
  async recover(): Promise<Run[]> {
    const { mark } = this.#context.notifier;
    const recovered = await this.#task(async (context) => {
      const [runs, errors, active] = [[] as Run[], [] as unknown[], new Map<unknown, Promise<void>>()];
      const onError = (error: unknown) => void errors.push(error);
      await sweep(context, { concurrency: 10, isSingle: true, active, onRun: (run) => runs.push(run), onError }).catch(
        onError,
      );
      await untilIdle({ active });
      if (errors.length > 0 && runs.length === 0) throw errors[0];
      errors.forEach(context.onError);
      // A run in the background may have been executed more than once.
      return [...new Map(runs.map((run) => [run.id, run])).values()];
    });
    await this.#context.notifier.flush(mark).catch(this.#context.onError);
    return recovered;
  }

  /** Executes queued, decided, due and orphaned runs, until its signal aborts or the runtime closes. */
  work(given: WorkOptions = {}): Promise<void> {
    return this.#task(async (context) => {
      checkOptions(given, ["signal", "concurrency", "interval", "onRun", "threadId"], "work()");
      const { signal, concurrency = 10, interval = 500, onRun = () => {}, threadId } = given;
      if (threadId !== undefined && requireId(threadId) && context.relay)
        throw invalidOption(
          "work() does not accept a threadId when the runtime has a scheduler, because the scheduler chooses the runs.",
          threadId,
        );
      if (!(concurrency >= 1)) throw invalidOption("A worker's concurrency must be at least 1.", concurrency);
      const pause = toMillis(interval, "A worker's interval");
      const stop = new AbortController();
      const forget = onAbort(signal, () => stop.abort());
      this.#workers.add(stop);
      const options = { concurrency, onRun, threadId, active: new Map(), onError: context.onError };
      try {
        for (const agent of new Set(context.agents.values()))
          if (agent) await context.deleteHooks.add(agent).catch(context.onError);
        await (context.relay
          ? runScheduledWorker(context, context.relay, options, pause, stop.signal)
          : work(context, options, pause, stop.signal));
      } finally {
        this.#workers.delete(stop);
        forget();
      }
    });
  }

  /**
   * Creates a schedule: a worker starts a run at each tick of `cron`, or once at the time `at`. An existing schedule
   * with the same `id` is replaced.
   */
  schedule<Input>(
    agent: Typed<Input, unknown> | string,
    input: NoInfer<Input>,
    options: ScheduleOptions,
  ): Promise<Schedule> {
    return this.#task(async (context) => schedule(context, this.#find(agent), input, options));
  }

  /** A page of the schedules and reminders that still have a tick pending, ordered by id. */
  schedules(filter: ScheduleFilter = {}): Promise<Schedule[]> {
    return this.#task((context) => listSchedules(context.store, filter));
  }

  /**
   * Removes a schedule, and resolves to whether it still had a tick pending. A run that it has already started
   * continues.
   */
  async unschedule(id: string, options: OfTenant = {}): Promise<boolean> {
    const query = { id: requireId(id), tenantId: tenantIn(options, "unschedule()") ?? null };
    return this.#task(({ store }) => removeSchedules(store, query));
  }

  /** Adds an app's existing AI SDK messages to a thread. System messages are left out: an agent has its own instructions. */
  async seed(
    threadId: string,
    messages: readonly InputMessage[],
    options: Pick<StartOptions, "tenantId" | "userId" | "key"> = {},
  ): Promise<void> {
    checkOptions(options, ["tenantId", "userId", "key"], "seed()");
    return this.#task((context) => seed(context, threadId, messages, options));
  }

  /** Removes a run and all later runs from a thread's future prompts, and cancels them. Writes are not undone. */
  rewind(threadId: string, options: RewindOptions): Promise<void> {
    return this.#task((context) => rewind(context, requireId(threadId), options ?? {}));
  }

  /** Gives a thread to an operator. Its user's messages are stored, and no model answers them until `handBack()`. */
  async takeOver(threadId: string, options: OperatorOptions = {}): Promise<void> {
    checkOptions(options, ["by"], "takeOver()");
    return this.#task((context) => takeOver(context, requireId(threadId), options));
  }

  /** Adds an operator's message to a thread. The user sees it as a reply, and the agent is told who wrote it. */
  async post(threadId: string, text: string, options: PostOptions = {}): Promise<void> {
    checkOptions(options, ["by", "key"], "post()");
    return this.#task((context) => post(context, requireId(threadId), text, options));
  }

  /** Lets the agent answer a thread's next message. */
  async handBack(threadId: string, options: OperatorOptions = {}): Promise<void> {
    checkOptions(options, ["by"], "handBack()");
    return this.#task((context) => handBack(context, requireId(threadId), options));
  }

  /** Returns a thread's takeover, if an operator has taken the thread over or the agent has asked for an operator. */
  getTakeover(threadId: string): Promise<Takeover | undefined> {
    return this.#task(({ store }) => takeoverOf(store, requireId(threadId)));
  }

  /** A thread's conversation, as AI SDK model messages. */
  messages(threadId: string): Promise<Message[]> {
    return this.#task(({ store }) => readMessages(store, requireId(threadId)));
  }

  /**
   * Cancels a thread's runs and deletes the thread permanently, with its memory, cached results, forks and evals.
   * Resolves to whether there was such a thread.
   */
  deleteThread(threadId: string): Promise<boolean> {
    return this.#task((context) => deleteThread(context, requireId(threadId)));
  }

  /**
   * Removes every thread in which a user has a run, and all other data of the user. Resolves to the number of threads.
   * Without a `tenantId`, it affects only the user who has no tenant.
   */
  async deleteUser(userId: string, options: OfTenant = {}): Promise<number> {
    const subject = { userId: requireId(userId), tenantId: tenantIn(options, "deleteUser()") };
    return this.#task((context) => deleteAll(context, subject));
  }

  /** Deletes all data of a tenant, including its audit trail. Resolves to the number of threads. */
  async deleteTenant(tenantId: string): Promise<number> {
    checkTenantId(requireId(tenantId));
    return this.#task((context) => deleteAll(context, { tenantId }));
  }

  /** Deletes the threads whose runs all ended at least this long ago, and resolves to the number of threads. */
  async prune(options: { olderThan: Duration }): Promise<number> {
    checkOptions(options, ["olderThan"], "prune()");
    return this.#task((context) => prune(context, context.host.now() - toMillis(options.olderThan, "olderThan")));
  }

  /** Suspends the running runs so that any process can resume them, and closes a store that was given by its path. */
  close(): Promise<void> {
    this.#closed ??= (async () => {
      this.#context.closing = true;
      for (const worker of this.#workers) worker.abort();
      this.#context.executions.suspend();
      while (this.#context.tasks.size > 0) await Promise.allSettled(this.#context.tasks);
      await this.#context.notifier.close();
      await this.#onClose();
    })();
    return this.#closed;
  }

  async #resume(runId: string, options: RetryOptions, caller: CallOptions): Promise<Run> {
    checkOptions(options, ["retry", ...RESUME_OPTIONS], "resume()");
    const run = await summaryOf(this.#context, requireId(runId));
    if (run.status === "failed" && options.retry === false) return runOf(this.#context, runId);
    // A scheduler only picks up what is due. Another try at anything else is the caller's own.
    const isOwn = !isDue(this.#context, run) && this.#context.agents.has(run.agent);
    const job = { runId, threadId: run.threadId, seen: run, isOwn };
    return (run.isBackground ? resumeInBackground : advance)(this.#context, job, caller);
  }

  async #fork(runId: string, options: ForkOptions, caller: CallOptions): Promise<Run> {
    const source = await summaryOf(this.#context, requireId(runId));
    return fork(this.#context, source, options, { ...caller, definition: this.#find(options.agent ?? source.agent) });
  }

  #find(agent: unknown): Definition {
    const { agents } = this.#context;
    const definition = typeof agent === "string" ? agents.get(agent) : requireDefinition(agent);
    if (!definition) {
      const message = `This runtime has no agent "${agent}".${didYouMean(String(agent), agents.keys()) || " Add it to agents."}`;
      throw new StepwellError("agent_not_found", message, { value: agent });
    }
    const { name, kind } = definition;
    const isAmbiguous = name === kind && agents.has(name) && agents.get(name) !== definition;
    agents.set(name, isAmbiguous ? undefined : definition);
    return definition;
  }

  async #call<Output>(
    { deps, signal, onStart }: ResumeOptions,
    emit: ((event: RunEvent) => void) | undefined,
    execute: (caller: CallOptions) => Promise<Run>,
  ): Promise<Run<Output>> {
    const caller: CallOptions = {
      deps,
      signal,
      emit,
      onStart: onStart && guarded(onStart, this.#context.onError),
      notifications: [],
      // A replay wants all that comes of a run.
      followUps: this.#context.interceptor && { tasks: [] },
    };
    const { mark } = this.#context.notifier;
    const run = await new Promise<Run>((resolve, reject) => {
      caller.respond = resolve;
      this.#task(async (context) => withFollowUps(context, await execute(caller), caller)).then(resolve, reject);
    });
    emit?.(finishEvent(run));
    if (!caller.isHandedOver) this.#context.onEvent?.(finishEvent(run));
    await Promise.all(caller.notifications);
    if (this.#context.notifier.isListening) await this.#context.notifier.settled(run.id, mark);
    return run as Run<Output>;
  }

  /** `close()` waits for every task. */
  async #task<T>(task: (context: RuntimeContext) => Promise<T>): Promise<T> {
    if (this.#closed)
      throw new StepwellError("runtime_closed", "This runtime is closed. Create another with createRuntime().");
    const promise = task(this.#context);
    const { tasks } = this.#context;
    tasks.add(promise);
    return promise.finally(() => tasks.delete(promise));
  }
}

/** To a query, a missing id would mean every row. */
function requireId(id: string): string {
  if (typeof id === "string" && id !== "") return id;
  throw invalidOption(`An id must be a string, not ${typeof id === "string" ? "empty" : typeof id}.`, id);
}

function tenantIn(options: OfTenant, owner: string): string | undefined {
  checkOptions(options, ["tenantId"], owner);
  checkTenantId(options.tenantId);
  return options.tenantId;
}
