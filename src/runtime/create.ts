import { checkOptions } from "../agent/checks.ts";
import type { RunEvent } from "../agent/events.ts";
import { DEFINITION, type Definition, requireDefinition } from "../agent/frame.ts";
import { type Duration, toMillis } from "../engine/duration.ts";
import { type Host, systemHost } from "../engine/host.ts";
import { messageOf, StepwellError } from "../journal/errors.ts";
import type { Request } from "../journal/events.ts";
import type { Store } from "../journal/store.ts";
import type { Model } from "../model/model.ts";
import { MemoryStore } from "../stores/memory.ts";
import { SqliteStore } from "../stores/sqlite.ts";
import type { Core, Observer, RunInfo } from "./core.ts";
import { Runtime } from "./runtime.ts";

/** What a runtime is made of. */
export interface RuntimeOptions<ModelGiven = Model> {
  /** The path of a SQLite file, `":memory:"`, or a Store. Default `".stepwell/runs.db"`. */
  store?: string | Store;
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
  /** How long a silent worker on another machine keeps its threads. Default 30 seconds. */
  lease?: Duration;
}

/** The store that a runtime and the command line use unless told otherwise. */
export const DEFAULT_STORE = ".stepwell/runs.db";

/** The names of a runtime's options. */
export const RUNTIME_OPTIONS = [
  "store",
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
  { modelNamed, rehearsal, streams = false }: Partial<Pick<Core, "modelNamed" | "rehearsal" | "streams">> = {},
): Promise<Runtime> {
  checkOptions(options, RUNTIME_OPTIONS, "a runtime");
  const { store: given = DEFAULT_STORE, model, deps, onRequest, observers = [], lease = "30s" } = options;
  const onError = options.onError ?? ((error) => process.emitWarning(messageOf(error), "StepwellWarning"));
  const ttl = toMillis(lease, "lease");
  if (ttl < 30 || ttl > 86_400_000)
    throw new StepwellError("invalid_option", "A lease lasts from 30 ms to a day.", { value: lease });
  if (deps !== undefined && typeof deps !== "function") {
    throw new StepwellError("invalid_option", "A runtime's deps is a function, such as deps: () => ({ db }).");
  }
  if (!Array.isArray(observers) || observers.some((each) => typeof each?.onRest !== "function"))
    throw new StepwellError("invalid_option", "A runtime's observers are a list, as in observers: [await otel()].");
  const agents = register(options.agents ?? []);
  const onEvent = options.onEvent && guarded(options.onEvent, onError);
  const store = await openStore(given);
  const core: Core = {
    store,
    host,
    agents,
    ttl,
    model,
    modelNamed,
    forkModels: new Map(),
    rehearsal,
    deps,
    onEvent,
    onRequest,
    observers,
    streams,
    onError,
    driving: new Map(),
    lines: new Map(),
    closing: false,
  };
  return new Runtime(core, async () => (store === given ? undefined : store.close()));
}

/** The store that a path names. */
export async function openStore(given: string | Store): Promise<Store> {
  if (typeof Object(given).append === "function") return given as Store;
  if (given === ":memory:") return new MemoryStore();
  if (typeof given === "string" && given !== "" && !/^[a-z][a-z0-9+]+:\/\//i.test(given))
    return SqliteStore.open(given);
  // The value is left out, since a URL may hold a password.
  throw new StepwellError("store_invalid", 'A store is the path of a SQLite file, ":memory:" or a Store object.');
}

function register(runnables: readonly unknown[]): Map<string, Definition> {
  const agents = new Map<string, Definition>();
  for (const definition of runnables.map(requireDefinition)) {
    for (const name of [definition.name, ...definition.aliases]) {
      if ((agents.get(name) ?? definition) !== definition) {
        throw new StepwellError("invalid_option", `Two agents are named "${name}". Give each a name of its own.`, {
          value: name,
        });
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
