// The global setup of Studio's tests: one large store, which each test file copies.
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { scriptedModel } from "../../src/features/testing/index.ts";
import { agent, createRuntime, model, tool } from "../../src/index.ts";

export const [RUNS, REQUESTS, USERS] = [2000, 300, 300];

/** Refunds on "Refund order 7", fails on "Fail", and otherwise answers. `paid` holds the arguments of each refund. */
export function shop() {
  const paid = [];
  const refund = tool({
    description: "Refund an order.",
    inputSchema: {
      type: "object",
      properties: { orderId: { type: "string" }, amount: { type: "number" } },
      required: ["orderId", "amount"],
    },
    needsApproval: true,
    execute: (input) => `paid ${input.amount}, refund ${paid.push(input)}`,
  });
  const script = scriptedModel(({ prompt, results }) => {
    const said = prompt.findLast(({ role }) => role === "user").content.at(-1).text;
    const [, orderId] = /^Refund order (\S+)/.exec(said) ?? [];
    const usage = { inputTokens: 1000, outputTokens: 100 };
    if (said.startsWith("Fail")) throw new Error("The warehouse is unreachable.");
    if (results.length > 0) return { text: `The refund: ${results}.`, usage };
    if (!orderId) return { text: `About "${said}": it ships tomorrow.`, usage };
    const toolCalls = [{ toolName: "refund", input: { orderId, amount: 120 } }];
    return { text: `Order ${orderId} arrived broken, so the policy allows a full refund.`, toolCalls, usage };
  });
  const priced = model(script, { price: { input: 3, output: 15 }, retries: 0 });
  return Object.assign(agent({ name: "shop", model: priced, tools: { refund } }), { paid });
}

/**
 * Run `n` is of `user-<n % 300>`, in the thread `thread-<n>` of the tenant `acme`. The first 300 wait for the approval of
 * "Refund order A-<n>". Of the others, every 50th has failed, and the rest have answered "Where is parcel P-<n>?".
 */
async function fill(store) {
  const subject = shop();
  const runtime = await createRuntime({ store, agents: [subject], onError() {} });
  const start = (n) => {
    const input =
      n < REQUESTS ? `Refund order A-${n}` : n % 50 === 0 ? `Fail on parcel P-${n}` : `Where is parcel P-${n}?`;
    return runtime.run(subject, input, { tenantId: "acme", userId: `user-${n % USERS}`, threadId: `thread-${n}` });
  };
  for (let n = 0; n < REQUESTS; n++) await start(n);
  for (let n = REQUESTS; n < RUNS; n += 20) await Promise.all(Array.from({ length: 20 }, (_, more) => start(n + more)));
  await runtime.close();
}

export default async function setup(project) {
  const folder = mkdtempSync(join(tmpdir(), "stepwell-filled-"));
  let store = join(folder, "runs.db");
  if (project.config.env.TEST_STORE === "postgres") {
    const { sql } = await import("./servers.js");
    await sql(process.env.TEST_POSTGRES, "DROP DATABASE IF EXISTS filled");
    await sql(process.env.TEST_POSTGRES, "CREATE DATABASE filled");
    store = process.env.TEST_POSTGRES.replace(/postgres$/, "filled");
  }
  await fill(store);
  project.provide("filledStore", store);
  return () => rmSync(folder, { recursive: true });
}
