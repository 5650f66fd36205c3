import { withoutSecrets } from "../../adapters/stores/location.ts";
import { requestAt } from "../../core/context/requests.ts";
import { UNFINISHED } from "../../core/journal/events.ts";
import type { RunSummary } from "../../core/journal/indexes.ts";
import type { Store } from "../../core/journal/store.ts";
import { findRun, readHeader } from "../../core/journal/store.ts";
import { requestsForPeople } from "../../core/runtime/inbox.ts";
import { loadRun } from "../../core/thread/checkpoint.ts";
import { toListed } from "../../core/thread/run.ts";
import { displayStatusOf } from "../../core/thread/status.ts";
import { type RecordedRun, RunView, readRuns } from "../../core/thread/view.ts";
import { describeCost, describeTime } from "../../util/format.ts";
import { withReports } from "./background.ts";
import { describeRequest } from "./decisions.ts";
import { count, EXIT, type Flags, nextCommand } from "./flags.ts";
import { stepsAmong } from "./follow.ts";
import { resolveId, withExistingStore } from "./launch.ts";
import { labelOf } from "./run-labels.ts";
import { describeUsage, oneLine, paint, print, printJson, STATUS_STYLES, say } from "./terminal.ts";
import { drawTree } from "./tree.ts";

const { stdout } = process;

/** `stepwell runs`. */
export function runs(_: string[], flags: Flags): Promise<number> {
  const limit = count(flags.limit, "--limit");
  return withExistingStore(flags, async (store) => {
    const found = await store.runs({ tenantId: flags.tenant, threadId: flags.thread, limit, newestFirst: true });
    if (flags.json) printJson(found.map(({ isBackground: _, ...run }) => ({ ...run, status: toListed(run).status })));
    else if (found.length === 0)
      say(`No runs in ${withoutSecrets(flags.store)}. Start one with: stepwell run "<task>"`);
    else
      (await import("./table.ts")).printTable([
        ["RUN", "STATUS", "AGENT", "STARTED", "TOKENS", "COST", "INPUT"],
        ...(await Promise.all(found.map((run) => rowOf(store, run)))),
      ]);
    return EXIT.done;
  });
}

async function rowOf(store: Store, run: RunSummary): Promise<string[]> {
  const { inputTokens, outputTokens } = run.usage;
  const header = await readHeader(store, run.id);
  const { fork, isCopy } = header;
  const label = labelOf(header);
  // The run list gets a run's usage only when the run pauses or ends.
  const used =
    run.status === "running"
      ? ["", ""]
      : [(inputTokens + outputTokens).toLocaleString("en-US"), describeCost(run.usage)];
  return [
    run.id,
    await displayStatusOf(store, run),
    (run.tenantId === undefined ? "" : `${oneLine(run.tenantId, 20)}/`) +
      oneLine(run.agent, 20) +
      (fork ? " (fork)" : isCopy ? " (copy)" : ""),
    `${describeTime(Date.now() - run.createdAt)} ago`,
    ...used,
    label === undefined ? run.title : `(${oneLine(label, 120)})${header.operator ? ` ${run.title}` : ""}`.trim(),
  ];
}

/** `stepwell show`. */
export function show([prefix = ""]: string[], flags: Flags): Promise<number> {
  return withExistingStore(flags, async (store) => {
    const run = (await loadRun(store, await resolveId(store, "run", prefix))).toRun();
    if (flags.prompt !== undefined) {
      const path = /^\d+$/.test(flags.prompt) ? `turn/${flags.prompt}` : flags.prompt.replace(/\/model$/, "");
      printJson(await requestAt(store, run, /\/compact\/\d+$/.test(path) ? path : `${path}/model`));
      return EXIT.done;
    }
    if (flags.export) return (await import("./replay.ts")).exportRun(store, run.id, flags);
    const thread = await readRuns(store, run.id);
    const view = new RunView(thread.at(-1) as RecordedRun);
    const diagnosis = (await import("../../features/evals/diagnose.ts")).diagnose(thread);
    const status = await displayStatusOf(store, (await findRun(store, run.id)) as RunSummary);
    if (flags.json) {
      printJson({ ...run, diagnosis, events: view.events });
      return EXIT.done;
    }
    const tenant = run.tenantId === undefined ? [] : [`tenant ${oneLine(run.tenantId, 40)}`];
    const facts = [
      `run ${run.id}`,
      ...tenant,
      `thread ${oneLine(run.threadId, 40)}`,
      describeUsage(run.usage),
      describeTime(view.duration),
    ];
    print(
      `${paint("bold", oneLine(run.agent, 60), stdout)} · ${paint(STATUS_STYLES[status] ?? "yellow", status, stdout)} · ${facts.join(" · ")}`,
    );
    if (run.forkOf)
      print(paint("dim", `A fork of run ${run.forkOf.runId}, from ${oneLine(run.forkOf.path, 200)}`, stdout));
    const label = labelOf(view.header);
    if (label) print(paint("dim", oneLine(label, 500), stdout));
    else if (run.schedule) print(paint("dim", `Started by the schedule ${oneLine(run.schedule.id, 200)}`, stdout));
    for (const line of drawTree(view)) print(line);
    const family = await withReports(store, run);
    for (const { id, status } of family.slice(1))
      print(paint("dim", `Reported in run ${id}, which is ${status}`, stdout));
    if (diagnosis) {
      const { block, evidence, path } = diagnosis;
      print(
        `\nLikely block: ${paint("cyan", block, stdout)}. ${oneLine(evidence, 400)}${path ? paint("dim", ` (${oneLine(path, 200)})`, stdout) : ""}`,
      );
    }
    if (view.header.isCopy) return EXIT.done;
    const resume = nextCommand(`resume ${run.id}`, flags);
    const [first] =
      status === "queued" ? await store.runs({ threadId: run.threadId, status: UNFINISHED, limit: 1 }) : [];
    if (status === "interrupted") say(`To continue: ${resume}`);
    else if (first?.id === run.id)
      say(`The run is waiting for a free worker that has its agent. To execute it now: ${resume}`);
    else for (const line of family.flatMap((each) => stepsAmong(run, each, flags))) say(line);
    return EXIT.done;
  });
}

/** `stepwell inbox`. */
export function inbox(_: string[], flags: Flags): Promise<number> {
  const limit = count(flags.limit, "--limit");
  return withExistingStore(flags, async (store) => {
    const found = await requestsForPeople(store, { tenantId: flags.tenant, limit: limit + 1 });
    const page = found.slice(0, limit);
    if (flags.json) printJson(page);
    else if (page.length === 0) say("Nothing is waiting.");
    for (const [index, request] of flags.json ? [] : page.entries()) {
      const run = await findRun(store, request.runId);
      const facts = [
        request.kind.replace("_", " "),
        run?.tenantId && `tenant ${run.tenantId}`,
        ...(request.kind === "escalation" ? [`thread ${run?.threadId}`] : [run?.agent, `run ${request.runId}`]),
        request.path,
        `${describeTime(Date.now() - request.createdAt)} ago`,
      ];
      print(`${index > 0 ? "\n" : ""}${paint("dim", oneLine(facts.filter(Boolean).join(" · "), 300), stdout)}`);
      for (const line of describeRequest(request, flags, stdout)) print(line);
    }
    if (found.length > limit) say("There are more. Raise --limit to see them.");
    return EXIT.done;
  });
}
