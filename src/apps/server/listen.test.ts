import { Hono } from "hono";
import { expect, onTestFinished, test, vi } from "vitest";
import { gate, spy } from "../../../test/support/helpers.ts";
import { desk } from "../../../test/support/server.ts";
import { createClient } from "../client/index.ts";
import { createServer } from "./index.ts";

async function open(agent = desk()) {
  const server = await createServer({ store: ":memory:", agents: [agent] });
  onTestFinished(server.close);
  return server;
}

test("an app of the user's is served with the server in it, under the server's rules for addresses", async () => {
  const server = await open();
  const app = new Hono().get("/", (c) => c.text("Home")).route("/agents", server);
  await expect(server.listen({ port: 0, host: "0.0.0.0", app })).rejects.toThrow("Give the server a token");
  await expect(server.listen({ port: 0, app: app.fetch })).rejects.toThrow("a fetch method");
  const url = await server.listen({ port: 0, app });
  expect(await (await fetch(url)).text()).toBe("Home");
  expect(await createClient({ url: `${url}/agents` }).run("desk", "Hi", { wait: true })).toMatchObject({ text: "Hi" });
  await server.close();
  await expect(fetch(url)).rejects.toThrow();
});

test("a signal drains the server while the app still answers, and leaves the next signal to Node", async () => {
  const [paying, paid] = [gate(), gate()];
  const refund = spy(() => {
    paying.release();
    return paid;
  });
  const server = await open(desk({}, { tools: { refund } }));
  const app = new Hono().get("/", (c) => c.text("Home")).route("/agents", server);
  const url = await server.listen({ port: 0, app });
  const before = process.listeners("SIGTERM");
  const closed = server.closeOnSignal();
  const running = createClient({ url: `${url}/agents` }).run("desk", "Refund", { wait: true });
  await paying;

  process.listeners("SIGTERM").at(-1)("SIGTERM");
  await vi.waitFor(async () => expect((await fetch(`${url}/agents/healthz`)).status).toBe(503));
  expect([await (await fetch(url)).text(), process.listeners("SIGTERM")]).toEqual(["Home", before]);
  paid.release("paid");
  expect(await running).toMatchObject({ status: "done", text: "It is paid." });
  await closed;
  await expect(fetch(url)).rejects.toThrow();
});

test("closeOnSignal() also resolves after close(), and keeps no listener", async () => {
  const [server, before] = [await open(), process.listeners("SIGINT")];
  await Promise.all([server.closeOnSignal(), server.close(), server.closeOnSignal()]);
  expect(process.listeners("SIGINT")).toEqual(before);
});
