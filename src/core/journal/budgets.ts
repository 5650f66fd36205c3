// What has been spent of each budget, as a store keeps it. It is part of no journal, so deleting runs refills nothing.

import type { Worker } from "./events.ts";

/** One budget in one period. `id` is a hash of both. */
export interface BudgetPeriod {
  id: string;
  usd: number;
  endsAt: number;
}

/** The worst case of one request. Its sender renews it like a lease, and it counts until it is settled, also after it has expired. */
export interface Reservation {
  token: string;
  usd: number;
  worker: Worker;
  expiresAt: number;
}

/** What counts against a budget in a period. */
export interface Balance {
  spent: number;
  reservations: Reservation[];
}

/** A store's budgets. */
export interface Budgets {
  /** Adds a reservation to all of these budgets, or to none if it does not fit one of them. Says whether it has. */
  reserve(budgets: readonly BudgetPeriod[], reservation: Reservation): Promise<boolean>;
  renew(token: string, expiresAt: number): Promise<void>;
  /** Replaces a reservation with what was spent. A repeat changes nothing. */
  settle(token: string, usd: number): Promise<void>;
  /** In the order of the ids. */
  balances(ids: readonly string[]): Promise<Balance[]>;
  /** Removes the periods that have ended before a time. */
  dropEnded(before: number): Promise<void>;
}

/** Sums of dollars drift by far less than this. */
const SLACK = 1e-12;

/** The dollars of some reservations. */
export const sumOf = (reservations: readonly Reservation[]): number =>
  reservations.reduce((sum, { usd }) => sum + usd, 0);

/** Whether a budget has room for an amount beside what is spent and reserved. */
export const hasRoom = ({ usd: max }: BudgetPeriod, { spent, reservations }: Balance, usd: number): boolean =>
  spent + sumOf(reservations) + usd <= max + SLACK;
