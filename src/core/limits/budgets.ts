// Budgets by day or month, as users give them, and the period that each is in.

import { invalidOption } from "../../util/errors.ts";
import { hash } from "../../util/hash.ts";
import { isObject } from "../../util/json.ts";
import { checkOptions } from "../../util/options.ts";
import type { BudgetPeriod } from "../journal/budgets.ts";
import type { AnyData } from "../tool/needs.ts";
import type { RunContext } from "../tool/tool.ts";

/** Identifies a run's owner for a runtime's `model` and `budgets` functions. */
export type Payer<Data = AnyData> = Pick<RunContext<unknown, Data>, "tenantId" | "userId" | "data">;

/** The dollars that all runs with one key may spend on model requests in a calendar day or month. */
export interface Budget {
  /** Identifies the budget, such as a tenant's or a user's id. If the key is `undefined`, the run fails. */
  key: string | undefined;
  usd: number;
  per: "day" | "month";
  /** The time zone in which the day or the month begins, such as `"Europe/Oslo"`. Default UTC. */
  timeZone?: string;
  /**
   * Whether each tenant has its own budget under this key. By default it does if the key is the run's `tenantId` or
   * `userId`.
   */
  scope?: "tenant" | "store";
}

/** A budget's usage in the current period. */
export interface BudgetUsage extends Required<Budget> {
  key: string;
  /** Dollars spent. A request whose cost will never be known counts with its highest possible cost. */
  used: number;
  /** The highest possible cost of the requests that are in progress. */
  reserved: number;
  /** When the period ends, in milliseconds since 1970. */
  resetsAt: number;
}

/** A budget that has been checked. */
export type CheckedBudget = Required<Budget> & {
  key: string;
  /** It is a user's, whose id is also that of the tenant. */
  isUsers?: true;
};

const MAX_BUDGETS = 20;
const MAX_KEY = 2000;
const [MINUTE, DAY] = [60_000, 86_400_000];

/** Checks what a `budgets` function has returned. No error quotes a key, which may name a user. */
export function readBudgets(given: unknown, { tenantId, userId }: Payer): CheckedBudget[] {
  if (!Array.isArray(given) || given.length > MAX_BUDGETS || !given.every(isObject))
    throw invalidOption(
      `The budgets function must return a list of at most ${MAX_BUDGETS} objects of the form { key, usd, per }. Return [] for a run that has no budget.`,
    );
  const budgets = (given as unknown as Budget[]).map((budget): CheckedBudget => {
    checkOptions(budget, ["key", "usd", "per", "timeZone", "scope"], "a budget");
    const { key, usd, per, timeZone = "UTC", scope = key === tenantId || key === userId ? "tenant" : "store" } = budget;
    if (typeof key !== "string" || key === "" || key.length > MAX_KEY)
      throw invalidOption(
        `A budget's key must be a string of 1 to ${MAX_KEY} characters. If this run has no tenant or no user, use another key, or leave that budget out.`,
      );
    if (typeof usd !== "number" || !(usd >= 0))
      throw invalidOption("A budget's usd must be a number of at least 0.", usd);
    if (per !== "day" && per !== "month") throw invalidOption('A budget\'s per must be "day" or "month".', per);
    if (scope !== "tenant" && scope !== "store")
      throw invalidOption('A budget\'s scope must be "tenant" or "store".', scope);
    calendarOf(timeZone);
    return { key, usd, per, timeZone, scope };
  });
  // For user 1 of tenant 1, `key: tenantId` and `key: userId` look alike. The lower of the two is the user's.
  const isBoth = ({ key }: CheckedBudget) => key === tenantId && key === userId;
  return budgets.map((budget) =>
    isBoth(budget) && budgets.some((other) => isBoth(other) && other.per === budget.per && other.usd > budget.usd)
      ? { ...budget, isUsers: true }
      : budget,
  );
}

/**
 * Where a budget is counted at some time. Neither its amount nor its time zone is part of the id, so changing them
 * keeps what was spent.
 */
export function periodOf(budget: CheckedBudget, { tenantId }: Payer, now: number): BudgetPeriod & Pick<Budget, "per"> {
  const { key, usd, per, timeZone, scope, isUsers } = budget;
  const { name, endsAt } = calendarOf(timeZone).periodAt(per, now);
  return { id: hash(JSON.stringify([scope === "tenant" ? tenantId : null, key, name, isUsers]), 32), usd, per, endsAt };
}

/** The days and months of one time zone. */
class Calendar {
  readonly #format: Intl.DateTimeFormat;
  readonly #latest: Partial<Record<Budget["per"], { name: string; seenAt: number; endsAt: number }>> = {};

  constructor(timeZone: string) {
    this.#format = new Intl.DateTimeFormat("en-US", { timeZone, year: "numeric", month: "numeric", day: "numeric" });
  }

  periodAt(per: Budget["per"], now: number): { name: string; endsAt: number } {
    const latest = this.#latest[per];
    if (latest && latest.seenAt <= now && now < latest.endsAt) return latest;
    const name = this.#nameAt(per, now);
    // A search needs no rule for a day that has 23 hours, or no midnight.
    let [inside, after] = [Math.floor(now / MINUTE), Math.ceil((now + 32 * DAY) / MINUTE)];
    while (after - inside > 1) {
      const middle = Math.floor((inside + after) / 2);
      if (this.#nameAt(per, middle * MINUTE) === name) inside = middle;
      else after = middle;
    }
    const period = { name, seenAt: now, endsAt: after * MINUTE };
    this.#latest[per] = period;
    return period;
  }

  #nameAt(per: Budget["per"], time: number): string {
    const parts = Object.fromEntries(this.#format.formatToParts(time).map(({ type, value }) => [type, value]));
    return `${parts.year}-${parts.month}${per === "day" ? `-${parts.day}` : ""}`;
  }
}

const calendars = new Map<string, Calendar>();

function calendarOf(timeZone: string): Calendar {
  try {
    const name = timeZone.toLowerCase();
    const calendar = calendars.get(name) ?? new Calendar(timeZone);
    calendars.set(name, calendar);
    return calendar;
  } catch {
    throw invalidOption(`A budget's timeZone must be a name such as "Europe/Oslo", not "${timeZone}".`, timeZone);
  }
}
