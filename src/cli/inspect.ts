import { systemHost } from "../engine/host.ts";
import { isHeld } from "../engine/lease.ts";
import { createRuntime } from "../index.ts";
import { findRun, readHeader } from "../journal/look-up.ts";
import type { RunSummary, Store } from "../journal/store.ts";
import { describeTime, dollars } from "../journal/words.ts";
import { type RecordedRun, readThread } from "../runtime/copy.ts";
import { requestAt } from "../runtime/history.ts";
import { UNFINISHED } from "../runtime/order.ts";
import { withoutSecrets } from "../stores/location.ts";
import { describeRequest } from "./decisions.ts";
import { count, EXIT, type Flags, nextCommand } from "./flags.ts";
import { nextSteps } from "./follow.ts";
import { complete, withExistingStore } from "./launch.ts";
import { describeUsage, oneLine, paint, print, printJson, STATUS_STYLES, say, widthOf } from "./terminal.ts";
import { drawTree } from "./tree.ts";

const { stdout } = process;

/** `stepwell runs`. */
export function runs(_: string[], flags: Flags): Promise<number> {
  const limit = count(flags.limit, "--limit");
  return withExistingStore(flags, async (store) => {
    const found = await store.runs({ threadId: flags.thread, limit, newestFirst: true });
    if (flags.json) printJson(found);
    else if (found.length === 0)
      say(`No runs in ${withoutSecrets(flags.store)}. Start one with: stepwell run "<task>"`);
    else
      printTable([
        ["RUN", "STATUS", "AGENT", "STARTED", "TOKENS", "COST", "INPUT"],
        ...(await Promise.all(found.map((run) => rowOf(store, run)))),
      ]);
    return EXIT.done;
  });
}

async function rowOf(store: Store, run: RunSummary): Promise<string[]> {
  const { inputTokens, outputTokens, usd } = run.usage;
  const { fork, isCopy } = await readHeader(store, run.id);
  // The list only learns what a run has used when it comes to rest.
  const used =
    run.status === "running"
      ? ["", ""]
      : [(inputTokens + outputTokens).toLocaleString("en-US"), usd === null ? "unknown" : dollars(usd)];
  return [
    run.id,
    await shownStatus(store, run),
    oneLine(run.agent, 20) + (fork ? " (fork)" : isCopy ? " (copy)" : ""),
    `${describeTime(Date.now() - run.createdAt)} ago`,
    ...used,
    run.title,
  ];
}

/** A run that says it is running, and has no worker, has been killed. */
async function shownStatus(
  store: Store,
  { status, threadId }: Pick<RunSummary, "status" | "threadId">,
): Promise<string> {
  return status === "running" && !isHeld(await store.lease(threadId), systemHost()) ? "interrupted" : status;
}

/** Prints rows in columns. The first is the heading, and the last column is cut to the screen. */
export function printTable(rows: string[][]): void {
  const widths = (rows[0] ?? []).map((_, column) =>
    rows.reduce((most, row) => Math.max(most, row[column]?.length ?? 0), 0),
  );
  for (const [index, row] of rows.entries()) {
    const cells = row.slice(0, -1).map((cell, column) => cell.padEnd(widths[column] ?? 0));
    const last = oneLine(row.at(-1), Math.max(20, widthOf(stdout) - cells.join("  ").length - 3));
    if (index > 0) cells[1] = paint(STATUS_STYLES[row[1] ?? ""] ?? "dim", cells[1] ?? "", stdout);
    const line = [...cells, last].join("  ");
    print(index === 0 ? paint("dim", line, stdout) : line);
  }
}

/** `stepwell show`. */
export function show([prefix = ""]: string[], flags: Flags): Promise<number> {
  return withExistingStore(flags, async (store) => {
    const run = await (await createRuntime({ store })).get(await complete(store, "run", prefix));
    if (flags.prompt !== undefined) {
      const path = /^\d+$/.test(flags.prompt) ? `turn/${flags.prompt}` : flags.prompt.replace(/\/model$/, "");
      printJson(await requestAt(store, run, /\/compact\/\d+$/.test(path) ? path : `${path}/model`));
      return EXIT.done;
    }
    if (flags.export) return (await import("./replay.ts")).exportRun(store, run.id, flags);
    const thread = await readThread(store, run);
    const { events } = thread.at(-1) as RecordedRun;
    const diagnosis = (await import("../evals/diagnose.ts")).diagnose(thread);
    if (flags.json) {
      printJson({ ...run, diagnosis, events });
      return EXIT.done;
    }
    const status = await shownStatus(store, run);
    const facts = [`run ${run.id}`, `thread ${oneLine(run.threadId, 40)}`, describeUsage(run.usage)];
    print(
      `${paint("bold", oneLine(run.agent, 60), stdout)} · ${paint(STATUS_STYLES[status] ?? "yellow", status, stdout)} · ${facts.join(" · ")}`,
    );
    if (run.forkOf)
      print(paint("dim", `A fork of run ${run.forkOf.runId}, from ${oneLine(run.forkOf.path, 200)}`, stdout));
    for (const line of drawTree(events)) print(line);
    if (diagnosis) {
      const { block, evidence, path } = diagnosis;
      print(
        `\nLikely block: ${paint("cyan", block, stdout)}. ${oneLine(evidence, 400)}${path ? paint("dim", ` (${oneLine(path, 200)})`, stdout) : ""}`,
      );
    }
    if (Object(events[0]).isCopy) return EXIT.done;
    const resume = nextCommand(`resume ${run.id}`, flags);
    const [first] =
      status === "queued" ? await store.runs({ threadId: run.threadId, status: UNFINISHED, limit: 1 }) : [];
    if (status === "interrupted") say(`To go on: ${resume}`);
    else if (first?.id === run.id) say(`It waits for a worker that is free and knows its agent. Or: ${resume}`);
    else for (const line of nextSteps(run, flags)) say(line);
    return EXIT.done;
  });
}

/** `stepwell inbox`. */
export function inbox(_: string[], flags: Flags): Promise<number> {
  const limit = count(flags.limit, "--limit");
  return withExistingStore(flags, async (store) => {
    const found = await store.requests({ open: true, limit: limit + 1 });
    const page = found.slice(0, limit);
    if (flags.json) printJson(page);
    else if (page.length === 0) say("Nothing is waiting.");
    for (const [index, request] of flags.json ? [] : page.entries()) {
      const run = await findRun(store, request.runId);
      const facts = [
        request.kind.replace("_", " "),
        run?.agent,
        `run ${request.runId}`,
        request.path,
        `${describeTime(Date.now() - request.createdAt)} ago`,
      ];
      print(`${index > 0 ? "\n" : ""}${paint("dim", oneLine(facts.join(" · "), 300), stdout)}`);
      for (const line of describeRequest(request, flags, stdout)) print(line);
    }
    if (found.length > limit) say("There are more. Raise --limit to see them.");
    return EXIT.done;
  });
}
