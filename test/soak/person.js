// A customer or a member of staff, who reaches the application only over HTTP.
import { setTimeout as delay } from "node:timers/promises";
import { createClient } from "stepwell/client";
import { CUSTOMERS, marksIn } from "./world.js";

/** How long anyone waits for something that should happen, before it counts as lost. */
export const PATIENCE_MS = 120_000;

/** Polls until `read` gives something. */
export async function until(what, read) {
  for (const deadline = Date.now() + PATIENCE_MS; Date.now() < deadline; await delay(500)) {
    const value = await read();
    if (value) return value;
  }
  throw new Error(`Waited in vain for ${what}.`);
}

/** Signs in. `route` chooses the process for each request, as a load balancer would. */
export async function signIn({ server, check }, shop, id, route = () => server) {
  const form = { method: "POST", headers: { origin: server.url }, redirect: "manual" };
  const body = new URLSearchParams({ account: `${shop}/${id}` });
  const signedIn = await fetch(`${server.url}/sign-in`, { ...form, body });
  const [cookie] = signedIn.headers.get("set-cookie").split(";");
  const withCookie = (init) => ({ ...init, headers: { ...init.headers, cookie } });
  const isStaff = !CUSTOMERS.includes(id);

  function checkOwn(text, path) {
    const foreign = marksIn(text).filter((each) => each.shop !== shop || !(isStaff || each.customer === id));
    check("ownResponse", foreign.length === 0, { shop, id, path, foreign });
  }

  /** If a worker dies before it has answered, the request is sent again to the server that stays. */
  async function send(path, init = {}, target = route()) {
    try {
      const signal = AbortSignal.timeout(PATIENCE_MS);
      const response = await fetch(target.url + path, withCookie({ ...init, signal }));
      const text = await response.text();
      checkOwn(text, path);
      if (response.status >= 500) check("noError", false, { path, status: response.status, text });
      return { status: response.status, headers: response.headers, text, target };
    } catch (error) {
      if (target === server || error.name === "TimeoutError") throw error;
      return { ...(await send(path, init, server)), isRepeat: true };
    }
  }

  const client = createClient({
    url: isStaff ? "/studio" : "/api",
    async fetch(path, init) {
      const { text, status } = await send(path, init);
      return new Response(text, { status });
    },
  });
  const streams = createClient({ url: `${server.url}/api`, fetch: (url, init) => fetch(url, withCookie(init)) });

  return {
    ...client,
    send,
    async *threadEvents(threadId, options) {
      for await (const event of streams.threadEvents(threadId, options)) {
        checkOwn(JSON.stringify(event), "events");
        yield event;
      }
    },
  };
}
