import { hasToken, isLoopback } from "../http/access.ts";
import { StepwellError } from "../journal/errors.ts";
import type { Awaitable } from "../tool/tool.ts";

/** Who has made a request, and what they may do. With only a `userId`, they see their own runs and approve nothing. */
export interface Caller {
  userId?: string;
  /** Whose approvals, limits and calls in doubt they may decide. */
  approves?: "own" | "all";
  /** Sees and changes everyone's runs and memory, and reads prompts. That alone approves nothing. */
  admin?: boolean;
}

/** Who may use a server. With neither `token` nor `authenticate`, whoever is on this machine may do everything. */
export interface AccessOptions {
  /** A bearer token that may do everything. */
  token?: string;
  /** Says who has made a request, or gives nothing to turn it away. */
  authenticate?(request: Request): Awaitable<Caller | null | undefined>;
  /** Other sites whose pages may call the server. */
  origins?: readonly string[];
}

const OPERATOR: Caller = { admin: true, approves: "all" };

const hostOf = (request: Request) => request.headers.get("host") ?? new URL(request.url).host;

/** Whether a server lets anybody in who can reach it on loopback. */
export const isOpen = ({ token, authenticate }: AccessOptions): boolean => !token && !authenticate;

/** Turns away other sites' pages and, if the server is open, all that is not from this machine. `address` is the socket's. */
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

/** Who has made a request, if anyone known. */
export async function identify(request: Request, options: AccessOptions): Promise<Caller | undefined> {
  if (isOpen(options) || (options.token && hasToken(request, options.token))) return OPERATOR;
  const found = await options.authenticate?.(request);
  if (!found) return undefined;
  const { userId, approves, admin } = found;
  // To a query, no user would mean every user.
  const isNamed = typeof userId === "string" && userId !== "";
  if (isNamed || (userId === undefined && admin === true)) return { userId, approves, admin: admin === true };
  throw new Error("authenticate() must give { userId }, with text as the id, or { admin: true }, or nothing.");
}

/** Whether something of a user is for a caller's eyes. */
export const maySee = ({ admin, userId }: Caller, owner: string | undefined): boolean =>
  admin === true || (owner !== undefined && owner === userId);

/** Refuses what only an admin may do. */
export function requireAdmin({ admin }: Caller, what: string): void {
  if (!admin) throw new StepwellError("not_allowed", `Only an admin may ${what}.`);
}
