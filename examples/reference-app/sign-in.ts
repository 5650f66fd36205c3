// A demonstration's sign-in: anyone can choose who they are. Replace this file with your own sessions.
import { Hono } from "hono";
import { setSignedCookie } from "hono/cookie";
import { csrf } from "hono/csrf";
import { parseSigned } from "hono/utils/cookie";
import type { Caller } from "stepwell/server";
import type { Shop } from "./shops.ts";

/** Each role's cookie has its own path, so one browser can be a customer in one tab and staff in another. */
export const PATHS = { customer: "/api", staff: "/studio" };

export function sessions(shops: Shop[], secret: string) {
  const accounts = new Map(
    shops.flatMap((shop) => shop.people.map((person) => [`${shop.id}/${person.id}`, { shop, person }])),
  );

  const routes = new Hono()
    .get("/", (c) => c.json(shops.map(({ id, name, people }) => ({ id, name, people }))))
    .post("/", csrf(), async (c) => {
      const account = String((await c.req.formData()).get("account"));
      const role = accounts.get(account)?.person.role;
      if (!role) return c.text("There is no such account.", 400);
      await setSignedCookie(c, "session", account, secret, { path: PATHS[role], httpOnly: true, sameSite: "Lax" });
      return c.redirect(role === "staff" ? `${PATHS.staff}#/inbox` : "/chat", 303);
    });

  async function accountOf(request: Request) {
    const { session } = await parseSigned(request.headers.get("cookie") ?? "", secret, "session");
    return accounts.get(session || "");
  }

  /** Customers see their own chats and approve nothing. Staff see and approve everything in their own shop. */
  async function authenticate(request: Request): Promise<Caller | undefined> {
    const account = await accountOf(request);
    if (!account) return undefined;
    const caller = { tenantId: account.shop.id, userId: account.person.id };
    return account.person.role === "staff" ? { ...caller, admin: true, approves: "others" } : caller;
  }

  return { routes, accountOf, authenticate };
}
