import { hash } from "../../util/hash.ts";
import type { Middleware } from "../call/middleware.ts";
import type { DataSubject, DroppedRuns } from "../journal/indexes.ts";
import type { OutboxMessage } from "../journal/outbox.ts";
import type { Notifier, Subscriber } from "./notifier.ts";
import type { RelayParts } from "./scheduler.ts";

const KEPT_IN = Symbol.for("stepwell.keptIn");
const ON_REWIND = Symbol.for("stepwell.onRewind");

type OnRewind = (dropped: DroppedRuns) => unknown;
type Hook = NonNullable<Middleware["onDelete"]> & { [KEPT_IN]?: unknown; [ON_REWIND]?: OnRewind };

/** Marks the `onDelete` of memory or of a cache with the place of its tables. A store at that place deletes from them itself, also for a rewind. */
export const keptIn = (place: unknown, hook: Hook, onRewind?: OnRewind): Hook =>
  Object.assign(hook, { [KEPT_IN]: place, [ON_REWIND]: onRewind });

/** An agent or a workflow, as far as its middleware goes. */
export interface HookOwner {
  name: string;
  middleware?: readonly Middleware[];
}

/** The `onDelete` hooks that a runtime has met. Each subscribes to the outbox, so it is notified of the deletions of every process. */
export class DeleteHooks {
  readonly #parts: RelayParts;
  readonly #notifier: Notifier;
  /** By subscriber. Its middleware is kept by its place in an agent, so an agent that is made anew for each run replaces the last. */
  readonly #known = new Map<string, { middleware: Map<string, Middleware>; subscribed: Promise<void> }>();
  readonly #lastCalls = new WeakMap<Middleware, { id: string; done: Promise<void> }>();
  #processId: string | undefined;

  constructor(parts: RelayParts, notifier: Notifier) {
    this.#parts = parts;
    this.#notifier = notifier;
  }

  /** Subscribes an agent's hooks, and resolves to the names of their subscribers. */
  async add({ name: agent, middleware = [] }: HookOwner): Promise<string[]> {
    const names = new Set<string>();
    for (const [index, each] of middleware.entries()) {
      const name = this.#subscriberOf(agent, each);
      if (name === undefined) continue;
      const known = this.#known.get(name) ?? this.#subscribe(name, each);
      known.middleware.set(`${index} ${agent}`, each);
      names.add(name);
      await known.subscribed;
    }
    return [...names];
  }

  /** Comes before an agent runs, so that it reads nothing that has been deleted, and a late deletion takes nothing new. */
  async catchUp(owner: HookOwner): Promise<void> {
    const names = await this.add(owner);
    // The message of a deletion holds the id of what was deleted.
    if (names.length > 0 && (await this.#notifier.drain(names, 0)).length > 0) await this.#parts.store.wipe();
  }

  /** Does a deletion, and then runs the hooks. Throws if one fails for this deletion, which is then tried again. */
  async runAfter<T>(deletion: () => Promise<T>): Promise<T> {
    const [began, { mark }] = [this.#parts.host.now(), this.#notifier];
    const result = await deletion();
    const deliveries = this.#known.size > 0 ? await this.#notifier.drain([...this.#known.keys()], mark) : [];
    const own = deliveries.find(
      ({ message, failure }) => failure && message.createdAt >= began && message.attempts === 1,
    );
    if (own?.failure) throw own.failure.error;
    return result;
  }

  /** A middleware that several agents share gets a message through each, and is called for the first. */
  async #call(middleware: Middleware, { type, key, createdAt }: OutboxMessage): Promise<void> {
    if (type === "rewound") return void (await (middleware.onDelete as Hook)[ON_REWIND]?.(JSON.parse(key)));
    const id = hash(`${createdAt} ${key}`);
    const last = this.#lastCalls.get(middleware);
    if (last?.id === id) return last.done;
    const done = (async () => void (await middleware.onDelete?.(JSON.parse(key) as DataSubject)))();
    this.#lastCalls.set(middleware, { id, done });
    await done.catch((error) => {
      this.#lastCalls.delete(middleware);
      throw error;
    });
  }

  #subscriberOf(agent: string, { name, onDelete }: Middleware): string | undefined {
    const place = (onDelete as Hook | undefined)?.[KEPT_IN];
    if (!onDelete || (place !== undefined && place === this.#parts.store.place)) return undefined;
    if (place !== ":memory:")
      return `onDelete ${hash(JSON.stringify(place === undefined ? [agent, name] : String(place)), 16)}`;
    this.#processId ??= hash(crypto.randomUUID(), 16);
    return `onDelete ${this.#processId}`;
  }

  #subscribe(name: string, { onDelete }: Middleware) {
    const middleware = new Map<string, Middleware>();
    const subscriber: Subscriber = {
      name,
      topics: (onDelete as Hook)[KEPT_IN] === undefined ? ["deleted"] : ["deleted", "rewound"],
      isLocal: (onDelete as Hook)[KEPT_IN] === ":memory:",
      deliver: async (message) => {
        for (const each of new Set(middleware.values())) await this.#call(each, message);
      },
      onFailure: (error, { attempts }, isLast) => (attempts === 1 || isLast) && this.#parts.onError(error),
    };
    const subscribed = this.#notifier.subscribe([subscriber]);
    subscribed.catch(() => this.#known.delete(name));
    const known = { middleware, subscribed };
    this.#known.set(name, known);
    return known;
  }
}
