import { createClient } from "../client/index.ts";
import type { Caller, Owner } from "../server/access.ts";

/** The caller, as `/v1/me` gives them. */
export type Me = Caller & { hasMemory: boolean; maxBodyBytes: number };

const TOKEN = "stepwell-token";

/** Whether a header can carry a text. `fetch` refuses anything else with the same error as for a server that is down. */
export const isToken = (text: string): boolean => /^[\x20-\x7e]+$/.test(text);

/** The token of this tab, if someone has signed in with one. */
export const token = [sessionStorage.getItem(TOKEN) ?? ""].find(isToken);

/** The server that has served this page. */
export const api = createClient({ url: location.pathname, token });

/** Keeps a token or forgets it. The page loads again at the same address, so nothing of the last caller's data stays. */
export function signIn(next: string | undefined): void {
  if (next) sessionStorage.setItem(TOKEN, next);
  else sessionStorage.removeItem(TOKEN);
  location.reload();
}

/** Whether something is the caller's own. */
export const isOwner = (me: Me, { tenantId, userId }: Owner): boolean =>
  userId === me.userId && tenantId === me.tenantId;

/** The path of one of a thread's routes. */
export const threadPath = (threadId: string, route: string): string =>
  `threads/${encodeURIComponent(threadId)}/${route}`;

/** A random id. `crypto.randomUUID` is missing where a page is served without TLS. */
export const newKey = (): string =>
  [...crypto.getRandomValues(new Uint8Array(12))].map((byte) => byte.toString(16).padStart(2, "0")).join("");
