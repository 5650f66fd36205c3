import { checkOptions, pageSize } from "../agent/checks.ts";
import type { RunEvent } from "../agent/events.ts";
import { type Definition, requireDefinition, type Typed } from "../agent/frame.ts";
import type { InputMessage } from "../context/import.ts";
import { type Duration, toMillis } from "../engine/duration.ts";
import { invalidOption, StepwellError } from "../journal/errors.ts";
import type { Request, RunStatus } from "../journal/events.ts";
import type { RunQuery } from "../journal/store.ts";
import type { Message } from "../model/messages.ts";
import { didYouMean } from "../tool/suggest.ts";
import { advance } from "./advance.ts";
import { cancel } from "./cancel.ts";
import { type Core, isDue, runOf, summaryOf, type Visit } from "./core.ts";
import { type Decision, decide } from "./decide.ts";
import { type ForkOptions, fork } from "./fork.ts";
import { messagesOf } from "./history.ts";
import { type LiveRun, live } from "./live.ts";
import { sweep, work } from "./recover.ts";
import { deleteThread, deleteUser, prune } from "./retention.ts";
import { finishOf, type ListedRun, type Run, toListed } from "./run.ts";
import { workShift } from "./shift.ts";
import { onAbort } from "./signals.ts";
import { KEEP_FAILED, STORED, type StartOptions, seed, start } from "./start.ts";

/** What a caller gives each time that it drives a run. */
export interface ResumeOptions<Deps = unknown> {
  /** Live objects and secrets, in place of the runtime's. They are never stored. */
  deps?: Deps;
  /** Aborting it cancels the run. */
  signal?: AbortSignal;
}

/** How to start a run. */
export interface RunOptions<Deps = unknown> extends StartOptions, ResumeOptions<Deps> {}

/** How a worker takes up runs. */
export interface WorkOptions {
  /** Aborting it stops the worker, once the runs in hand have come to rest. */
  signal?: AbortSignal;
  /** How many threads it works on at once. Default 10. */
  concurrency?: number;
  /** How often it looks for work. Default 500 ms. */
  interval?: Duration;
  /** Hears of each run that it has brought to rest. */
  onRun?(run: Run): void;
}

/** Which runs to list. Every given condition must hold. */
export interface RunFilter extends Pick<RunQuery, "threadId" | "agent" | "userId" | "search" | "after" | "limit"> {
  status?: RunStatus | readonly RunStatus[];
}

const DEFAULT_PAGE = 100;

/** Runs agents and workflows on one store. Make one with `createRuntime()`. */
export class Runtime {
  readonly #core: Core;
  readonly #onClose: () => Promise<void>;
  readonly #tasks = new Set<Promise<unknown>>();
  readonly #workers = new Set<AbortController>();
  #closed: Promise<void> | undefined;

  constructor(core: Core, onClose: () => Promise<void>) {
    this.#core = core;
    this.#onClose = onClose;
  }

  /** Starts a run. Resolves to it when it ends or pauses, whatever its outcome. */
  run<Input, Output, Deps>(
    agent: Typed<Input, Output, Deps> | string,
    input: NoInfer<Input>,
    options: RunOptions<NoInfer<Deps>> = {},
  ): Promise<Run<Output>> {
    return this.#visit(options, undefined, (visit) => start(this.#core, this.#find(agent), input, options, visit));
  }

  /** Starts a run whose events can be watched. */
  stream<Input, Output, Deps>(
    agent: Typed<Input, Output, Deps> | string,
    input: NoInfer<Input>,
    options: RunOptions<NoInfer<Deps>> = {},
  ): LiveRun<Output> {
    return live((emit) =>
      this.#visit(options, emit, (visit) => start(this.#core, this.#find(agent), input, options, visit)),
    );
  }

  /** Drives a paused, crashed or failed run from its last step. Resolves like `run()`. */
  resume<Output = unknown>(runId: string, options: ResumeOptions = {}): Promise<Run<Output>> {
    return this.#visit(options, undefined, (visit) => this.#resume(runId, options, visit));
  }

  /** `resume()`, with events. */
  resumeStream<Output = unknown>(runId: string, options: ResumeOptions = {}): LiveRun<Output> {
    return live((emit) => this.#visit(options, emit, (visit) => this.#resume(runId, options, visit)));
  }

  /** Takes a run on from one of its turns, in a new thread and with something changed. It makes no write unless told to. */
  fork<Output = unknown>(runId: string, options: ForkOptions = {}): Promise<Run<Output>> {
    return this.#visit(options, undefined, (visit) => this.#fork(runId, options, visit));
  }

  /** `fork()`, with events. */
  forkStream<Output = unknown>(runId: string, options: ForkOptions = {}): LiveRun<Output> {
    return live((emit) => this.#visit(options, emit, (visit) => this.#fork(runId, options, visit)));
  }

  /** A run as it stands. Throws if the store has none with that id. */
  get<Output = unknown>(runId: string): Promise<Run<Output>> {
    return this.#task((core) => runOf(core, requireId(runId)));
  }

  /** A page of runs, the newest first. `after` is the id of the last one of the page before. */
  async runs(query: RunFilter = {}): Promise<ListedRun[]> {
    checkOptions(query, ["threadId", "agent", "userId", "status", "search", "after", "limit"], "runs()");
    const [status, limit] = [query.status && [query.status].flat(), pageSize(query.limit ?? DEFAULT_PAGE)];
    return (await this.#task(({ store }) => store.runs({ ...query, status, limit, newestFirst: true }))).map(toListed);
  }

  /** A page of the open requests of all runs, the oldest first. `after` is the id of the last one of the page before. */
  async inbox(page: { limit?: number; after?: string } = {}): Promise<Request[]> {
    checkOptions(page, ["limit", "after"], "inbox()");
    const { limit = DEFAULT_PAGE, after } = page;
    return this.#task(({ store }) => store.requests({ open: true, limit: pageSize(limit), after }));
  }

  /** Records a decision, and resolves to its request. The run goes on when it is resumed, or a worker takes it up. */
  decide(requestId: string, decision: Decision): Promise<Request> {
    return this.#task((core) => decide(core, requestId, decision));
  }

  /** Ends a run, whichever process is driving it. */
  cancel(runId: string): Promise<Run> {
    return this.#task((core) => cancel(core, requireId(runId)));
  }

  /** Drives every run of a known agent that could go on and has no worker, and resolves to those runs. */
  recover(): Promise<Run[]> {
    return this.#task(async (core) => {
      const [runs, errors, active] = [[] as Run[], [] as unknown[], new Map<string, Promise<void>>()];
      const onError = (error: unknown) => void errors.push(error);
      await sweep(core, { concurrency: 10, active, onRun: (run) => runs.push(run), onError }).catch(onError);
      await Promise.all(active.values());
      if (errors.length > 0 && runs.length === 0) throw errors[0];
      errors.forEach(core.onError);
      return runs;
    });
  }

  /** Takes up queued, decided, woken and orphaned runs, until its signal aborts or the runtime closes. */
  work(given: WorkOptions = {}): Promise<void> {
    return this.#task(async (core) => {
      checkOptions(given, ["signal", "concurrency", "interval", "onRun"], "work()");
      const { signal, concurrency = 10, interval = 500, onRun = () => {} } = given;
      if (!(concurrency >= 1)) throw invalidOption("A worker's concurrency is at least 1.", concurrency);
      const pause = toMillis(interval, "A worker's interval");
      const stop = new AbortController();
      const forget = onAbort(signal, () => stop.abort());
      this.#workers.add(stop);
      const options = { concurrency, onRun, active: new Map(), onError: core.onError };
      try {
        await (core.courier
          ? workShift(core, core.courier, options, stop.signal)
          : work(core, options, pause, stop.signal));
      } finally {
        this.#workers.delete(stop);
        forget();
      }
    });
  }

  /** Adds an app's existing AI SDK messages to a thread. System messages are left out: an agent has its own instructions. */
  async seed(threadId: string, messages: readonly InputMessage[], options: { userId?: string } = {}): Promise<void> {
    checkOptions(options, ["userId"], "seed()");
    return this.#task((core) => seed(core, threadId, messages, options.userId));
  }

  /** A thread's conversation, as AI SDK model messages. */
  messages(threadId: string): Promise<Message[]> {
    return this.#task(({ store }) => messagesOf(store, requireId(threadId)));
  }

  /** Cancels what a thread is doing and removes it for good. Resolves to whether there was such a thread. */
  deleteThread(threadId: string): Promise<boolean> {
    return this.#task((core) => deleteThread(core, requireId(threadId)));
  }

  /** Removes every thread in which a user has a run, and resolves to their number. */
  deleteUser(userId: string): Promise<number> {
    return this.#task((core) => deleteUser(core, requireId(userId)));
  }

  /** Removes the threads whose runs have all been over for this long, and resolves to their number. */
  async prune(options: { olderThan: Duration }): Promise<number> {
    checkOptions(options, ["olderThan"], "prune()");
    return this.#task((core) => prune(core, core.host.now() - toMillis(options.olderThan, "olderThan")));
  }

  /** Puts running runs down, to be resumed by any process, and closes a store that was given by its path. */
  close(): Promise<void> {
    this.#closed ??= (async () => {
      this.#core.closing = true;
      for (const worker of this.#workers) worker.abort();
      for (const execution of this.#core.driving.values()) execution.suspend();
      await Promise.allSettled(this.#tasks);
      await this.#onClose();
    })();
    return this.#closed;
  }

  async #resume(runId: string, options: ResumeOptions, visit: Visit): Promise<Run> {
    checkOptions(options, ["deps", "signal"], "resume()");
    const run = await summaryOf(this.#core, requireId(runId));
    if (run.status === "failed" && KEEP_FAILED in options) return runOf(this.#core, runId);
    // A scheduler only takes up what is due. Another try at anything else is the caller's own.
    const isOwn = !isDue(this.#core, run) && this.#core.agents.has(run.agent);
    return advance(this.#core, { runId, threadId: run.threadId, seen: run, isOwn }, visit);
  }

  async #fork(runId: string, options: ForkOptions, visit: Visit): Promise<Run> {
    const source = await summaryOf(this.#core, requireId(runId));
    return fork(this.#core, source, options, { ...visit, definition: this.#find(options.agent ?? source.agent) });
  }

  #find(agent: unknown): Definition {
    const { agents } = this.#core;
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

  async #visit<Output>(
    { deps, signal, [STORED]: onStored }: ResumeOptions & { [STORED]?: Visit["onStored"] },
    emit: ((event: RunEvent) => void) | undefined,
    drive: (visit: Visit) => Promise<Run>,
  ): Promise<Run<Output>> {
    const visit: Visit = { deps, signal, emit, onStored, notifications: [] };
    const run = await this.#task(() => drive(visit));
    emit?.(finishOf(run));
    if (!visit.isHandedOver) this.#core.onEvent?.(finishOf(run));
    await Promise.all(visit.notifications);
    return run as Run<Output>;
  }

  /** `close()` waits for every task. */
  async #task<T>(task: (core: Core) => Promise<T>): Promise<T> {
    if (this.#closed)
      throw new StepwellError("runtime_closed", "This runtime is closed. Create another with createRuntime().");
    const promise = task(this.#core);
    this.#tasks.add(promise);
    return promise.finally(() => this.#tasks.delete(promise));
  }
}

/** To a query, a missing id would mean every row. */
function requireId(id: string): string {
  if (typeof id === "string" && id !== "") return id;
  throw invalidOption(`An id is text, not ${typeof id === "string" ? "empty" : typeof id}.`, id);
}
