import type { Awaitable } from "../../core/tool/tool.ts";
import type { ListedRun, Request as RunRequest } from "../../index.ts";
import { StepwellError } from "../../util/errors.ts";
import { hasToken, isLoopback } from "../../util/http/access.ts";

/**
 * The identity and rights of a request's sender. A caller with only a `userId` sees their own runs and approves
 * nothing.
 */
export interface Caller {
  userId?: string;
  /**
   * Whose approvals, limits and calls in doubt they may decide. `"others"` is everyone's but their own. With that or
   * `"all"` they may also operate a thread that is escalated or taken over.
   */
  approves?: "own" | "others" | "all";
  /** For requests whose approvers need a role. */
  roles?: readonly string[];
  /** May send any signal. A caller who has only this needs no `userId`, and can do nothing else. */
  signals?: boolean;
  /** Sees and changes everyone's runs and memory, and reads prompts. It may send signals, and alone approves nothing. */
  admin?: boolean;
}

/** Who may use a server. With neither `token` nor `authenticate`, whoever is on this machine may do everything. */
export interface AccessOptions {
  /** A bearer token that may do everything. */
  token?: string;
  /** Identifies the sender of a request, or returns nothing to reject it. */
  authenticate?(request: Request): Awaitable<Caller | null | undefined>;
  /** Narrows the right to approve: a caller who has it decides, and is listed, only the requests for which this gives `true`. */
  canDecide?(subject: { caller: Caller; request: RunRequest; run: ListedRun }): Awaitable<boolean>;
  /** Other sites whose pages may call the server. */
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
    const why = address === undefined ? ", and the app around this server does not say where a request is from" : "";
    throw new StepwellError("wrong_host", `Without a token or an authenticate hook, only loopback is served${why}.`);
  }
  if (origin !== null && !options.origins?.includes(origin) && !(URL.canParse(origin) && new URL(origin).host === host))
    throw new StepwellError(
      "wrong_origin",
      "Pages of that origin may not call this server. Add it to the server's origins.",
    );
}

/** The caller of a request, or nothing if it is not authenticated. */
export async function identify(request: Request, options: AccessOptions): Promise<Caller | undefined> {
  if (isOpen(options) || (options.token && hasToken(request, options.token))) return OPERATOR;
  const found = await options.authenticate?.(request);
  if (!found) return undefined;
  const { userId, approves, roles } = found;
  // A text would grant every role that is a part of it.
  if (roles !== undefined && !Array.isArray(roles)) throw new Error("authenticate() must give roles as a list.");
  const [admin, signals] = [found.admin === true, found.signals === true];
  // In a query, a missing user id would match every user.
  const isNamed = typeof userId === "string" && userId !== "";
  if (isNamed || (userId === undefined && (admin || signals)))
    return { userId, approves, admin, ...(roles && { roles }), ...(signals && { signals }) };
  throw new Error(
    "authenticate() must give { userId }, with text as the id, { admin: true }, { signals: true } or nothing.",
  );
}

/** Whether a caller is a system that only sends signals. No other route may serve it: a query for no user finds every user. */
export const isOnlySender = ({ userId, admin }: Caller): boolean => userId === undefined && !admin;

/** Whether a caller may see data that belongs to `owner`. */
export const maySee = ({ admin, userId }: Caller, owner: string | undefined): boolean =>
  admin === true || (owner !== undefined && owner === userId);

/** Whether a caller may decide the approvals, limits and calls in doubt of a run that belongs to `owner`. */
export const mayApprove = ({ approves, userId }: Caller, owner: string | undefined): boolean =>
  approves === "all" || approves === (userId !== undefined && owner === userId ? "own" : "others");

/** Whether a caller decides for other users, and so sees their requests. */
export const isApprover = ({ approves }: Caller): boolean => approves === "all" || approves === "others";

/** Whether a caller may answer in the agent's place in a thread that belongs to `owner`. Its own user never may. */
export const mayOperate = (caller: Caller, owner: string | undefined): boolean =>
  (caller.admin === true || isApprover(caller)) && (caller.userId === undefined || caller.userId !== owner);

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
    if (count > max) throw new StepwellError("too_many_requests", `A caller may make ${max} requests a minute.`);
  };
}
