import { expect, test, vi } from "vitest";
import { serve } from "../../../test/support/server.ts";
import { workflow } from "../../index.ts";

const CALLERS = {
  ann: { userId: "ann" },
  clerk: { userId: "clerk", approves: "all" },
  almost: { userId: "eve", signals: "yes" },
  bank: { signals: true },
  admin: { admin: true },
};
const authenticate = (request) => CALLERS[request.headers.get("authorization")?.slice("Bearer ".length)];
const refund = workflow({ name: "refund", run: (_, ctx) => ctx.waitForSignal("confirm", { name: "bank:1" }) });

async function waiting() {
  // With no worker, only the route can continue the run.
  const served = await serve({ agents: [refund], authenticate, concurrency: 0 });
  return { ...served, run: await served.as("ann").run("refund", "Go", { threadId: "t", wait: true }) };
}

test("a signal takes a right of its own, continues the run, and counts once", async () => {
  const { as, run, errors } = await waiting();
  expect(run).toMatchObject({ status: "paused", requests: [], signals: [{ name: "bank:1" }] });
  expect(await as("clerk").inbox()).toEqual([]);
  for (const token of ["ann", "clerk", "almost"])
    await expect(as(token).signal("bank:1", "forged")).rejects.toMatchObject({ status: 403 });
  await expect(as(undefined).signal("bank:1", "forged")).rejects.toMatchObject({ status: 401 });
  expect(await as("bank").signal("bank:1", "paid", { key: "d1" })).toEqual({ status: "delivered", runId: run.id });
  expect(await as("admin").signal("bank:1", "paid", { key: "d1" })).toEqual({ status: "repeat", runId: run.id });
  await vi.waitFor(async () => expect((await as("ann").get(run.id)).output).toBe("paid"), 15_000);
  await expect(as("bank").signal("stepwell:x")).rejects.toMatchObject({ status: 400 });
  await expect(as("bank").signal("x", "y".repeat(300_000))).rejects.toMatchObject({ status: 413 });
  expect(errors).toEqual([]);
});

test("a caller who only sends signals is refused on every other route", async () => {
  const { as, send, run } = await waiting();
  const { paths } = await as("admin").request("GET", "openapi.json");
  const open = [];
  for (const [path, methods] of Object.entries(paths))
    for (const method of Object.keys(methods)) {
      const body = method === "post" ? {} : undefined;
      const { status } = await send(method, path.replace("{id}", run.id), body, { authorization: "Bearer bank" });
      if (status !== 403) open.push(path);
    }
  expect(open).toEqual(["/v1/signals"]);
});

test("a chat message is never taken for the signal", async () => {
  const { as, send, run } = await waiting();
  const messages = [{ id: "m", role: "user", parts: [{ type: "text", text: "Any news?" }] }];
  const response = await send("POST", "/v1/chat", { id: "t", messages }, { authorization: "Bearer ann" });
  expect(response.status).not.toBe(404);
  await response.text();
  expect(await as("ann").get(run.id)).toMatchObject({ status: "paused", signals: run.signals });
});
