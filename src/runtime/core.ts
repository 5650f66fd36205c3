import type { RunEvent } from "../agent/events.ts";
import type { Definition } from "../agent/frame.ts";
import type { Rehearsal } from "../agent/rehearsal.ts";
import type { Execution } from "../engine/execution.ts";
import type { Host } from "../engine/host.ts";
import type { Request } from "../journal/events.ts";
import { Journal, runNotFound } from "../journal/journal.ts";
import { findRun } from "../journal/look-up.ts";
import type { RunState } from "../journal/state.ts";
import type { RunSummary, Store } from "../journal/store.ts";
import type { LanguageModel, Model } from "../model/model.ts";
import type { RunContext } from "../tool/tool.ts";
import type { Courier } from "./courier.ts";
import { type Run, toRun } from "./run.ts";
import type { Turnstile } from "./turnstile.ts";
import type { Hub } from "./watch/hub.ts";

/** What a runtime's `deps` function is told of a run. */
export type RunInfo = Omit<RunContext, "deps"> & { id: string };

/** What `otel()` gives. Its members may change in any release; your own code has `onEvent` and `onRequest`. */
export interface Observer {
  /** Called whenever this process has paused or ended a run. */
  onRest(run: Run, store: Store): unknown;
}

/** What the parts of one runtime share. */
export interface Core {
  store: Store;
  host: Host;
  /** Set if a scheduler decides which worker drives which run. */
  courier: Courier | undefined;
  /** Set if runs can be followed by others than their callers. */
  hub: Hub | undefined;
  /** By name and by alias. A default name that several have had stands for none of them. */
  agents: Map<string, Definition | undefined>;
  /** How long a lease lasts, in milliseconds. */
  ttl: number;
  model: Model | undefined;
  /** The model that a name or a provider object stands for. */
  modelNamed: ((source: string | LanguageModel | Model) => Model) | undefined;
  /** The models that forks have been given as objects, by name. */
  forkModels: Map<string, Model>;
  /** Set in a runtime whose runs are only tried out. */
  rehearsal: Rehearsal | undefined;
  deps: ((run: RunInfo) => unknown) | undefined;
  onEvent: ((event: RunEvent) => void) | undefined;
  onRequest: ((request: Request) => unknown) | undefined;
  observers: readonly Observer[];
  onError(error: unknown): void;
  /** The runs that this process is driving now. */
  driving: Map<string, Execution>;
  /** By thread, the last caller in this process that wants it. */
  lines: Map<string, Promise<void>>;
  turnstile: Turnstile;
  closing: boolean;
}

/** What one caller brings to a run, and takes away again when it returns. */
export interface Visit {
  definition?: Definition;
  deps?: unknown;
  signal?: AbortSignal;
  /** Given by one who streams. */
  emit?(event: RunEvent): void;
  /** Hears the run's id as soon as the run is stored. Given by a front end that follows the run through the hub. */
  onStored?(runId: string): void;
  /** A worker has driven the run in this caller's place. */
  isHandedOver?: boolean;
  /** Calls of `onRequest` and of observers that the caller waits for, once it no longer holds the thread. */
  notifications: Promise<unknown>[];
}

/** Whether someone waits for a run's words as they are written. */
export const isStreaming = ({ emit, onStored }: Visit): boolean => emit !== undefined || onStored !== undefined;

/** Opens a run's journal as one who is not its writer. */
export const openJournal = ({ store, host }: Core, runId: string): Promise<Journal> =>
  Journal.open(runId, { store, now: () => host.now() });

/** A run as its journal stands now. */
export const runOf = async <Output>(core: Core, runId: string): Promise<Run<Output>> =>
  toRun((await openJournal(core, runId)).state);

/** The row in the run list of a run that has to be there. */
export async function summaryOf(core: Core, runId: string): Promise<RunSummary> {
  return (await findRun(core.store, runId)) ?? Promise.reject(runNotFound(runId));
}

/** Whether a worker could make progress with a run now. */
export const isDue = ({ host }: Core, run: RunSummary | undefined): boolean =>
  run?.dueAt !== undefined && run.dueAt <= host.now();

/** Makes a run that this process is driving look at its journal now, and not at its next poll. */
export function poke(core: Core, runId: string): void {
  const execution = core.driving.get(runId);
  void execution?.write(() => execution.journal.refresh());
}

/** Tells the observers that a run has come to rest. One that fails does not take the run with it. */
export async function tellObservers({ observers, store, onError }: Core, state: RunState): Promise<void> {
  await Promise.all(
    observers.map(async (observer) => observer.onRest(toRun(state), store)).map((told) => told.catch(onError)),
  );
}
