import { hasToken, isLoopback } from "../http/access.ts";

/** Who may use a server over HTTP. */
export interface Access {
  /** A bearer token that every request must carry. Without one, only requests to a loopback name are served. */
  token?: string;
}

const isOurs = (url: string) => URL.canParse(url) && isLoopback(new URL(url).hostname);

/** The response for a request that may not be served. A page of another site can reach loopback, but not under our name. */
export function refuse(request: Request, { token }: Access): Response | undefined {
  const { headers, url } = request;
  const deny = (status: number, message: string) =>
    Response.json(
      { jsonrpc: "2.0", id: null, error: { code: -32000, message } },
      { status, headers: status === 401 ? { "www-authenticate": "Bearer" } : {} },
    );
  if (token) return hasToken(request, token) ? undefined : deny(401, "It needs its bearer token.");
  const [host, origin] = [headers.get("host"), headers.get("origin")];
  const isLocal = isOurs(host === null ? url : `http://${host}`) && (origin === null || isOurs(origin));
  return isLocal ? undefined : deny(403, "Without a token, only loopback is served.");
}
