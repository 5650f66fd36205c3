import type { TenantFilter } from "../../core/journal/tenants.ts";
import { checkTenantId } from "../../core/journal/tenants.ts";
import type { Awaitable } from "../../core/tool/tool.ts";
import type { ListedRun, Request as RunRequest } from "../../index.ts";
import { StepwellError } from "../../util/errors.ts";
import { hasToken, isLoopback } from "../../util/http/access.ts";

/**
 * The identity and rights of a request's sender. A caller with only a `userId` sees their own runs and approves
 * nothing.
 */
export interface Caller<Data = unknown> {
  /**
   * Limits all of the caller's rights to this tenant. Without it, an admin can access every tenant, and anyone else
   * only data that has no tenant.
   */
  tenantId?: string;
  userId?: string;
  /** The `data` of the runs that the caller starts for themselves. */
  data?: Data;
  /**
   * Whose approvals, limits and calls in doubt the caller may decide. `"others"` is everyone's but their own. With
   * `"others"` or `"all"`, the caller may also act as an operator in a thread that is escalated or taken over.
   */
  approves?: "own" | "others" | "all";
  /** The caller's roles, for requests whose approvers need a role. */
  roles?: readonly string[];
  /**
   * Whether the caller may send any signal. A caller with only this right needs no `userId`, and can do nothing else.
   */
  signals?: boolean;
  /**
   * An admin can see and change everyone's runs and memory, read prompts and send signals. Approving also requires
   * `approves`.
   */
  admin?: boolean;
}

/** If the agents declare `data`, a caller must have it, unless they are staff or a system that sends signals. */
type CallerWith<Data> = Caller<Data> &
  (undefined extends Data
    ? unknown
    : { data: Data } | { admin: true } | { approves: "others" | "all" } | { signals: true });

/** Who may use a server. With neither `token` nor `authenticate`, whoever is on this machine may do everything. */
export interface AccessOptions<Data = unknown> {
  /** A bearer token that may do everything. */
  token?: string;
  /** Identifies the sender of a request, or returns nothing to reject it. */
  authenticate?(request: Request): Awaitable<CallerWith<Data> | null | undefined>;
  /**
   * Narrows the right to approve: a caller with that right can list and decide only the requests for which this returns
   * `true`.
   */
  canDecide?(subject: { caller: Caller<Data>; request: RunRequest; run: ListedRun }): Awaitable<boolean>;
  /** Other origins whose pages may call the server (CORS). */
  origins?: readonly string[];
}

const OPERATOR: Caller = { admin: true, approves: "all" };

const hostOf = (request: Request) => request.headers.get("host") ?? new URL(request.url).host;

/** Whether a server accepts every request that reaches it on loopback. */
export const isOpen = ({ token, authenticate }: AccessOptions): boolean => !token && !authenticate;

/**
 * Rejects cross-origin requests and, if the server is open, all requests from other machines. `address` is the
 * socket's.
 */
export function checkSource(request: Request, address: string | undefined, options: AccessOptions): void {
  const [host, origin] = [hostOf(request), request.headers.get("origin")];
  const hops = [address, ...(request.headers.get("x-forwarded-for")?.split(",") ?? []), host.replace(/:\d+$/, "")];
  const isLocal =
    hops.every((hop) => hop !== undefined && isLoopback(hop.trim().replace(/^::ffff:/, ""))) &&
    !request.headers.has("forwarded");
  if (isOpen(options) && !isLocal) {
    // Any client can write the headers, so they alone prove nothing.
    const why =
      address === undefined ? ", and the app that mounts this server does not provide the client's address" : "";
    throw new StepwellError("wrong_host", `Without a token or an authenticate hook, only loopback is served${why}.`);
  }
  if (origin !== null && !options.origins?.includes(origin) && !(URL.canParse(origin) && new URL(origin).host === host))
    throw new StepwellError(
      "wrong_origin",
      "Pages of that origin may not call this server. Add the origin to the server's origins option.",
    );
}

/** The caller of a request, or nothing if it is not authenticated. */
export async function identify(request: Request, options: AccessOptions): Promise<Caller | undefined> {
  if (isOpen(options) || (options.token && hasToken(request, options.token))) return OPERATOR;
  const found = await options.authenticate?.(request);
  return found ? readCaller(found) : undefined;
}

/** What a hook has said of a caller, checked. A mistake is the application's, and must not be taken for the sender's. */
export function readCaller(found: Caller): Caller {
  const { tenantId, userId, data, approves, roles } = found;
  try {
    checkTenantId(tenantId);
  } catch (cause) {
    throw new Error("authenticate() must return tenantId as a string of 1 to 200 characters, or leave it out.", {
      cause,
    });
  }
  // A text would grant every role that is a part of it.
  if (roles !== undefined && !Array.isArray(roles)) throw new Error("authenticate() must return roles as a list.");
  const [admin, signals] = [found.admin === true, found.signals === true];
  // In a query, a missing user id would match every user.
  const isNamed = typeof userId === "string" && userId !== "";
  if (isNamed || (userId === undefined && (admin || signals)))
    return { tenantId, userId, data, approves, admin, ...(roles && { roles }), ...(signals && { signals }) };
  throw new Error(
    "authenticate() must return { userId } with a string as the id, { admin: true }, { signals: true } or nothing.",
  );
}

/** Whether a caller is a system that only sends signals. No other route may serve it: a query for no user finds every user. */
export const isOnlySender = ({ userId, admin }: Caller): boolean => userId === undefined && !admin;

/** The data that a request can reach. Only an admin of every tenant can name one. */
export function tenantFilter({ tenantId, admin }: Caller, named: string | undefined): TenantFilter {
  checkTenantId(named);
  if (admin && tenantId === undefined) return named;
  if (named === undefined || named === tenantId) return tenantId ?? null;
  throw new StepwellError("not_allowed", "Only an admin of every tenant may name a tenant.");
}

/** Whose a run, a thread or an entry is. */
export type Owner = Pick<Caller, "tenantId" | "userId">;

/** The owner of a thread, if there is one. */
export const ownerOf = (thread: { tenantId?: string; owner?: string } | undefined): Owner => ({
  tenantId: thread?.tenantId,
  userId: thread?.owner,
});

/** Whether a caller is that very person. An admin of every tenant may have the same id as a tenant's user. */
export const isOwner = (caller: Caller, { tenantId, userId }: Owner): boolean =>
  userId !== undefined && userId === caller.userId && tenantId === caller.tenantId;

/** Whether a caller may see an owner's data, within the tenant that they can reach. */
export const maySee = (caller: Caller, owner: Owner): boolean => caller.admin === true || isOwner(caller, owner);

/** Whether a caller may decide the approvals, limits and calls in doubt of an owner's run. */
export const mayApprove = (caller: Caller, owner: Owner): boolean =>
  caller.approves === "all" || caller.approves === (isOwner(caller, owner) ? "own" : "others");

/** Whether a caller decides for other users, and so sees their requests. */
export const isApprover = ({ approves }: Caller): boolean => approves === "all" || approves === "others";

/** Whether a caller may answer in the agent's place in an owner's thread. Its own user never may. */
export const mayOperate = (caller: Caller, owner: Owner): boolean =>
  (caller.admin === true || isApprover(caller)) && !isOwner(caller, owner);

/** Throws unless the caller is an admin. */
export function requireAdmin({ admin }: Caller, what: string): void {
  if (!admin) throw new StepwellError("not_allowed", `Only an admin may ${what}.`);
}

const MINUTE = 60_000;

/** Counts each caller's requests in the current minute. The counts are reset every minute, so the map stays small. */
export function rateLimiter(max: number): (caller: string) => void {
  let [counts, since] = [new Map<string, number>(), 0];
  return (caller) => {
    if (Date.now() - since >= MINUTE) [counts, since] = [new Map(), Date.now()];
    const count = (counts.get(caller) ?? 0) + 1;
    counts.set(caller, count);
    if (count > max)
      throw new StepwellError(
        "too_many_requests",
        `A caller may make at most ${max} requests a minute. Try again later.`,
      );
  };
}
