// The order in which a worker picks up due runs, so that one tenant's burst does not keep the others waiting.

import type { RunSummary } from "../journal/indexes.ts";

/** How many of each tenant's runs are kept from one look at the store. */
const MAX_KEPT = 500;

type Tenant = string | undefined;

/** The due runs of one sweep. Each tenant's go in their order, and the tenants take turns. */
export class FairQueue {
  /** Whether the last `load` has left runs out. */
  hasMore = false;
  #waiting = new Map<Tenant, RunSummary[]>();
  /** The runs that have been handed out, and the time of each one's last change then. */
  #taken = new Map<string, number>();
  readonly #lastTurn = new Map<Tenant, number>();
  #turns = 0;

  get isEmpty(): boolean {
    return this.#waiting.size === 0;
  }

  /**
   * Replaces what is waiting with the runs that are due now. If it `repeats`, a run is handed out again once it has changed,
   * or its tenant has no other: another process may have held it at its turn.
   */
  async load(due: AsyncIterable<RunSummary>, repeats: boolean): Promise<void> {
    const [fresh, tried] = [new Map<Tenant, RunSummary[]>(), new Map<Tenant, RunSummary[]>()];
    const taken = repeats ? new Map<string, number>() : this.#taken;
    this.hasMore = false;
    for await (const run of due) {
      const isTried = repeats ? this.#taken.get(run.id) === run.updatedAt : this.#taken.has(run.id);
      if (isTried) taken.set(run.id, run.updatedAt);
      const lists = isTried ? tried : fresh;
      const runs = lists.get(run.tenantId) ?? [];
      if (runs.length === MAX_KEPT) this.hasMore ||= !isTried;
      else if (runs.push(run) === 1) lists.set(run.tenantId, runs);
    }
    // The sweep ends when only such runs are left.
    [this.#waiting, this.#taken] = [new Map([...(repeats && fresh.size > 0 ? tried : []), ...fresh]), taken];
  }

  /** The next run of the tenant that has the fewest `executing`, and of those the one whose last turn is the longest ago. */
  take(executing: readonly Tenant[], hasSlot: (tenant: Tenant) => boolean): RunSummary | undefined {
    const counts = new Map<Tenant, number>();
    for (const tenant of executing) counts.set(tenant, (counts.get(tenant) ?? 0) + 1);
    const rankOf = (tenant: Tenant) =>
      (counts.get(tenant) ?? 0) * (this.#turns + 1) + (this.#lastTurn.get(tenant) ?? 0);
    const ready = [...this.#waiting.keys()].filter(hasSlot);
    if (ready.length === 0) return undefined;
    const tenant = ready.reduce((best, each) => (rankOf(each) < rankOf(best) ? each : best));
    const runs = this.#waiting.get(tenant) as RunSummary[];
    const run = runs.shift() as RunSummary;
    if (runs.length === 0) this.#waiting.delete(tenant);
    this.#lastTurn.set(tenant, ++this.#turns);
    this.#taken.set(run.id, run.updatedAt);
    return run;
  }
}
