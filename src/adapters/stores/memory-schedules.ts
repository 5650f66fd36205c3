import type {
  ScheduleLimits,
  ScheduleQuery,
  ScheduleSwap,
  StoredSchedule,
  SwapResult,
} from "../../core/journal/schedules.ts";
import { isOfTenant } from "../../core/journal/tenants.ts";

const copy = <T>(value: T): T => JSON.parse(JSON.stringify(value));

/** The order of the SQL stores, which compare the bytes of JSON. */
const compare = (a: string, b: string) => Buffer.from(JSON.stringify(a)).compare(Buffer.from(JSON.stringify(b)));

const keyOf = ({ id, tenantId }: Pick<ScheduleQuery, "id" | "tenantId">) => JSON.stringify([id, tenantId ?? null]);

/** The schedules of a store in memory. */
export class MemorySchedules {
  readonly #rows = new Map<string, StoredSchedule>();

  list(query: ScheduleQuery): StoredSchedule[] {
    const isOne = query.id !== undefined && query.tenantId !== undefined;
    const rows = isOne ? [this.#rows.get(keyOf(query)) ?? []].flat() : [...this.#rows.values()];
    const order = (a: StoredSchedule, b: StoredSchedule) =>
      query.dueBy === undefined
        ? compare(a.id, b.id) || compare(a.tenantId ?? "", b.tenantId ?? "")
        : compare(a.agent, b.agent) || Number(a.dueAt) - Number(b.dueAt);
    const found = rows.filter((row) => matches(row, query));
    return copy(found.sort(order).slice(0, query.limit));
  }

  isExpected(swap: ScheduleSwap): boolean {
    return this.#rows.get(keyOf(swap))?.revision === swap.expected;
  }

  swap(swap: ScheduleSwap, limits?: ScheduleLimits): SwapResult {
    const { id, tenantId = null, expected, next } = swap;
    for (const name of ["threadId", "userId"] as const) {
      if (!limits || next?.[name] === undefined || next.dueAt === undefined) continue;
      const others = [...this.#rows.values()].filter(
        (row) => row.id !== id && matches(row, { tenantId, [name]: next[name] }),
      );
      if (others.length >= limits[name]) return name;
    }
    if (!this.isExpected(swap) || (!next && expected === undefined)) return "changed";
    if (next) this.#rows.set(keyOf(swap), copy(next));
    else this.#rows.delete(keyOf(swap));
    return "ok";
  }
}

function matches(row: StoredSchedule, query: ScheduleQuery): boolean {
  const { agents, setBy, dueBy = Number.POSITIVE_INFINITY, after } = query;
  return (
    isOfTenant(row, query.tenantId) &&
    (["id", "threadId", "userId"] as const).every((name) => query[name] === undefined || query[name] === row[name]) &&
    (agents?.includes(row.agent) ?? true) &&
    (!setBy || (row.setBy !== undefined && (setBy === true || setBy.includes(row.setBy)))) &&
    (row.dueAt === undefined ? query.withFinished === true && query.dueBy === undefined : row.dueAt <= dueBy) &&
    (after === undefined || compare(row.id, after) > 0)
  );
}
