// Lets an `agent.run()` inside a tool, a hook or a guard find the account of the run around it.

import { AsyncLocalStorage } from "node:async_hooks";
import { StepwellError } from "../../util/errors.ts";
import { Account, type Shortfall } from "./account.ts";
import type { Payer } from "./budgets.ts";

interface Shared {
  /** It slows every promise of the process, so it is made only when there is something to inherit. */
  storage?: AsyncLocalStorage<{ account: Account; isOver: boolean } | undefined>;
  /** By the error with which a nested run has said so. */
  shortfalls: WeakMap<object, Shortfall>;
}

// A bundler may give an agent and its runtime each their own copy of the package.
const globals = globalThis as Record<symbol, Shared | undefined>;
const KEY = Symbol.for("stepwell.accounts");
globals[KEY] ??= { shortfalls: new WeakMap() };
const shared = globals[KEY];

/** Makes the runs that begin from now on pass their account on, even if it has no tenant, model function or budget. */
export function trackAccounts(): void {
  shared.storage ??= new AsyncLocalStorage();
}

/** Runs a run's code. */
export function withAccount<T>(account: Account, work: () => Promise<T>): Promise<T> {
  if (account.isBinding) trackAccounts();
  if (!shared.storage) return work();
  const current = { account, isOver: false };
  return shared.storage.run(current, work).finally(() => (current.isOver = true));
}

/** A hook of the runtime itself, which belongs to no run, though a run's code may have set it off. */
export const withoutAccount =
  <T>(hook: (value: T) => unknown) =>
  (value: T): unknown =>
    shared.storage ? shared.storage.run(undefined, hook, value) : hook(value);

/** The account for a run that is started here. The run around it pays, unless the new one names another tenant. */
export function nestedAccount(given: Partial<Payer>): Account | undefined {
  const { account, isOver } = shared.storage?.getStore() ?? {};
  if (!account || (isOver && !account.isBinding)) return undefined;
  const { tenantId, userId, data } = given;
  // A timer or a pool keeps the context of the run that made it, and may be working for another tenant by now.
  if (isOver && tenantId === undefined) {
    const message =
      "This run() was called from a run that has since paused or ended, so its tenant and its budgets are not known. Await the call inside that run, pass a tenantId, or use runtime.run().";
    throw new StepwellError("enclosing_run_over", message);
  }
  const isOwn = isOver || (tenantId !== undefined && tenantId !== account.payer.tenantId);
  return new Account(account.accounting, isOwn ? { tenantId, userId, data } : account.payer, true);
}

/** The tenant of the run whose code calls this. */
export function currentTenant(): string | undefined {
  const { account, isOver } = shared.storage?.getStore() ?? {};
  if (!isOver || account?.payer.tenantId === undefined) return account?.payer.tenantId;
  const message =
    "This was called from a tenant's run that has since paused or ended, so the tenant is not known. Pass a tenantId, or null for no tenant.";
  throw new StepwellError("enclosing_run_over", message);
}

/** Whether a run that is started here could reach a budget. */
export const hasBudgets = (): boolean => shared.storage?.getStore()?.account.accounting.budgetsFor !== undefined;

/** The error of a nested run that has reached a budget. It is thrown, so that no guard takes a missing verdict for a pass. */
export function budgetReached(shortfall: Shortfall): StepwellError {
  const error = new StepwellError("budget_reached", shortfall.reason);
  shared.shortfalls.set(error, shortfall);
  return error;
}

/** The budget that a thrown value is about, if it is such an error. */
export const shortfallOf = (thrown: unknown): Shortfall | undefined => shared.shortfalls.get(thrown as object);
