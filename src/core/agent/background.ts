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

  /** Goes on with the calls that an earlier execution has left unfinished, in the model's order. It leaves out those from `untilTurn` on. */
  async resume(untilTurn = Number.POSITIVE_INFINITY): Promise<void> {
    const calls = this.own.filter(({ turn }) => turn < untilTurn).sort((a, b) => a.turn - b.turn || a.index - b.index);
    let locks = new LockQueue();
    for (const [position, call] of calls.entries()) {
      if (call.turn !== calls[position - 1]?.turn) locks = new LockQueue();
      await this.resumeCall(call, locks);
    }
  }

  /** Goes on with one such call. Resolves when it has its place among the locks of its turn. */
  async resumeCall(pending: BackgroundCall, locks: LockQueue): Promise<void> {
    if (pending.outcome || this.#ends.has(pending.part.toolCallId)) return;
    const call = this.#callFor(pending);
    const lock = call.scope.execution.hold(call.lock());
    void this.#execute(call, async () => locks.add(await lock, (before) => runCall(call, locks, before)));
    // An error is the call's result.
    await lock.catch(() => {});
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
