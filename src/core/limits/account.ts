// What a run's model requests are made under, beyond its own limits: its tenant's model and key, budgets and throttles.

import { messageOf, StepwellError } from "../../util/errors.ts";
import { type Host, isHeld } from "../engine/lease.ts";
import type { Postponement } from "../engine/step.ts";
import { type Balance, type BudgetPeriod, type Budgets, type Reservation, sumOf } from "../journal/budgets.ts";
import type { Throttles } from "../journal/throttles.ts";
import type { Model } from "../model/model.ts";
import type { AnyData } from "../tool/needs.ts";
import type { Awaitable } from "../tool/tool.ts";
import { type Budget, type BudgetUsage, type CheckedBudget, type Payer, periodOf, readBudgets } from "./budgets.ts";

/** Returns the model for one request. `model` is the model that would be used otherwise. */
export type ModelFunction<Given = Model, Data = AnyData> = (
  request: Payer<Data> & { model: Model },
) => Awaitable<Given>;

/** Returns the budgets that a run's next request counts against. */
export type BudgetsFunction<Data = AnyData> = (run: Payer<Data>) => Awaitable<readonly Budget[]>;

/** A budget that has no room for a request. */
export type Shortfall = Extract<Postponement, { type: "budget" }>;

/** What the accounts of one runtime share. */
export interface Accounting {
  chooseModel: ModelFunction | undefined;
  budgetsFor: BudgetsFunction | undefined;
  budgets: Budgets;
  throttles: Throttles;
  host: Host;
  /** How long a reservation counts as in progress without being renewed, in milliseconds. */
  ttl: number;
  onError(error: unknown): void;
  /** What the runtime waits for before it closes the store. */
  tasks: Set<Promise<unknown>>;
  /** By tenant, how many requests wait in a throttle. */
  throttled: Map<string | undefined, number>;
  /** When the periods that have ended were last removed. */
  sweptAt?: number;
}

/** A budget's balance, in which a reservation whose sender is gone counts as spent. */
export type PeriodBalance = ReturnType<typeof periodOf> & Balance;

const DAY = 86_400_000;

/** One payer's account with a runtime. */
export class Account {
  readonly accounting: Accounting;
  readonly payer: Payer;
  /** It is that of an `agent.run()` inside another run, which cannot wait for a budget. */
  readonly isNested: boolean;
  /** What last kept one of its requests from being sent. */
  shortfall: Shortfall | undefined;

  constructor(accounting: Accounting, { tenantId, userId, data }: Payer, isNested = false) {
    this.accounting = accounting;
    this.payer = { tenantId, userId, data };
    this.isNested = isNested;
  }

  /** Whether a request that was made without it could use the wrong key, budget or tenant's data. */
  get isBinding(): boolean {
    const { chooseModel, budgetsFor } = this.accounting;
    return this.payer.tenantId !== undefined || chooseModel !== undefined || budgetsFor !== undefined;
  }

  /** The model to use in place of another. */
  async modelFor(model: Model): Promise<Model> {
    const { chooseModel } = this.accounting;
    return chooseModel ? this.#ask("model", () => chooseModel({ ...this.payer, model })) : model;
  }

  async budgets(): Promise<CheckedBudget[]> {
    const { budgetsFor } = this.accounting;
    return budgetsFor ? readBudgets(await this.#ask("budgets", () => budgetsFor({ ...this.payer })), this.payer) : [];
  }

  /** The present periods of some budgets. Of two that are counted in one place, the lower holds. */
  periods(budgets: readonly CheckedBudget[]): ReturnType<typeof periodOf>[] {
    const now = this.accounting.host.now();
    const periods = budgets.map((budget) => periodOf(budget, this.payer, now)).sort((a, b) => b.usd - a.usd);
    return [...new Map(periods.map((period) => [period.id, period])).values()];
  }

  async balances(periods: readonly ReturnType<typeof periodOf>[]): Promise<PeriodBalance[]> {
    const { budgets, host } = this.accounting;
    const found = await budgets.balances(periods.map(({ id }) => id));
    return periods.map((period, index) => {
      const { spent, reservations } = found[index] as Balance;
      const inProgress = reservations.filter((each) => isHeld(each, host));
      const lost = reservations.filter((each) => !inProgress.includes(each));
      return { ...period, spent: spent + sumOf(lost), reservations: inProgress };
    });
  }

  /** Its budgets, and what is used of each. */
  async usage(): Promise<BudgetUsage[]> {
    const budgets = await this.budgets();
    const now = this.accounting.host.now();
    const balances = await this.balances(budgets.map((budget) => periodOf(budget, this.payer, now)));
    return budgets.map(({ isUsers: _, ...budget }, index) => {
      const { spent, reservations, endsAt } = balances[index] as PeriodBalance;
      return { ...budget, used: spent, reserved: sumOf(reservations), resetsAt: endsAt };
    });
  }

  /** Sets an amount aside, if all of these budgets have room. The returned function replaces it with what was spent. */
  async reserve(
    periods: readonly BudgetPeriod[],
    usd: number,
    signal: AbortSignal,
  ): Promise<((spent: number) => Promise<void>) | undefined> {
    const { budgets, host, ttl } = this.accounting;
    const reservation: Reservation = { token: host.id(), usd, worker: host.worker, expiresAt: host.now() + ttl };
    const { token } = reservation;
    this.#sweep();
    const reserving = budgets.reserve(periods, reservation).then(async (isReserved) => {
      if (!isReserved || !signal.aborted) return isReserved;
      await budgets.settle(token, 0);
      return false;
    });
    // A runtime that closes now must leave the time to give it back.
    void this.track(reserving.catch(() => {}));
    if (!(await reserving)) return undefined;
    // One that is not renewed still counts. Others only stop waiting for it.
    const timer = setInterval(() => budgets.renew(token, host.now() + ttl).catch(() => {}), ttl / 3).unref();
    return (spent) => {
      clearInterval(timer);
      return this.track(budgets.settle(token, spent));
    };
  }

  /** Has the runtime wait for some work before it closes. An error goes to `onError`, and leaves the worst case counted. */
  track(work: Promise<unknown>): Promise<void> {
    const { tasks, onError } = this.accounting;
    const task: Promise<void> = work.then(() => {}, onError).finally(() => tasks.delete(task));
    tasks.add(task);
    return task;
  }

  #sweep(): void {
    const { accounting } = this;
    const now = accounting.host.now();
    if (now - (accounting.sweptAt ?? -Infinity) < DAY) return;
    accounting.sweptAt = now;
    // The same date may last another day in another time zone.
    void this.track(accounting.budgets.dropEnded(now - 2 * DAY));
  }

  /** The function's own words may quote a key, so they are reported and never stored. */
  async #ask<T>(name: "model" | "budgets", call: () => Awaitable<T>): Promise<T> {
    try {
      return await call();
    } catch (cause) {
      const [code, what] = [`${name}_function_failed`, `The runtime's ${name} function failed`];
      this.accounting.onError(new StepwellError(code, `${what}: ${messageOf(cause)}`, { cause }));
      throw new StepwellError(
        code,
        `${what}, so no request was sent. The cause was passed to onError. Fix it, then resume the run.`,
      );
    }
  }
}
