// The server under load, in a process of its own: many streamed runs at once, a long list, and a long run.
import assert from "node:assert/strict";
import { fork } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { setTimeout as delay } from "node:timers/promises";
import { chromium } from "playwright-core";
import { agent, tool } from "stepwell";
import { createClient } from "stepwell/client";
import { createServer } from "stepwell/server";
import { SqliteStore } from "../../build/adapters/stores/sqlite.js";
import { median, modelFor, newStorePath, report } from "../support.js";

const [RUNS, TURNS, STORED, LONG] = [1000, 10, 100_000, 1000];
const CHROMIUM = "/usr/bin/chromium";

/** A model that streams 20 words and then its call, after `wait` milliseconds. */
function streaming(calls, wait) {
  const plain = modelFor(calls);
  async function* parts(options) {
    const { content, finishReason, usage } = await plain.doGenerate(options);
    if (wait) await delay(wait);
    yield { type: "text-start", id: "0" };
    for (let word = 0; word < 20; word++) yield { type: "text-delta", id: "0", delta: "word " };
    yield* [{ type: "text-end", id: "0" }, ...content.filter(({ type }) => type === "tool-call")];
    yield { type: "finish", finishReason, usage };
  }
  return { ...plain, doStream: async (options) => ({ stream: ReadableStream.from(parts(options)) }) };
}

async function serve(store) {
  const tools = { work: tool({ effect: "read", execute: ({ n }) => `${n} `.padEnd(1000, "result ") }) };
  const agents = [
    agent({ name: "short", model: streaming(TURNS - 1, 50), tools }),
    agent({
      name: "long",
      model: streaming(LONG - 1, 0),
      tools,
      limits: { turns: LONG },
      context: { budget: Infinity },
    }),
  ];
  process.send(await (await createServer({ store, agents })).listen({ port: 0 }));
  process.on("message", () => process.send(process.resourceUsage().maxRSS / 1024)).on("disconnect", process.exit);
}

async function timed(rounds, work) {
  const times = [];
  for (let round = 0; round < rounds; round++) {
    const start = performance.now();
    await work();
    times.push(performance.now() - start);
  }
  return median(times);
}

async function measure(path) {
  const child = fork(new URL(import.meta.url), [path], { execArgv: [] });
  const [url] = await once(child, "message");
  const client = createClient({ url });

  async function watched() {
    const { id } = await client.run("short", "Go.");
    let [text, last] = ["", undefined];
    for await (last of client.events(id)) if (last.type === "text-delta") text += last.text;
    return last.status === "done" && text === "word ".repeat(20 * TURNS);
  }
  let whole = [];
  const ms = await timed(1, async () => {
    whole = await Promise.all(Array.from({ length: RUNS }, watched));
  });
  child.send("memory");
  report("of 1,000 concurrent streamed runs, lost or garbled", whole.filter((isWhole) => !isWhole).length, "runs", 1);
  report("the server's peak memory", (await once(child, "message"))[0], "MB", 400);
  report("the time for them all", ms / 1000, "s");

  const store = await SqliteStore.open(path);
  const events = (await store.read((await client.runs())[0].id)).filter(({ type }) =>
    /^run-(created|ended)$/.test(type),
  );
  for (let count = RUNS; count < STORED; count++) {
    const [created, ended] = events;
    await store.append({
      runId: `run-${count}`,
      after: 0,
      events: [{ ...created, threadId: `t${count}`, input: `Order ${count}` }, ended],
    });
  }
  await store.close();
  // That took long, and the client has not yet noticed that its idle connections were closed.
  await delay(100);
  const listing = (query, length) => timed(9, async () => assert.equal((await client.runs(query)).length, length));
  report("the list, with 100,000 runs stored", await listing({}, 50), "ms", 50);
  report("the same with a filter that no run meets", await listing({ status: "failed" }, 0), "ms", 50);

  const { id, status } = await client.run("long", "Go.", { wait: true });
  assert.equal(status, "done");
  report(
    "a 1,000-turn run and its trace, over HTTP",
    await timed(3, () => Promise.all([client.get(id), client.request("GET", `runs/${id}/trace`)])),
    "ms",
    1000,
  );
  if (existsSync(CHROMIUM)) {
    const browser = await chromium.launch({
      executablePath: CHROMIUM,
      args: ["--no-sandbox", "--disable-background-networking"],
    });
    const page = await browser.newPage();
    const open = async () => {
      await page.goto("about:blank");
      await page.goto(`${url}/#/runs/${id}`);
      await page.locator(".waterfall li").first().waitFor();
    };
    report("the same in Studio, until its steps are drawn", await timed(3, open), "ms", 1000);
    await browser.close();
  }
  child.disconnect();
}

await (process.send ? serve(process.argv[2]) : measure(newStorePath()));
