import type { Location } from "../adapters/stores/location.ts";
import { defaultStore } from "../adapters/stores/location.ts";
import { openStore } from "../adapters/stores/open.ts";
import type { Definition } from "../core/call/definition.ts";
import { requireDefinition } from "../core/call/definition.ts";
import type { Host } from "../core/engine/lease.ts";
import { systemHost } from "../core/engine/lease.ts";
import type { Request } from "../core/journal/events.ts";
import type { Store } from "../core/journal/store.ts";
import type { Throttles } from "../core/journal/throttles.ts";
import type { BudgetsFunction, ModelFunction } from "../core/limits/account.ts";
import { withoutAccount } from "../core/limits/current-account.ts";
import type { Model } from "../core/model/model.ts";
import { wake } from "../core/runtime/advance.ts";
import type { Observer, RunInfo, RuntimeContext } from "../core/runtime/context.ts";
import { AdmissionQueue } from "../core/runtime/context.ts";
import { DeleteHooks } from "../core/runtime/delete-hooks.ts";
import { Executions } from "../core/runtime/executions.ts";
import { Notifier, type Subscriber } from "../core/runtime/notifier.ts";
import { requestSubscriber } from "../core/runtime/on-request.ts";
import { Runtime } from "../core/runtime/runtime.ts";
import type { Scheduler } from "../core/runtime/scheduler.ts";
import { SchedulerRelay } from "../core/runtime/scheduler.ts";
import { Hub } from "../core/runtime/watch/hub.ts";
import type { RunEvent } from "../core/thread/events.ts";
import type { AnyData } from "../core/tool/needs.ts";
import { type Awaitable, DEFINITION } from "../core/tool/tool.ts";
import type { Duration } from "../util/duration.ts";
import { toMillis } from "../util/duration.ts";
import { codeOf, guarded, invalidOption, warn } from "../util/errors.ts";
import { checkOptions } from "../util/options.ts";

/** The options of `createRuntime()`. */
export interface RuntimeOptions<ModelGiven = Model, Deps = unknown, Data = AnyData> {
  /** The path of a SQLite file, `":memory:"`, a `postgres://` URL, a pool of `pg`, or a Store. Default `STEPWELL_STORE`, or `".stepwell/runs.db"`. */
  store?: Location | Store;
  /** Decides which worker executes which run, such as `temporal()`. By default a run is executed by its caller. */
  scheduler?: Scheduler;
  /**
   * The agents and workflows whose runs this runtime can resume. An agent or a workflow is also added when you run it.
   */
  agents?: readonly { readonly [DEFINITION]: Definition }[];
  /** Supplies `deps` whenever a run is executed by a caller who passes no `deps`. */
  deps?(run: RunInfo<Data>): Awaitable<Deps>;
  /**
   * Replaces the model of every agent, as a test or the command line's `--model` does. A function is called for every
   * request, and can return a tenant's own model and key.
   */
  model?: ModelGiven | ModelFunction<ModelGiven, Data>;
  /**
   * Returns the daily or monthly budgets that a run's requests count against. All processes on the store share them.
   */
  budgets?: BudgetsFunction<Data>;
  /**
   * Called at least once for each new request. Use it to notify someone. If it throws, it is retried for up to a day.
   */
  onRequest?(request: Request): unknown;
  /** Called with the events of every run that this process executes. */
  onEvent?(event: RunEvent): void;
  /**
   * Called with errors that cannot be thrown to a caller, such as errors from these hooks and from `work()`. By default
   * they are emitted as process warnings.
   */
  onError?(error: unknown): void;
  /** Observers such as `await otel()`, which are notified of each run that this process pauses or ends. */
  observers?: readonly Observer[];
  /**
   * How long a worker on another machine may be unresponsive before its threads are taken over. Default 30 seconds, or
   * 8 seconds on PostgreSQL.
   */
  lease?: Duration;
}

/** The names of a runtime's options. */
export const RUNTIME_OPTIONS = [
  "store",
  "scheduler",
  "agents",
  "deps",
  "model",
  "budgets",
  "onRequest",
  "onEvent",
  "onError",
  "observers",
  "lease",
];

/** What only the package's own code gives to a runtime. */
type RuntimeInternals = Partial<
  Pick<RuntimeContext, "modelNamed" | "interceptor" | "hub" | "mode" | "nestedAccount">
> & {
  /** In place of the store's. */
  throttles?: Throttles;
  subscribers?: Subscriber[];
};

/** Wires a runtime. Tests pass a host of their own. */
export async function openRuntime(
  options: RuntimeOptions,
  host: Host = systemHost(),
  { modelNamed, interceptor, hub, mode = "normal", subscribers = [], nestedAccount, throttles }: RuntimeInternals = {},
): Promise<Runtime> {
  checkOptions(options, RUNTIME_OPTIONS, "a runtime");
  const { store: given = defaultStore(), model, budgets, deps, onRequest, observers = [], lease, scheduler } = options;
  const onError = options.onError ?? warn;
  const ttl = lease === undefined ? undefined : toMillis(lease, "lease");
  if (ttl !== undefined && (ttl < 30 || ttl > 86_400_000))
    throw invalidOption("A runtime's lease must be from 30 ms to a day.", lease);
  if (deps !== undefined && typeof deps !== "function") {
    throw invalidOption("A runtime's deps must be a function, such as deps: () => ({ db }).");
  }
  if (budgets !== undefined && typeof budgets !== "function")
    throw invalidOption(
      'A runtime\'s budgets must be a function, such as ({ tenantId }) => [{ key: tenantId, usd: 500, per: "month" }].',
    );
  if (onRequest !== undefined && typeof onRequest !== "function")
    throw invalidOption("A runtime's onRequest must be a function.");
  if (!Array.isArray(observers) || observers.some((each) => typeof each?.onStop !== "function"))
    throw invalidOption("A runtime's observers must be a list, as in observers: [await otel()].");
  const agents = register(options.agents ?? []);
  const onEvent = options.onEvent && guarded(withoutAccount(options.onEvent), onError);
  const store = await openStore(given);
  const closeStore = async () => (store === given ? undefined : store.close());
  const fail = (error: unknown) => closeStore().then(() => Promise.reject(error));
  // A program learns at its start if it cannot migrate. A command that only reads passes a store that it has opened.
  if (store !== given) await store.migrate().catch(fail);
  const parts = { store, host, onError };
  const relay = scheduler === undefined ? undefined : await SchedulerRelay.open(scheduler, parts).catch(fail);
  // Applications that share a store each deliver what is about their own agents.
  const notifier = new Notifier(parts, () => (options.agents?.length ? [...agents.keys()] : undefined));
  await notifier
    .subscribe([...subscribers, ...(onRequest ? [requestSubscriber(withoutAccount(onRequest), parts)] : [])])
    // A store that has moved can still be read.
    .catch(async (error) => codeOf(error) === "store_moved" || Promise.resolve(relay?.close()).then(() => fail(error)));
  // Between machines, a lease that runs out is the only sign of a death.
  const leaseTime = ttl ?? (store.feed ? 8000 : 30_000);
  const tasks = new Set<Promise<unknown>>();
  const context: RuntimeContext = {
    store,
    host,
    relay,
    hub: hub ?? (store.feed && new Hub(store.feed)),
    agents,
    ttl: leaseTime,
    model: typeof model === "function" ? undefined : model,
    accounting: nestedAccount?.accounting ?? {
      chooseModel: typeof model === "function" ? model : undefined,
      budgetsFor: budgets,
      budgets: store.budgets,
      throttles: throttles ?? store.throttles,
      host,
      ttl: leaseTime,
      onError,
      tasks,
      throttled: new Map(),
    },
    nestedAccount,
    modelNamed,
    forkModels: new Map(),
    interceptor,
    mode,
    deps,
    onEvent,
    notifier,
    deleteHooks: new DeleteHooks(parts, notifier),
    observers,
    onError,
    executions: new Executions(store),
    threadQueues: new Map(),
    admission: new AdmissionQueue(),
    reported: new Map(),
    tasks,
    streams: new Set(),
    wake: (runId, caller) => wake(context, runId, caller),
    closing: false,
  };
  return new Runtime(context, async () => {
    await relay?.close();
    await closeStore();
  });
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
