// The request on which a run pauses when it reaches a budget. All of its branches share one.

import type { Scope } from "../engine/scope.ts";
import type { Request, SignalWait } from "../journal/events.ts";
import type { Shortfall } from "./account.ts";

/** Whether a request is about a budget, which no decision can raise. */
export const isBudgetRequest = ({ kind, limit }: Request | SignalWait): boolean =>
  kind === "limit" && limit?.name === "budget";

/** One execution's wait for a budget. */
export class BudgetRequest {
  readonly #root: Scope;
  #asking: Promise<void> | undefined;

  constructor(root: Scope) {
    this.#root = root;
  }

  /** Resolves when the period has ended or a person has asked for another try. A denial cancels the run by itself. */
  wait({ reason, max, used, until }: Shortfall): Promise<void> {
    const root = this.#root;
    if (this.#asking) return this.#asking;
    let count = 1;
    while (root.lookUp(`limit/budget/${count}`)) count++;
    const key = this.#open()?.path ?? `limit/budget/${count}`;
    const createdAt = root.execution.host.now();
    this.#asking = root
      .ask(key, {
        kind: "limit",
        question: `${reason} Has it been raised, so that the run can try again now?`,
        limit: { name: "budget", max, used },
        createdAt,
        timeout: until === undefined ? undefined : until - createdAt,
      })
      .then(() => {
        // A checkpoint may forget a decided request, and its key is then given out again.
        root.release(key);
        this.#asking = undefined;
      });
    return this.#asking;
  }

  /** Withdraws the request of an earlier execution, unless a branch still waits for it. */
  withdraw(): void {
    const open = this.#asking ? undefined : this.#open();
    if (open) this.#root.execution.record({ type: "withdrawn", path: open.path, requestId: open.id });
  }

  #open(): Request | SignalWait | undefined {
    return [...this.#root.execution.journal.state.requests.values()].find(isBudgetRequest);
  }
}
