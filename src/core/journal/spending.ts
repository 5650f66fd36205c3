// Totals of what runs have spent, kept with each commit so that reading them does not depend on the number of runs.

import type { RunSummary, StoredThread } from "./indexes.ts";
import type { OfTenant, TenantFilter } from "./tenants.ts";
import { spenderOf } from "./usage.ts";

/** The figures of a total. `usd` is what is known, and `unpriced` counts the runs that have cost more by an unknown amount. */
const FIGURES = ["runs", "inputTokens", "outputTokens", "usd", "unpriced"] as const;

/**
 * What the runs of one tenant and agent have spent on one model in one day, which is in UTC and is that of each run's
 * start. What their sub-agents have spent has rows of its own.
 */
export interface SpendingRow extends OfTenant, Record<(typeof FIGURES)[number], number> {
  day: string;
  agent: string;
  subAgent?: string;
  model: string;
  origin: StoredThread["origin"];
}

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
export function spendingChanges(before: RunSummary | undefined, after: RunSummary): SpendingRow[] {
  if (after.models === before?.models) return [];
  const { tenantId, agent, createdAt } = after;
  const origin: SpendingRow["origin"] = after.isCopy ? "eval" : after.forkOf ? "fork" : "live";
  return Object.keys({ ...before?.models, ...after.models })
    .sort()
    .flatMap((model) => {
      const earlier = figuresOf(before, model);
      const added = figuresOf(after, model).map((figure, index) => figure - Number(earlier[index]));
      const [runs = 0, inputTokens = 0, outputTokens = 0, usd = 0, unpriced = 0] = added;
      const change = { tenantId, day: dayOf(createdAt), agent, ...spenderOf(model), origin };
      return added.some(Boolean) ? { ...change, runs, inputTokens, outputTokens, usd, unpriced } : [];
    });
}

/** Adds up the changes that have the same tenant, day, agents, model and origin. */
export class SpendingTotals extends Map<string, SpendingRow> {
  add(change: SpendingRow): void {
    const key = JSON.stringify([
      change.tenantId,
      change.day,
      change.agent,
      change.subAgent,
      change.model,
      change.origin,
    ]);
    const total = this.get(key);
    if (total) for (const name of FIGURES) total[name] += change[name];
    else this.set(key, { ...change });
  }
}
