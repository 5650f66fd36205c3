import { checkOptions } from "../agent/checks.ts";
import type { RunEvent } from "../agent/events.ts";
import { DEFINITION, type Definition, requireDefinition } from "../agent/frame.ts";
import { type Duration, toMillis } from "../engine/duration.ts";
import { type Host, systemHost } from "../engine/host.ts";
import { invalidOption, warn } from "../journal/errors.ts";
import type { Request } from "../journal/events.ts";
import type { Store } from "../journal/store.ts";
import type { Model } from "../model/model.ts";
import { defaultStore, isPostgres, type Location, pathOf } from "../stores/location.ts";
import { MemoryStore } from "../stores/memory.ts";
import { SqliteStore } from "../stores/sqlite.ts";
import type { Core, Observer, RunInfo } from "./core.ts";
import { Courier } from "./courier.ts";
import { Runtime } from "./runtime.ts";
import type { Scheduler } from "./scheduler.ts";
import { Turnstile } from "./turnstile.ts";
import { Hub } from "./watch/hub.ts";

/** What a runtime is made of. */
export interface RuntimeOptions<ModelGiven = Model> {
  /** The path of a SQLite file, `":memory:"`, a `postgres://` URL, a pool of `pg`, or a Store. Default `STEPWELL_STORE`, or `".stepwell/runs.db"`. */
  store?: Location | Store;
  /** Decides which worker drives which run, such as `temporal()`. By default a run is driven by its caller. */
  scheduler?: Scheduler;
  /** The agents and workflows whose runs it can resume. Running one adds it. */
  agents?: readonly { readonly [DEFINITION]: Definition }[];
  /** Supplies `deps` whenever a run is driven by a caller who gives none. */
  deps?(run: RunInfo): unknown;
  /** Replaces the model of every agent, as a test or the command line's `--model` does. */
  model?: ModelGiven;
  /** Called when a run that this process drives opens a request: the place to notify someone. */
  onRequest?(request: Request): unknown;
  /** Hears the events of every run that this process drives. */
  onEvent?(event: RunEvent): void;
  /** Hears what has no caller to be thrown to: errors of these hooks and of `work()`. By default a process warning. */
  onError?(error: unknown): void;
  /** Told of each run that this process pauses or ends, such as `await otel()`. */
  observers?: readonly Observer[];
  /** How long a silent worker on another machine keeps its threads. Default 30 seconds, and 8 on PostgreSQL. */
  lease?: Duration;
}

/** The names of a runtime's options. */
export const RUNTIME_OPTIONS = [
  "store",
  "scheduler",
  "agents",
  "deps",
  "model",
  "onRequest",
  "onEvent",
  "onError",
  "observers",
  "lease",
];

/** Wires a runtime. Tests pass a host of their own. */
export async function openRuntime(
  options: RuntimeOptions,
  host: Host = systemHost(),
  { modelNamed, rehearsal, hub }: Partial<Pick<Core, "modelNamed" | "rehearsal" | "hub">> = {},
): Promise<Runtime> {
  checkOptions(options, RUNTIME_OPTIONS, "a runtime");
  const { store: given = defaultStore(), model, deps, onRequest, observers = [], lease, scheduler } = options;
  const onError = options.onError ?? warn;
  const ttl = lease === undefined ? undefined : toMillis(lease, "lease");
  if (ttl !== undefined && (ttl < 30 || ttl > 86_400_000))
    throw invalidOption("A lease lasts from 30 ms to a day.", lease);
  if (deps !== undefined && typeof deps !== "function") {
    throw invalidOption("A runtime's deps is a function, such as deps: () => ({ db }).");
  }
  if (!Array.isArray(observers) || observers.some((each) => typeof each?.onRest !== "function"))
    throw invalidOption("A runtime's observers are a list, as in observers: [await otel()].");
  const agents = register(options.agents ?? []);
  const onEvent = options.onEvent && guarded(options.onEvent, onError);
  const store = await openStore(given);
  const closeStore = async () => (store === given ? undefined : store.close());
  const courier =
    scheduler === undefined
      ? undefined
      : await Courier.open(scheduler, store, onError).catch((error) => closeStore().then(() => Promise.reject(error)));
  const core: Core = {
    store,
    host,
    courier,
    hub: hub ?? (store.feed && new Hub(store.feed)),
    agents,
    // Between machines, a lease that runs out is the only sign of a death.
    ttl: ttl ?? (store.feed ? 8000 : 30_000),
    model,
    modelNamed,
    forkModels: new Map(),
    rehearsal,
    deps,
    onEvent,
    onRequest,
    observers,
    onError,
    driving: new Map(),
    lines: new Map(),
    turnstile: new Turnstile(),
    closing: false,
  };
  return new Runtime(core, async () => {
    await courier?.close();
    await closeStore();
  });
}

/** The store that a location names. */
export async function openStore(given: Location | Store): Promise<Store> {
  if (typeof Object(given).append === "function") return given as Store;
  if (isPostgres(given)) return (await import("../stores/postgres/store.ts")).PostgresStore.open(given as Location);
  return given === ":memory:" ? new MemoryStore() : SqliteStore.open(pathOf(given));
}

function register(runnables: readonly unknown[]): Map<string, Definition> {
  const agents = new Map<string, Definition>();
  for (const definition of runnables.map(requireDefinition)) {
    for (const name of [definition.name, ...definition.aliases]) {
      if ((agents.get(name) ?? definition) !== definition) {
        throw invalidOption(`Two agents are named "${name}". Give each a name of its own.`, name);
      }
      agents.set(name, definition);
    }
  }
  return agents;
}

/** A listener that throws must not take a run down with it. */
function guarded(listener: (event: RunEvent) => unknown, onError: (error: unknown) => void): (event: RunEvent) => void {
  return (event) => {
    try {
      const result = listener(event);
      if (result instanceof Promise) result.catch(onError);
    } catch (error) {
      onError(error);
    }
  };
}
