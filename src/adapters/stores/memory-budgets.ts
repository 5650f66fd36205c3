import {
  type Balance,
  type BudgetPeriod,
  type Budgets,
  hasRoom,
  type Reservation,
} from "../../core/journal/budgets.ts";

/** The budgets of a store in memory. */
export class MemoryBudgets implements Budgets {
  readonly #periods = new Map<string, Balance & { endsAt: number }>();
  /** By token. */
  readonly #open = new Map<string, { reservation: Reservation; balances: Balance[] }>();

  async reserve(budgets: readonly BudgetPeriod[], given: Reservation): Promise<boolean> {
    const balances = budgets.map(({ id, endsAt }) => {
      const balance = this.#periods.get(id) ?? { spent: 0, reservations: [], endsAt };
      this.#periods.set(id, balance);
      return balance;
    });
    if (this.#open.has(given.token)) return true;
    if (!budgets.every((budget, index) => hasRoom(budget, balances[index] as Balance, given.usd))) return false;
    const reservation = { ...given };
    for (const { reservations } of balances) reservations.push(reservation);
    this.#open.set(given.token, { reservation, balances });
    return true;
  }

  async renew(token: string, expiresAt: number): Promise<void> {
    const open = this.#open.get(token);
    if (open) open.reservation.expiresAt = expiresAt;
  }

  async settle(token: string, usd: number): Promise<void> {
    for (const balance of this.#open.get(token)?.balances ?? []) {
      balance.spent += usd;
      balance.reservations = balance.reservations.filter((each) => each.token !== token);
    }
    this.#open.delete(token);
  }

  async balances(ids: readonly string[]): Promise<Balance[]> {
    return ids.map((id) => {
      const { spent = 0, reservations = [] } = this.#periods.get(id) ?? {};
      return { spent, reservations: structuredClone(reservations) };
    });
  }

  async dropEnded(before: number): Promise<void> {
    for (const [id, { endsAt, reservations }] of this.#periods) {
      if (endsAt >= before) continue;
      this.#periods.delete(id);
      // One that a longer period holds too stays there, as spent.
      for (const { token } of reservations) this.#open.delete(token);
    }
  }
}
