import type { Audit, AuditEntry, AuditQuery } from "../../core/journal/audit.ts";
import { sourcesErasedBy } from "../../core/journal/audit.ts";
import { type DataSubject, subjectKey } from "../../core/journal/indexes.ts";
import { isOfTenant } from "../../core/journal/tenants.ts";

/** The audit trail of a store in memory. */
export class MemoryAudit implements Audit {
  #rows: { entry: AuditEntry; owner?: string }[] = [];

  add(entry: AuditEntry): void {
    const { tenantId, details: { userId } = {} } = entry;
    const owner = userId === undefined ? undefined : subjectKey({ tenantId, userId });
    this.#rows.push({ entry: JSON.parse(JSON.stringify(entry)), owner });
  }

  /** Removes a tenant's entries, or the details of a user's or a thread's. */
  erase(subject: DataSubject): void {
    const { tenantId, threadId, userId } = subject;
    if (threadId === undefined && userId === undefined)
      this.#rows = this.#rows.filter(({ entry }) => entry.tenantId !== tenantId);
    const isDerived = ({ sources, tenantId }: AuditEntry) =>
      sourcesErasedBy(subject).some(
        ([source, tenants]) => sources?.includes(source) && (tenants?.includes(tenantId ?? null) ?? true),
      );
    for (const { entry, owner } of this.#rows)
      if (
        owner === subjectKey(subject) ||
        isDerived(entry) ||
        (entry.tenantId === tenantId && entry.details?.threadId === threadId)
      )
        entry.details = undefined;
  }

  async list(query: AuditQuery): Promise<AuditEntry[]> {
    const { tenantId, threadId, since = -Infinity, aboutGrants, after, newestFirst, limit } = query;
    const entries = this.#rows.map(({ entry }) => entry);
    if (newestFirst) entries.reverse();
    const start = after === undefined ? 0 : entries.findIndex(({ id }) => id === after) + 1 || entries.length;
    const isWanted = (entry: AuditEntry) =>
      isOfTenant(entry, tenantId) &&
      entry.facts.at >= since &&
      (!aboutGrants || entry.facts.decision.always !== undefined) &&
      (threadId === undefined || entry.details?.threadId === threadId);
    return structuredClone(entries.slice(start).filter(isWanted).slice(0, limit));
  }

  async complete(...[entries, owner]: Parameters<Audit["complete"]>): Promise<void> {
    const outcomes = new Map(entries.map(({ id, outcome }) => [id, outcome]));
    for (const row of this.#rows.filter(({ entry }) => outcomes.has(entry.id))) {
      row.entry.outcome ??= outcomes.get(row.entry.id);
      row.owner ??= owner;
    }
  }
}
