// Executes the calls that an agent does not wait for. Each stays at its own path in the run that made it.

import { toFailure } from "../../util/errors.ts";
import type { Caller } from "../call/call.ts";
import { PendingCall } from "../call/call.ts";
import { LockQueue } from "../call/definition.ts";
import { runCall } from "../call/run-call.ts";
import type { Scope } from "../engine/scope.ts";
import { pathsOfCall } from "../journal/events.ts";
import type { BackgroundCall } from "../thread/background.ts";
import { STATES, WITHDRAWN } from "../thread/background.ts";
import { settle } from "../thread/records.ts";
import type { Transcript } from "../thread/transcript.ts";
import type { Lock } from "../tool/tool.ts";

/** An agent may have this many calls in the background before it is refused another. */
const MAX_PENDING = 20;

type Owner = Caller & { transcript: Transcript; agent: { concurrency: number } };

/** The background calls of one agent in one execution. */
export class BackgroundCalls {
  readonly #owner: Owner;
  /** The calls share one bound on how many of their steps execute at once. */
  readonly #bounded: Scope;
  /** By id. Each resolves when the call has its outcome. */
  readonly #ends = new Map<string, Promise<void>>();
  readonly #locks = new Map<number, LockQueue>();
  /** The calls that are being checked, and so have no receipt yet. */
  #starting = 0;

  constructor(owner: Owner) {
    this.#owner = owner;
    this.#bounded = owner.frame.scope.limit(owner.agent.concurrency);
  }

  /** The calls that this run has made and not reported. */
  get own(): BackgroundCall[] {
    return [...this.#owner.transcript.background.values()].filter(({ isOwn }) => isOwn);
  }

  /** The locks of a turn. */
  locksOf(turn: number): LockQueue {
    const locks = this.#locks.get(turn) ?? new LockQueue();
    this.#locks.set(turn, locks);
    return locks;
  }

  /** Starts a new call. Resolves when it has its receipt or, if it is refused, its result. */
  async start(given: PendingCall, lock: Lock | undefined, locks: LockQueue): Promise<void> {
    const { transcript, agent, frame } = this.#owner;
    const { part, index, scope } = given;
    if (transcript.background.size + this.#starting >= MAX_PENDING)
      return given.refuse("too_many_calls", agent.prompts.tooManyPending(MAX_PENDING));
    const { toolCallId: id } = part;
    const call = this.#callFor({ part, index, turn: transcript.turnCount, messages: transcript.length - 1 });
    this.#starting++;
    await new Promise<void>((resolve) => {
      call.onAccepted = (waitsFor) => {
        const text = agent.prompts.receipt(id, STATES[waitsFor]);
        settle(scope, `receipt/${index}`, { kind: "receipt" }, { id, index, text, runId: frame.run.runId, waitsFor });
        resolve();
      };
      void this.#execute(call, () => locks.add(lock, (before) => runCall(call, locks, before))).then(resolve);
    });
    this.#starting--;
  }

  /** Goes on with the calls that an earlier execution has left unfinished, in the model's order. */
  resume(): void {
    const { execution } = this.#owner.frame.scope;
    let queued: Promise<unknown> = Promise.resolve();
    for (const pending of this.own) {
      if (pending.outcome || this.#ends.has(pending.part.toolCallId)) continue;
      const [call, locks] = [this.#callFor(pending), this.locksOf(pending.turn)];
      const lock = execution.hold(queued.then(() => call.lock()));
      queued = lock.catch(() => {});
      void this.#execute(call, async () => locks.add(await lock, (before) => runCall(call, locks, before)));
    }
  }

  /** Resolves when a call has its outcome. */
  async ended({ part, outcome }: BackgroundCall): Promise<void> {
    if (!outcome) await this.#ends.get(part.toolCallId);
  }

  /** Resolves when any of this run's unreported calls has its outcome. */
  anyEnded(): Promise<void> {
    return Promise.race(this.own.map((call) => this.ended(call)));
  }

  #callFor({ part, index, turn, messages }: Pick<BackgroundCall, "part" | "index" | "turn" | "messages">): PendingCall {
    const call = new PendingCall(this.#owner, this.#bounded.at(`turn/${turn}`).branch(), part, index);
    call.madeAt = { turn, messages };
    return call;
  }

  #execute(call: PendingCall, run: () => Promise<void>): Promise<void> {
    const { execution } = call.scope;
    const { path } = call.scope.place(call.key);
    const end = new Promise<void>((resolve) => {
      // The branch closes at once, so a write whose intent is on its way to the store is not made.
      const cancel = () => void this.#stop(call, path).then(resolve);
      if (execution.journal.state.cancelledCalls.includes(path)) return cancel();
      execution.cancellers.set(path, cancel);
      run()
        .catch((error) => call.fail(toFailure(error)))
        .then(() => call.scope.isOpen && resolve());
    }).finally(() => execution.cancellers.delete(path));
    this.#ends.set(call.part.toolCallId, end);
    return end;
  }

  /** A write that was running keeps the outcome that it comes to. */
  async #stop({ scope, part, index, madeAt }: PendingCall, path: string): Promise<void> {
    await scope.close(pathsOfCall(path));
    const outside = this.#owner.frame.scope.at(`turn/${madeAt?.turn}`);
    new PendingCall(this.#owner, outside, part, index).refuse(WITHDRAWN, "It was cancelled.");
  }
}
