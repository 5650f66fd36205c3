import type { Definition, Interceptor } from "../call/definition.ts";
import type { Host } from "../engine/lease.ts";
import type { RunHeader } from "../journal/events.ts";
import type { RunSummary } from "../journal/indexes.ts";
import type { JournalOptions } from "../journal/journal.ts";
import { Journal, runNotFound } from "../journal/journal.ts";
import type { Store } from "../journal/store.ts";
import { findRun } from "../journal/store.ts";
import { Account, type Accounting } from "../limits/account.ts";
import type { Payer } from "../limits/budgets.ts";
import type { LanguageModel, Model } from "../model/model.ts";
import { loadRun } from "../thread/checkpoint.ts";
import type { RunEvent } from "../thread/events.ts";
import type { Run, StoredRun } from "../thread/run.ts";
import type { AnyData } from "../tool/needs.ts";
import type { RunContext } from "../tool/tool.ts";
import type { DeleteHooks } from "./delete-hooks.ts";
import type { Executions } from "./executions.ts";
import type { Notifier } from "./notifier.ts";
import type { SchedulerRelay } from "./scheduler.ts";
import { settleSchedules } from "./schedules/rows.ts";
import type { Hub } from "./watch/hub.ts";

/** The facts about a run that a runtime's `deps` function receives. */
export type RunInfo<Data = AnyData> = Omit<RunContext<unknown, Data>, "deps"> & { id: string };

/** What `otel()` returns. Its members may change in any release, so use `onEvent` and `onRequest` in your own code. */
export interface Observer {
  /** Called whenever this process has paused or ended a run. */
  onStop(run: Run, store: Store): unknown;
}

/** What the parts of one runtime share. */
export interface RuntimeContext {
  store: Store;
  host: Host;
  /** Set if a scheduler decides which worker executes which run. */
  relay: SchedulerRelay | undefined;
  /** Set if runs can be followed by others than their callers. */
  hub: Hub | undefined;
  /** By name and by alias. A default name that several have had stands for none of them. */
  agents: Map<string, Definition | undefined>;
  /** How long a lease lasts, in milliseconds. */
  ttl: number;
  model: Model | undefined;
  accounting: Accounting;
  /** Set in the runtime of an `agent.run()` inside another run. */
  nestedAccount: Account | undefined;
  /** The model that a name or a provider object stands for. */
  modelNamed: ((source: string | LanguageModel | Model) => Model) | undefined;
  /** The models that forks have been given as objects, by name. */
  forkModels: Map<string, Model>;
  /** Set in a runtime for a replay, a dry run or an eval. */
  interceptor: Interceptor | undefined;
  /**
   * With `"one-answer"`, nobody would receive a later report, so an agent waits for its background calls before it
   * answers. With `"transient"`, the store also ends with that answer, as in `agent.run()`, so reminders are refused.
   */
  mode: "normal" | "one-answer" | "transient";
  deps: ((run: RunInfo) => unknown) | undefined;
  onEvent: ((event: RunEvent) => void) | undefined;
  notifier: Notifier;
  deleteHooks: DeleteHooks;
  observers: readonly Observer[];
  onError(error: unknown): void;
  /** The runs that this process is executing now. */
  executions: Executions;
  /** By thread, the last caller in this process that wants it. */
  threadQueues: Map<string, Promise<void>>;
  admission: AdmissionQueue;
  /** Set while a run that may have crashed its workers is being tried. It resolves when the next such run may be. */
  suspect?: Promise<void>;
  /** The runs that a worker has listed as lacking their `deps`, and the time of each one's last change then. */
  reported: Map<string, number>;
  /** What `close()` waits for. */
  tasks: Set<Promise<unknown>>;
  /** Those who stream a run in the background, whoever in this process executes it. Each gets the events of the runs that report for it too. */
  streams: Set<{ runIds: Set<string>; emit(event: RunEvent): void }>;
  /** Has a run executed if it is due, as a follow-up of a caller's. */
  wake(runId: string, caller: CallOptions): void;
  closing: boolean;
}

/** What one caller gives to a run. None of it is stored. */
export interface CallOptions {
  definition?: Definition;
  deps?: unknown;
  signal?: AbortSignal;
  /** Given by a caller who streams. */
  emit?(event: RunEvent): void;
  /** Is given the run's id as soon as the run is stored. */
  onStart?(runId: string): void;
  /** Resolves the call now, though the work that it has begun continues. */
  respond?(run: Promise<Run>): void;
  /** This caller has executed its run itself. */
  hasExecuted?: boolean;
  /** Nobody follows the run, so `onStart` does not make it stream. */
  isDetached?: boolean;
  /** The run is only stored, for a worker to execute. */
  leavesToWorker?: boolean;
  /** A worker has executed the run in this caller's place. */
  isHandedOver?: boolean;
  /** Given by a caller who waits for the work that its call leaves behind. `onRun` gets each run of that work as it pauses or ends. */
  followUps?: { tasks: Promise<unknown>[]; onRun?(run: Run): void };
  /** Calls of observers that the caller waits for, once it no longer holds the thread. */
  notifications: Promise<unknown>[];
}

/** Whether someone waits for a run's words as they are written. */
export const isStreaming = ({ emit, onStart, isDetached }: CallOptions): boolean =>
  emit !== undefined || (onStart !== undefined && !isDetached);

/** The account under which a run's requests are made. */
export const accountOf = ({ nestedAccount, accounting }: RuntimeContext, run: Payer): Account =>
  nestedAccount ?? new Account(accounting, run);

/** Throws for what would stop any run of a definition. Under a model function the models are not known yet, and may have no key. */
export const preflight = (context: RuntimeContext, definition: Definition, model = context.model): unknown =>
  context.accounting.chooseModel ? undefined : definition.preflight?.(model);

/** Opens a run's journal for a process that is not its writer. */
export async function openJournal(
  { store, host }: RuntimeContext,
  runId: string,
  options?: Partial<JournalOptions>,
): Promise<Journal<StoredRun>> {
  return new Journal(await loadRun(store, runId), { store, now: () => host.now(), ...options });
}

/** A run as its journal stands now. */
export const runOf = async <Output>({ store }: RuntimeContext, runId: string): Promise<Run<Output>> =>
  (await loadRun(store, runId)).toRun();

/** The row in the run list of a run that has to be there. */
export async function summaryOf(context: RuntimeContext, runId: string): Promise<RunSummary> {
  return (await findRun(context.store, runId)) ?? Promise.reject(runNotFound(runId));
}

/** Whether a worker could make progress with a run now. */
export const isDue = ({ host }: { host: Pick<Host, "now"> }, run: RunSummary | undefined): boolean =>
  run?.dueAt !== undefined && run.dueAt <= host.now();

/** Tells the observers and the outbox's subscribers that this process has paused or ended a run. It waits only for the observers, and for the run's schedules. */
export async function notifyOfStop(
  { observers, notifier, store, host, onError }: RuntimeContext,
  state: StoredRun,
): Promise<void> {
  if (state.stop) notifier.onStored(state.id, state.stop);
  const told = observers.map(async (observer) => observer.onStop(state.toRun(), store));
  await Promise.all([...told, settleSchedules({ store, host }, state)].map((each) => each.catch(onError)));
}

/**
 * Lets one run begin in each turn of the event loop. In a burst, the running runs then continue between the new ones, and a
 * process that has no time to spare takes on no more than it finishes.
 */
export class AdmissionQueue {
  #last: Promise<void> | undefined;

  /** Returns what to wait for, if another run has just been admitted. */
  admit(): Promise<void> | undefined {
    const before = this.#last;
    const mine: Promise<void> = Promise.resolve(before).then(async () => {
      await new Promise((resolve) => setImmediate(resolve));
      if (this.#last === mine) this.#last = undefined;
    });
    this.#last = mine;
    return before;
  }

  /** Admits a run only if it need not wait. */
  tryAdmit(): boolean {
    return !this.#last && !this.admit();
  }
}

/** The `needs` of a run that this runtime starts. */
export function needsOf({ accounting: { chooseModel, budgetsFor } }: RuntimeContext): RunHeader["needs"] {
  return chooseModel || budgetsFor
    ? [...(chooseModel ? ["model" as const] : []), ...(budgetsFor ? ["budgets" as const] : [])]
    : undefined;
}

/** Whether this runtime lacks a function that a run was started under. */
export const lacksFunction = (context: RuntimeContext, { needs = [] }: Pick<RunHeader, "needs">): boolean =>
  !context.interceptor && needs.some((name) => !needsOf(context)?.includes(name));
