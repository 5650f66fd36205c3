import { z } from "zod";
import { dayOf, type SpendingRow, SpendingTotals } from "../../../core/journal/spending.ts";
import { EVAL } from "../../../features/evals/name.ts";
import type { BudgetUsage } from "../../../index.ts";
import { messageOf } from "../../../util/errors.ts";
import { hasWords } from "../../../util/search/fold.ts";
import { NAME, PAGE, route } from "../route.ts";
import type { Session } from "../session.ts";

/** What a tenant has spent in a period, beside its budgets. Runs that have no tenant count as one. */
export interface TenantSpending extends Pick<SpendingRow, "inputTokens" | "outputTokens" | "usd" | "unpriced"> {
  /** The tenant's id as JSON, which is also the cursor. */
  id: string;
  tenantId?: string;
  budgets: BudgetUsage[];
  /** Why its budgets are unknown. */
  problem?: string;
}

const DAY = 86_400_000;

const PERIOD = z.strictObject({
  days: z.coerce.number().int().min(1).max(366).default(30),
  origin: z.enum(["live", "fork", "eval"]).optional(),
});

async function rowsOf({ store }: Session, { days, origin }: z.infer<typeof PERIOD>): Promise<SpendingRow[]> {
  const rows = await store.spending({ since: dayOf(Date.now() - (days - 1) * DAY) });
  return rows
    .map((row) => (row.agent.endsWith(EVAL) ? { ...row, origin: "eval" as const } : row))
    .filter((row) => origin === undefined || row.origin === origin);
}

/** Adds up the rows that are the same once they are changed so. */
function totalsOf(rows: SpendingRow[], changes: Partial<SpendingRow>): SpendingRow[] {
  const totals = new SpendingTotals();
  for (const row of rows) totals.add({ ...row, ...changes });
  return [...totals.values()];
}

/** The budgets of a tenant's runs, or of one user's. Those that tenants share are for an admin of every tenant. */
async function budgetsOf({ service, caller }: Session, tenantId: string | undefined, userId: string | undefined) {
  try {
    const budgets = await service.parts.runtime.budgets({ tenantId, userId });
    return { budgets: budgets.filter(({ scope }) => scope === "tenant" || caller.tenantId === undefined) };
  } catch (error) {
    return { budgets: [], problem: messageOf(error) };
  }
}

export const SPENDING_ROUTES = [
  route({
    at: "GET /v1/spending",
    summary: "Tokens and dollars by day, agent, sub-agent, model and origin.",
    isForAdmins: true,
    isForStudio: true,
    query: PERIOD,
    handle: async ({ session, query }) => totalsOf(await rowsOf(session, query), { tenantId: undefined }),
  }),
  route({
    at: "GET /v1/spending/tenants",
    summary: "Each tenant's spending and budgets, highest spending first. `userId` adds that user's budgets.",
    isForAdmins: true,
    isForStudio: true,
    query: PAGE.extend({ days: PERIOD.shape.days, search: NAME.optional(), userId: NAME.optional() }),
    async handle({ session, query: { search = "", userId, limit, after, ...period } }): Promise<TenantSpending[]> {
      const same = { day: "", agent: "", subAgent: undefined, model: "", origin: "live" as const };
      // Evals count against no budget.
      const totals = totalsOf(
        (await rowsOf(session, period)).filter(({ origin }) => origin !== "eval"),
        same,
      );
      const nothing = { inputTokens: 0, outputTokens: 0, usd: 0, unpriced: 0 };
      // One tenant's budgets are shown before it has spent anything.
      const all = totals.length === 0 && session.tenantId ? [{ ...nothing, tenantId: session.tenantId }] : totals;
      const ranked = all
        .filter(({ tenantId }) => hasWords(tenantId, search))
        .map(({ tenantId, inputTokens, outputTokens, usd, unpriced }) => {
          return { id: JSON.stringify(tenantId ?? ""), tenantId, inputTokens, outputTokens, usd, unpriced };
        })
        .sort((a, b) => b.usd - a.usd || b.inputTokens - a.inputTokens || (a.id < b.id ? -1 : 1));
      const first = ranked.findIndex(({ id }) => id === after) + 1;
      return Promise.all(
        ranked
          .slice(first, first + limit)
          .map(async (row) => ({ ...row, ...(await budgetsOf(session, row.tenantId, userId)) })),
      );
    },
  }),
];
