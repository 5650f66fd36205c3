import type {
  ScheduleLimits,
  ScheduleQuery,
  ScheduleSwap,
  StoredSchedule,
  SwapResult,
} from "../../core/journal/schedules.ts";

const copy = <T>(value: T): T => JSON.parse(JSON.stringify(value));

/** The order of the SQL stores, which compare the bytes of JSON. */
const compare = (a: string, b: string) => Buffer.from(JSON.stringify(a)).compare(Buffer.from(JSON.stringify(b)));

/** The schedules of a store in memory. */
export class MemorySchedules {
  readonly #rows = new Map<string, StoredSchedule>();

  list(query: ScheduleQuery): StoredSchedule[] {
    const rows = query.id === undefined ? [...this.#rows.values()] : [this.#rows.get(query.id) ?? []].flat();
    const order = (a: StoredSchedule, b: StoredSchedule) =>
      query.dueBy === undefined ? compare(a.id, b.id) : compare(a.agent, b.agent) || Number(a.dueAt) - Number(b.dueAt);
    const found = rows.filter((row) => matches(row, query));
    return copy(found.sort(order).slice(0, query.limit));
  }

  isExpected({ id, expected }: ScheduleSwap): boolean {
    return this.#rows.get(id)?.revision === expected;
  }

  swap(swap: ScheduleSwap, limits?: ScheduleLimits): SwapResult {
    const { id, expected, next } = swap;
    for (const name of ["threadId", "userId"] as const) {
      if (!limits || next?.[name] === undefined || next.dueAt === undefined) continue;
      const others = [...this.#rows.values()].filter((row) => row.id !== id && matches(row, { [name]: next[name] }));
      if (others.length >= limits[name]) return name;
    }
    if (!this.isExpected(swap) || (!next && expected === undefined)) return "changed";
    if (next) this.#rows.set(id, copy(next));
    else this.#rows.delete(id);
    return "ok";
  }
}

function matches(row: StoredSchedule, query: ScheduleQuery): boolean {
  const { agents, setBy, dueBy = Number.POSITIVE_INFINITY, after } = query;
  return (
    (["threadId", "userId"] as const).every((name) => query[name] === undefined || query[name] === row[name]) &&
    (agents?.includes(row.agent) ?? true) &&
    (!setBy || (row.setBy !== undefined && (setBy === true || setBy.includes(row.setBy)))) &&
    (row.dueAt === undefined ? query.withFinished === true && query.dueBy === undefined : row.dueAt <= dueBy) &&
    (after === undefined || compare(row.id, after) > 0)
  );
}
