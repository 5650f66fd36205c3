// The previous release's package writes a store, today's finishes its runs, and the previous one then refuses it.
import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import { copyFileSync, existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { Client, Connection } from "@temporalio/client";
import { beforeAll, expect, onTestFinished, test, vi } from "vitest";
import { launch, project } from "../support/project.ts";
import { program } from "../support/servers.js";
import { newPostgresUrl, serverAt } from "../support/stores.ts";
import { previousRelease } from "./previous-release.ts";

const TODAY = join(import.meta.dirname, "app.js");
const NEWER = expect.stringContaining("newer Stepwell");
const eventually = (check) => vi.waitFor(check, { timeout: 60_000, interval: 200 });

let [previous, previousCli] = ["", ""];
beforeAll(() => {
  const dir = previousRelease();
  [previous, previousCli] = [join(dir, "app.js"), join(dir, "dist/cli/main.js")];
  copyFileSync(TODAY, previous);
});

/** A SQLite file's bytes and those of its log, or a dump of a PostgreSQL schema. */
function snapshotOf(store) {
  if (!store.startsWith("postgres:")) {
    const bytes = [store, `${store}-wal`].filter(existsSync).map((path) => readFileSync(path));
    return createHash("sha256").update(Buffer.concat(bytes)).digest("hex");
  }
  const [server, schema] = store.split("?schema=");
  const dump = execFileSync(program("pg_dump"), [`--schema=${schema}`, server], { encoding: "utf8", maxBuffer: 1e9 });
  // These lines have a random key.
  return dump.replace(/^\\(un)?restrict .*/gm, "");
}

/** Handles of the open Temporal workflows of some runs, once each run has one. A handle follows one execution. */
async function openWorkflows(address, runs) {
  const connection = await Connection.connect({ address });
  onTestFinished(() => connection.close());
  const client = new Client({ connection }).workflow;
  return eventually(async () => {
    const handles = [];
    for await (const { workflowId, runId } of client.list({ query: "ExecutionStatus = 'Running'" }))
      if (runs.some(({ id }) => workflowId.endsWith(`/${id}`))) handles.push(client.getHandle(workflowId, runId));
    expect(handles).toHaveLength(runs.length);
    return handles;
  });
}

test.each(["SQLite", "PostgreSQL", "PostgreSQL and Temporal"])("an upgrade on %s", async (setUp) => {
  const { dir, read } = project({ "handbook/leave.md": "# Leave\n\nEveryone has 25 days of holiday." });
  const store = setUp === "SQLite" ? join(dir, "runs.db") : newPostgresUrl();
  const address = setUp.endsWith("Temporal") ? serverAt("TEST_TEMPORAL") : "";
  function node(...args) {
    const running = launch(process.execPath, args, { cwd: dir });
    onTestFinished(() => void running.child.kill("SIGKILL"));
    return running;
  }
  async function resultOf(running) {
    const { status, stdout, stderr } = await running;
    expect(status, stderr).toBe(0);
    return JSON.parse(stdout);
  }
  const payments = () => read("payments").trim().split("\n").sort();

  for (const phase of ["crash", "fill"])
    expect(await node(previous, phase, store, address)).toMatchObject({ status: "SIGKILL" });
  // Until the runs are migrated, both releases can use the store.
  for (const app of [TODAY, previous]) expect(await resultOf(node(app, "recall", store))).toHaveLength(1);
  const left = await resultOf(node(previous, "decide", store, address));
  expect(left.map(({ threadId, status, requests }) => [threadId, status, ...requests.map(({ kind }) => kind)])).toEqual(
    [
      ["doubt", "paused", "in_doubt"],
      ["finished", "done"],
      ["cached", "done"],
      ["approval", "paused", "approval"],
      ["approval", "queued"],
      ["nested", "paused", "approval"],
      ["question", "paused", "question"],
      ["limit", "paused", "limit"],
      ["decided", "paused"],
      ["sleeping", "paused"],
      ["undone", "paused"],
      ["crashed", "running"],
    ],
  );
  expect(payments()).toEqual(["A", "E", "G", "H", "crash1", "crash2"]);
  const unfinished = left.filter(({ status }) => status !== "done");
  const workflows = address ? await openWorkflows(address, unfinished) : [];
  const lingering = node(previous, "linger", store);
  await eventually(() => expect(lingering.output.stderr).toContain("open"));

  const { runs, decided, ...found } = await resultOf(node(TODAY, "finish", store, address));
  expect(runs.map(({ id }) => id)).toEqual(left.map(({ id }) => id));
  expect(decided).toEqual(expect.arrayContaining(left.flatMap(({ requests }) => requests.map(({ id }) => id))));
  expect(runs.map(({ threadId, status, text }) => `${threadId} ${status}: ${text}`)).toEqual([
    "doubt done: Got: receipt",
    "finished done: Got: paid A",
    "cached done: Got: 5",
    "approval done: Got: paid B",
    "approval done: Got: paid C",
    "nested done: Got: Got: paid D",
    "question done: Got: Blue",
    "limit done: Got: paid E",
    "decided done: Got: paid F",
    "sleeping done: paid G, paid fee G",
    "undone failed: No seats.",
    "crashed done: Got: receipt",
  ]);
  expect(found).toMatchObject({
    repeats: [/repeat.*paid A/, /repeat.*paid B/, /repeat.*receipt/, /repeat.*receipt/].map((pattern) =>
      expect.stringMatching(pattern),
    ),
    later: ["Got: paid I", "Got: 5"],
    messages: 8,
    recalled: [{ key: "home_city", text: "Lives in 東京, and keeps bees." }],
    rules: [{ text: "Be brief.", pending: true }],
    related: [{ text: "Ann knows Bo" }],
    passages: [{ source: "leave.md", text: expect.stringContaining("25 days") }],
  });
  for (const workflow of workflows) {
    await eventually(async () => expect((await workflow.describe()).status.name).toBe("COMPLETED"));
    const { events } = await workflow.fetchHistory();
    const failures = events.map((event) => event.workflowTaskFailedEventAttributes?.failure?.message).filter(Boolean);
    expect(failures.join()).not.toMatch(/nondeterminism/i);
  }

  const before = snapshotOf(store);
  expect(await resultOf(node(previous, "reopen", store, address))).toEqual({
    runtime: NEWER,
    memory: NEWER,
    documents: NEWER,
  });
  for (const command of [["runs"], ["cancel", runs[0].id], ["memory", "forget", "--user", "ann", "--all"]])
    expect(await node(previousCli, ...command, "--store", store)).toMatchObject({ status: 1, stderr: NEWER });
  lingering.child.kill("SIGUSR2");
  expect(await resultOf(lingering)).toEqual({ run: NEWER, deleteThread: NEWER });
  expect(snapshotOf(store)).toBe(before);
  expect(payments()).toEqual([..."ABCDEFGHI", "crash1", "crash2", "fee G", "undo H"]);
});
