import { type DataSubject, subjectKey } from "../../core/journal/indexes.ts";
import type { NewSignal, OpenWait, SignalChange, SignalMatch, Signals } from "../../core/journal/signals.ts";
import { tenantSuffix } from "../../core/journal/tenants.ts";

/** It is buffered while it has a `body`. */
type Row = Omit<NewSignal, "body"> & { body?: string; checkAt?: number; runId?: string; waitId?: string };

/** Values by their ids, in groups. An empty group takes no room. */
class Groups<T extends { id: string }> {
  readonly #groups = new Map<string, Map<string, T>>();

  of(group: string): T[] {
    return [...(this.#groups.get(group)?.values() ?? [])];
  }

  get(group: string, id: string): T | undefined {
    return this.#groups.get(group)?.get(id);
  }

  add(group: string, value: T): void {
    this.#groups.set(group, (this.#groups.get(group) ?? new Map()).set(value.id, value));
  }

  delete(group: string, id: string): void {
    const values = this.#groups.get(group);
    if (values?.delete(id) && values.size === 0) this.#groups.delete(group);
  }
}

/** The signals and waits of a store in memory. */
export class MemorySignals implements Signals {
  readonly #signals = new Map<string, Row>();
  readonly #byName = new Groups<Row>();
  readonly #unchecked = new Set<Row>();
  readonly #waitsByName = new Groups<OpenWait & { runId: string }>();
  readonly #waitsByRun = new Groups<OpenWait>();
  readonly #hasRun: (runId: string) => boolean;
  /** No signal that needs no check expires before this. */
  #firstExpiry = Infinity;

  constructor(hasRun: (runId: string) => boolean) {
    this.#hasRun = hasRun;
  }

  isBuffered(signalId: string): boolean {
    return this.#signals.get(signalId)?.body !== undefined;
  }

  /** Makes one change of a commit. */
  apply(runId: string, change: SignalChange): void {
    switch (change.do) {
      case "wait":
        this.#waitsByName.add(change.name, { ...change, runId });
        this.#waitsByRun.add(runId, change);
        break;
      case "end wait": {
        const waits = change.id === undefined ? this.#waitsByRun.of(runId) : [this.#waitsByRun.get(runId, change.id)];
        for (const { id, name } of waits.filter((wait) => wait !== undefined)) {
          this.#waitsByName.delete(name, id);
          this.#waitsByRun.delete(runId, id);
        }
        break;
      }
      case "consume": {
        const row = this.#signals.get(change.id) as Row;
        const expiresAt = row.key === undefined ? change.until : Math.max(row.expiresAt, change.keyedUntil);
        const { waitId } = change;
        Object.assign(row, { body: undefined, owner: undefined, thread: undefined, runId, waitId, expiresAt });
        this.#clearCheck(row);
        break;
      }
      case "reject":
        this.#remove(this.#byName.of(change.name).find(({ key, waitId }) => key && waitId === change.waitId));
        break;
      case "signal":
        this.#remove(this.#signals.get(change.id));
        this.#insert(change);
    }
  }

  /** Removes a run's waits, and the signal of its end. */
  deleteRun(runId: string): void {
    this.apply(runId, { do: "end wait" });
    this.#remove(this.#signals.get(runId));
  }

  /** Removes the buffered signals of a thread or a user, or all of a tenant's. */
  erase(subject: DataSubject): void {
    const [key, suffix] = [subjectKey(subject), tenantSuffix(subject.tenantId)];
    for (const row of this.#signals.values())
      if (
        (suffix ? row.name.endsWith(suffix) : !row.name.includes(".")) &&
        [row.owner, row.thread, suffix].includes(key)
      )
        this.#remove(row);
  }

  async put(signal: NewSignal, max: number): Promise<string | undefined> {
    const named = this.#byName.of(signal.name);
    const first = named.find(({ id, key }) => id === signal.id || (key !== undefined && key === signal.key));
    if (first && (first.expiresAt >= signal.sentAt || first.checkAt !== undefined)) return first.id;
    this.#remove(first);
    if (named.filter(({ body, expiresAt }) => body !== undefined && expiresAt >= signal.sentAt).length >= max)
      return undefined;
    this.#insert(signal);
    return signal.id;
  }

  async match(name: string): Promise<SignalMatch | undefined> {
    const signals = this.#byName.of(name);
    const waits = signals.length > 0 ? this.#waitsByName.of(name).sort((a, b) => a.since - b.since) : [];
    for (const { id: signalId, body, sentAt, expiresAt } of waits.length > 0 ? signals : []) {
      const wait = waits.find(({ since, until }) => since <= expiresAt && until > sentAt);
      if (wait && body !== undefined) return { signalId, body, runId: wait.runId, waitId: wait.id };
    }
    return undefined;
  }

  async consumer(signalId: string): Promise<string | undefined> {
    const runId = this.#signals.get(signalId)?.runId;
    return runId !== undefined && this.#hasRun(runId) ? runId : undefined;
  }

  async unchecked(now: number, limit: number): Promise<Pick<NewSignal, "id" | "name">[]> {
    const due = [...this.#unchecked].filter(({ checkAt = Infinity }) => checkAt <= now);
    return due.slice(0, limit).map(({ id, name }) => ({ id, name }));
  }

  async setCheck(signalId: string, at: number | undefined): Promise<void> {
    const row = this.#signals.get(signalId);
    if (row?.checkAt === undefined) return;
    if (at === undefined) this.#clearCheck(row);
    else row.checkAt = at;
  }

  async dropExpired(now: number): Promise<void> {
    if (now < this.#firstExpiry) return;
    this.#firstExpiry = Infinity;
    for (const row of this.#signals.values()) {
      if (row.checkAt !== undefined) continue;
      if (row.expiresAt <= now) this.#remove(row);
      else this.#firstExpiry = Math.min(this.#firstExpiry, row.expiresAt);
    }
  }

  #insert(signal: NewSignal): void {
    const row = { ...signal, checkAt: 0 };
    this.#signals.set(row.id, row);
    this.#byName.add(row.name, row);
    this.#unchecked.add(row);
  }

  #clearCheck(row: Row): void {
    row.checkAt = undefined;
    this.#unchecked.delete(row);
    this.#firstExpiry = Math.min(this.#firstExpiry, row.expiresAt);
  }

  #remove(row: Row | undefined): void {
    if (!row) return;
    this.#signals.delete(row.id);
    this.#byName.delete(row.name, row.id);
    this.#unchecked.delete(row);
  }
}
