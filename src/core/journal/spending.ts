// Totals of what runs have spent, kept with each commit so that reading them does not depend on the number of runs.

import type { RunSummary } from "./indexes.ts";
import type { OfTenant, TenantFilter } from "./tenants.ts";

/** The figures of a total. `usd` is what is known, and `unpriced` counts the runs that have cost more by an unknown amount. */
export const FIGURES = ["runs", "inputTokens", "outputTokens", "usd", "unpriced"] as const;

/** What one agent has spent on one model in one day, which is in UTC and is that of each run's start. */
export type SpendingRow = { day: string; agent: string; model: string } & Record<(typeof FIGURES)[number], number>;

/** An amount to add to a tenant's total. */
export type SpendingChange = SpendingRow & OfTenant;

/** Which totals to list: those from the day `since` on. */
export interface SpendingQuery {
  tenantId?: TenantFilter;
  since: string;
}

/** The day of a time, in UTC. */
export const dayOf = (time: number): string => new Date(time).toISOString().slice(0, 10);

function figuresOf(run: RunSummary | undefined, model: string): number[] {
  if (!run?.models || !Object.hasOwn(run.models, model)) return [0, 0, 0, 0, 0];
  const [input = 0, output = 0, usd, known = 0] = run.models[model] ?? [];
  return [1, input, output, usd ?? known, Number(usd === null)];
}

/** What a change of a run's summary adds to the totals, in the order of the models, so that no two writers deadlock. */
export function spendingChanges(before: RunSummary | undefined, after: RunSummary): SpendingChange[] {
  if (after.models === before?.models) return [];
  const { tenantId, agent, createdAt } = after;
  return Object.keys({ ...before?.models, ...after.models })
    .sort()
    .flatMap((model) => {
      const earlier = figuresOf(before, model);
      const added = figuresOf(after, model).map((figure, index) => figure - Number(earlier[index]));
      const [runs = 0, inputTokens = 0, outputTokens = 0, usd = 0, unpriced = 0] = added;
      const change = { tenantId, day: dayOf(createdAt), agent, model, runs, inputTokens, outputTokens, usd, unpriced };
      return added.some(Boolean) ? change : [];
    });
}

/** Adds up the changes that have the same tenant, day, agent and model. */
export class SpendingTotals extends Map<string, SpendingChange> {
  add(change: SpendingChange): void {
    const key = JSON.stringify([change.tenantId, change.day, change.agent, change.model]);
    const total = this.get(key);
    if (total) for (const name of FIGURES) total[name] += change[name];
    else this.set(key, { ...change });
  }
}
