// How stored data names its tenant.

import { invalidOption } from "../../util/errors.ts";
import { hash } from "../../util/hash.ts";

/** Something that may belong to a tenant. */
export interface OfTenant {
  tenantId?: string;
}

/** In a query: one tenant's data, with `null` the data that has no tenant, and with `undefined` all of it. */
export type TenantFilter = string | null | undefined;

/** Whether something passes such a filter. */
export const isOfTenant = ({ tenantId }: OfTenant, filter: TenantFilter): boolean =>
  filter === undefined || (tenantId ?? null) === filter;

/** What follows the hash of a user's id or of a signal's name. It is appended, so that old hashes can be given a tenant. */
export const tenantSuffix = (tenantId: string | undefined): string =>
  tenantId === undefined ? "" : `.${hash(JSON.stringify(tenantId), 24)}`;

const MAX_TENANT_ID = 200;

/** Refuses what is no tenant's id. An empty text or `null` must not pass for "no tenant". */
export function checkTenantId(id: unknown): void {
  if (id === undefined || (typeof id === "string" && id !== "" && id.length <= MAX_TENANT_ID && id.isWellFormed()))
    return;
  throw invalidOption(`tenantId must be text of 1 to ${MAX_TENANT_ID} characters.`, id);
}
