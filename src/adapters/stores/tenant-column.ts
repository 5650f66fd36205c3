import type { TenantFilter } from "../../core/journal/tenants.ts";

/** The value of a column `tenant`: the id as JSON, or empty for data that has no tenant. No filter gives no value. */
export function tenantColumn(filter: string | null): string;
export function tenantColumn(filter: TenantFilter): string | undefined;
export function tenantColumn(filter: TenantFilter): string | undefined {
  return filter === null ? "" : JSON.stringify(filter);
}

/** The condition for that column. The indexes of tenants leave out the rows that have none, so that those cost nothing. */
export const tenantIs = (filter: TenantFilter): string => (filter ? "tenant = ? AND tenant <> ''" : "tenant = ?");

/** The condition for the memory entries of a tenant, or for those that have none, and its value. Their `user` is the JSON of `[tenantId, userId]`, or of the user's id alone. */
export function memoriesOf(tenantId: string | undefined): [sql: string, value: string] {
  const prefix = tenantId === undefined ? '"' : `[${JSON.stringify(tenantId)},`;
  return [`substr("user", 1, ${[...prefix].length}) = ?`, prefix];
}
