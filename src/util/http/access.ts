import { timingSafeEqual } from "node:crypto";
import { invalidOption } from "../errors.ts";
import { hash } from "../hash.ts";

/** Whether a host name or an address means this machine alone. */
export const isLoopback = (host: string): boolean => /^(localhost|127(\.\d{1,3}){3}|\[?::1\]?)$/i.test(host);

/** Whether a request carries a bearer token. The comparison takes constant time. */
export function hasToken({ headers }: Request, token: string): boolean {
  const digest = (text: string) => Buffer.from(hash(text));
  return timingSafeEqual(
    digest(headers.get("authorization")?.replace(/^bearer +/i, "Bearer ") ?? ""),
    digest(`Bearer ${token}`),
  );
}

/** An environment variable that is not set must not leave a server open. */
export function checkToken(options: { token?: string }): void {
  if ("token" in options && (typeof options.token !== "string" || !options.token.trim()))
    throw invalidOption("A server's token must be a non-empty string. Is its environment variable set?");
}
