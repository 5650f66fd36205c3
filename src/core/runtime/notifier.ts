import { StepwellError } from "../../util/errors.ts";
import { Bell } from "../../util/signals.ts";
import type { JournalEvent } from "../journal/events.ts";
import type { OutboxMessage, OutboxQuery, Topic } from "../journal/outbox.ts";
import { announcementsOf, HEAD_START, LOCAL_AGE, MAX_AGE } from "../journal/outbox.ts";
import type { RelayParts } from "./scheduler.ts";

/** A hook, a webhook or a channel. Processes that share a store and have a subscriber of one name share its messages. */
export interface Subscriber {
  name: string;
  topics: readonly Topic[];
  /** It has failed if it throws. The signal aborts when it takes too long, or the runtime closes. */
  deliver(message: OutboxMessage, signal: AbortSignal): Promise<unknown>;
  /** Is told of each failure. After the one that `isLast`, the message is dropped. */
  onFailure(error: unknown, message: OutboxMessage, isLast: boolean): void;
  /** The caller of a run waits for the first attempts, so that a short program does not end before them. */
  isAwaited?: boolean;
  /** It concerns only this process, and its subscription ends with it. */
  isLocal?: boolean;
}

/** In milliseconds. */
const TIMES = {
  poll: 1000,
  /** How long a message that is being delivered is kept from other processes. That is renewed, so it only runs out after a crash. */
  hold: 5000,
  attempt: 300_000,
  firstRetry: 1000,
  longestRetry: 3_600_000,
  giveUp: 86_400_000,
  renewal: 600_000,
  caller: 10_000,
  close: 2000,
};
/** A subscriber gets no retries while this many of its deliveries are under way. */
const MAX_ACTIVE = 50;
/** A message that has waited for a stopped process gets about a day of attempts too. */
const MIN_ATTEMPTS = 30;
/** An operator's messages and escalations are runs under these names, which no runtime lists among its agents. */
const OPERATORS = ["operator", "takeover"];
const ALL = Number.MAX_SAFE_INTEGER;

type Tracked = { order: number; runId?: string; hasDeletions?: boolean };

/** One attempt at a message. */
export type Delivery = { message: OutboxMessage; failure: { error: unknown } | undefined };

/** Delivers the outbox's messages to a runtime's subscribers: at least once, with backoff, and outside any worker's slot. */
export class Notifier {
  readonly #parts: RelayParts;
  /** The agents whose runs it is responsible for, or all. */
  readonly #agents: () => string[] | undefined;
  readonly #subscribers = new Map<string, Subscriber>();
  /** The messages that it has taken and not yet delivered, by number. */
  readonly #active = new Map<number, { message: OutboxMessage; controller: AbortController }>();
  /** Its work in progress, each with its place in the order of all work, and with the run whose caller waits for it. */
  readonly #work = new Map<Promise<unknown>, Tracked>();
  #count = 0;
  readonly #bell = new Bell();
  #polling: Promise<void> | undefined;
  #state: "open" | "closing" | "closed" = "open";

  constructor(parts: RelayParts, agents: () => string[] | undefined) {
    this.#parts = parts;
    this.#agents = agents;
  }

  /** From now on the store keeps messages for these, whichever process stores the events. */
  async subscribe(subscribers: readonly Subscriber[]): Promise<void> {
    if (subscribers.length === 0) return;
    await this.#renew(subscribers);
    for (const subscriber of subscribers) this.#subscribers.set(subscriber.name, subscriber);
    this.#polling ??= this.#poll();
  }

  /** Whether any event could concern it. */
  get isListening(): boolean {
    return this.#subscribers.size > 0;
  }

  /** Begins to deliver what an event announces, which this process has just stored. */
  onStored(runId: string, event: JournalEvent): void {
    const topics = this.isListening ? announcementsOf(event).map(({ topic }) => topic) : [];
    for (const { name, topics: wanted, isAwaited } of this.#subscribers.values()) {
      if (!wanted.some((topic) => topics.includes(topic))) continue;
      const taken = this.#take({ subscribers: [name], runId, dueBy: ALL, limit: ALL });
      this.#track(
        taken.then((messages) => Promise.all(messages.map((message) => this.#deliver(message)))),
        { runId: isAwaited ? runId : undefined },
      );
    }
  }

  /** Marks the start of a call. The call waits only for work that begins later, since earlier work may be the hook that has made the call. */
  get mark(): number {
    return this.#count;
  }

  /** Waits, for a limited time, for the first attempts that are about a run. */
  settled(runId: string, mark: number): Promise<void> {
    return this.#waitFor((work) => work.runId === runId && work.order > mark, TIMES.caller);
  }

  /** Tries the messages that are due, and waits for a limited time for the attempts. */
  async flush(mark: number): Promise<void> {
    // Those that have just been stored count too, since their process may be gone.
    await this.#deliverDue(this.#parts.host.now() + HEAD_START);
    await this.#waitFor(({ order }) => order > mark, TIMES.caller);
  }

  /** Delivers the due messages of some subscribers of deletions now and in order. The caller then wipes the store. */
  async drain(subscribers: readonly string[], mark: number): Promise<Delivery[]> {
    const deliveries: Delivery[] = [];
    for (const message of await this.#take({ subscribers, dueBy: this.#parts.host.now(), limit: ALL }))
      deliveries.push({ message, failure: await this.#deliver(message) });
    // The poll may have been first.
    await this.#waitFor(({ order, hasDeletions }) => hasDeletions === true && order > mark, TIMES.caller);
    return deliveries;
  }

  /** Gives the deliveries that are under way a moment to end, and leaves the rest to the next process. */
  async close(): Promise<void> {
    this.#state = "closing";
    if (!this.#polling) return;
    this.#bell.ring();
    await this.#waitFor(() => true, TIMES.close);
    this.#state = "closed";
    const unfinished = this.#messages;
    for (const { controller } of this.#active.values()) controller.abort();
    const local = [...this.#subscribers.values()].filter(({ isLocal }) => isLocal);
    // If the store is away, holds and subscriptions run out by themselves.
    await Promise.allSettled([
      unfinished.length > 0 && this.#parts.store.outbox.postpone(unfinished, 0),
      local.length > 0 && this.#renew(local),
    ]);
  }

  async #poll(): Promise<void> {
    const { host, store, onError } = this.#parts;
    let [renewedAt, heldAt, hasFailed] = [host.now(), host.now(), false];
    for (; this.#state === "open"; await this.#bell.wait(TIMES.poll, { ref: false })) {
      try {
        const now = host.now();
        if (Math.abs(now - renewedAt) >= TIMES.renewal) {
          await this.#renew([...this.#subscribers.values()]);
          renewedAt = now;
        }
        if (Math.abs(now - heldAt) >= TIMES.hold / 3) {
          if (this.#active.size > 0) await store.outbox.postpone(this.#messages, now + TIMES.hold);
          heldAt = now;
        }
        await this.#deliverDue(now);
        hasFailed = false;
      } catch (error) {
        // An outage is reported once.
        if (!hasFailed && this.#state === "open") onError(error);
        hasFailed = true;
      }
    }
  }

  async #deliverDue(dueBy: number): Promise<void> {
    const active = this.#messages;
    const subscribers = [...this.#subscribers.keys()].filter(
      (name) => active.filter(({ subscriber }) => subscriber === name).length < MAX_ACTIVE,
    );
    if (subscribers.length === 0 || this.#state !== "open") return;
    const agents = this.#agents()?.concat(OPERATORS);
    const messages = await this.#take({ subscribers, dueBy, limit: MAX_ACTIVE, agents });
    const delivered = Promise.all(messages.map((message) => this.#deliver(message))).then(() => this.#wipe(messages));
    // A full batch may have more behind it.
    this.#track(messages.length < MAX_ACTIVE ? delivered : delivered.then(this.#bell.ring), {
      hasDeletions: messages.some(isDeletion),
    });
  }

  /** Leaves out the messages that this process is delivering already, as after a pause of the whole process. */
  async #take(query: Omit<OutboxQuery, "until">): Promise<OutboxMessage[]> {
    const { store, host } = this.#parts;
    const taken = await store.outbox.take({ ...query, until: host.now() + TIMES.hold });
    const fresh = taken.filter(({ n }) => !this.#active.has(n));
    for (const message of fresh) this.#active.set(message.n, { message, controller: new AbortController() });
    return fresh;
  }

  get #messages(): OutboxMessage[] {
    return [...this.#active.values()].map(({ message }) => message);
  }

  async #deliver(message: OutboxMessage): Promise<{ error: unknown } | undefined> {
    const { store, host } = this.#parts;
    const subscriber = this.#subscribers.get(message.subscriber) as Subscriber;
    if (this.#isClosed) return undefined;
    const failure = await this.#attempt(subscriber, message);
    if (this.#isClosed) return failure;
    const now = host.now();
    const isLast = now - message.createdAt >= TIMES.giveUp && message.attempts >= MIN_ATTEMPTS;
    if (failure) subscriber.onFailure(failure.error, message, isLast);
    const wait = Math.min(TIMES.firstRetry * 2 ** (message.attempts - 1), TIMES.longestRetry);
    await (failure && !isLast ? store.outbox.postpone([message], now + wait) : store.outbox.acknowledge([message]));
    return failure;
  }

  /** The message of a deletion holds the id of what was deleted. */
  async #wipe(delivered: readonly OutboxMessage[]): Promise<void> {
    if (!this.#isClosed && delivered.some(isDeletion)) await this.#parts.store.wipe();
  }

  async #attempt(subscriber: Subscriber, message: OutboxMessage): Promise<{ error: unknown } | undefined> {
    const { controller = new AbortController() } = this.#active.get(message.n) ?? {};
    const { signal } = controller;
    const late = () => new StepwellError("timeout", `${subscriber.name} did not return within 5 minutes.`);
    const timer = setTimeout(() => controller.abort(late()), TIMES.attempt).unref();
    const aborted = new Promise((_, reject) => signal.addEventListener("abort", () => reject(signal.reason)));
    try {
      await Promise.race([subscriber.deliver(message, signal), aborted]);
      return undefined;
    } catch (error) {
      return { error };
    } finally {
      clearTimeout(timer);
      this.#active.delete(message.n);
    }
  }

  get #isClosed(): boolean {
    return this.#state === "closed";
  }

  #renew(subscribers: readonly Subscriber[]): Promise<void> {
    const now = this.#parts.host.now();
    const localEnd = this.#isClosed ? now : now + LOCAL_AGE;
    return this.#parts.store.outbox.subscribe(
      subscribers.map(({ name, topics, isLocal }) => ({
        subscriber: name,
        topics,
        expiresAt: isLocal ? localEnd : now + MAX_AGE,
      })),
      now,
    );
  }

  #track(work: Promise<unknown>, about: Omit<Tracked, "order">): void {
    const tracked: Promise<unknown> = work
      .catch((error) => this.#isClosed || this.#parts.onError(error))
      .finally(() => this.#work.delete(tracked));
    this.#work.set(tracked, { ...about, order: ++this.#count });
  }

  async #waitFor(isWanted: (work: Tracked) => boolean, most: number): Promise<void> {
    const work = [...this.#work].flatMap(([promise, about]) => (isWanted(about) ? [promise] : []));
    if (work.length === 0) return;
    const bell = new Bell();
    void Promise.all(work).then(bell.ring, bell.ring);
    await bell.wait(most);
  }
}

const isDeletion = ({ type }: OutboxMessage) => type === "deleted" || type === "rewound";
