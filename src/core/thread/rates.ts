import type { ThreadRecord } from "./records.ts";
import type { CallMeta, RatedCall } from "./values.ts";

/** The recent calls under each rate limit that has a period. Unlike the `Ledger`, it lasts from one run of a thread to the next. */
export class Rates {
  /** By the key of a limit, and then by the id of a call: when that began. The oldest comes first. */
  private calls = new Map<string, Map<string, number>>();

  /** When the calls under a limit began, other than the call with this id. */
  times(key: string, except: string): number[] {
    return [...(this.calls.get(key) ?? [])].flatMap(([id, at]) => (id === except ? [] : at));
  }

  /** Counts a call once, however often it is attempted, and forgets those whose period is over. */
  count({ id, rates = {} }: CallMeta, at: number): void {
    for (const [key, period] of Object.entries(rates)) {
      const calls = this.calls.get(key) ?? new Map<string, number>();
      this.calls.set(key, calls);
      if (calls.has(id)) continue;
      calls.set(id, at);
      for (const [earlier, began] of calls) {
        if (began + period > at) break;
        calls.delete(earlier);
      }
    }
  }

  /** The calls that it has counted, and another has not. */
  missingFrom(other: Rates): RatedCall[] {
    return [...this.calls].flatMap(([key, calls]) =>
      [...calls].flatMap(([id, at]): RatedCall[] => (other.calls.get(key)?.has(id) ? [] : [[key, id, at]])),
    );
  }

  /** Counts the calls of another run. */
  add(calls: readonly RatedCall[]): void {
    for (const [key, id, at] of calls) this.calls.set(key, (this.calls.get(key) ?? new Map()).set(id, at));
    for (const key of new Set(calls.map(([key]) => key)))
      this.calls.set(key, new Map([...(this.calls.get(key) ?? [])].sort(([, a], [, b]) => a - b)));
  }

  apply(record: ThreadRecord): void {
    if (record.type === "ended" && record.kind === "background") this.add(record.value?.rates ?? []);
    // A call that is put to a person has no start, so its end counts.
    if ((record.type === "started" || record.type === "ended") && record.kind === "call" && record.meta.rates)
      this.count(record.meta, record.at);
  }
}
