import { createClient } from "../client/index.ts";
import type { Caller } from "../server/access.ts";

/** The caller, as `/v1/me` gives them. */
export type Me = Caller & { hasMemory: boolean };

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
