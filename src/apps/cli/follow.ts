import { describeIncomplete } from "../../core/thread/outcome.ts";
import type { LiveRun, Run, Runtime } from "../../index.ts";
import { PERMANENT_ERRORS } from "../../util/errors.ts";
import { describeTime } from "../../util/format.ts";
import { isScreen } from "../../util/progress.ts";
import { askInline, describeRequest } from "./decisions.ts";
import { EXIT, type Flags, nextCommand, quote } from "./flags.ts";
import type { BatchProgress } from "./progress.ts";
import { onSignal } from "./signals.ts";
import {
  describeUsage,
  isInteractive,
  oneLine,
  paint,
  print,
  printJson,
  STATUS_STYLES,
  sanitize,
  say,
} from "./terminal.ts";
import { LiveView } from "./view.ts";

const REQUESTS_SHOWN = 20;

/**
 * Follows a run until it pauses or ends, asks the person at the terminal to decide its requests, and prints the
 * outcome.
 */
export async function follow(
  runtime: Runtime,
  flags: Flags,
  begin: (signal: AbortSignal) => LiveRun,
  batch?: BatchProgress,
): Promise<Run> {
  const startedAt = Date.now();
  let { run, printed, isSuspended } = await watch(runtime, flags, begin, batch);
  let waited = 0;
  while (run.status === "paused" && !run.error && !isSuspended && isInteractive() && !flags.json) {
    const askedAt = Date.now();
    const isDecided = await askInline(runtime, run.requests);
    waited += Date.now() - askedAt;
    if (!isDecided) break;
    const { id } = run;
    ({ run, printed, isSuspended } = await watch(
      runtime,
      flags,
      (signal) => runtime.resumeStream(id, { retry: false, signal }),
      batch,
    ));
  }

  if (flags.json) printJson(batch?.withErrors(run) ?? run);
  else if (
    !batch &&
    run.text &&
    run.text !== printed &&
    (run.status === "done" || run.requests.some(({ kind }) => kind === "limit"))
  ) {
    print(isScreen(process.stdout) ? sanitize(run.text) : run.text);
  }
  const facts = [`run ${run.id}`, describeUsage(run.usage), describeTime(Date.now() - startedAt - waited)];
  say(`${paint(STATUS_STYLES[run.status] ?? "bold", run.status)}${paint("dim", ` · ${facts.join(" · ")}`)}`);
  for (const line of nextSteps(run, flags)) say(line);
  return run;
}

/** The exit status for a run. */
export function statusOf({ outcome }: Run): number {
  if (outcome === undefined) return EXIT.paused;
  return outcome === "succeeded" ? EXIT.done : EXIT.failed;
}

/** Ctrl-C cancels the run, and SIGTERM suspends it. For a batch, both suspend it. */
async function watch(
  runtime: Runtime,
  flags: Flags,
  begin: (signal: AbortSignal) => LiveRun,
  batch: BatchProgress | undefined,
): Promise<{ run: Run; printed: string; isSuspended: boolean }> {
  const interrupt = new AbortController();
  let isSuspended = false;
  const suspend = () => {
    isSuspended = true;
    void runtime.close();
  };
  const cancel = batch ? suspend : () => interrupt.abort();
  const listeners = [onSignal(["SIGINT"], cancel), onSignal(["SIGTERM"], suspend)];
  const view = batch ?? new LiveView(!flags.json);
  try {
    const live = begin(interrupt.signal);
    for await (const event of live) view.show(event);
    return { run: await live.result, printed: view instanceof LiveView ? view.printed : "", isSuspended };
  } finally {
    view.end();
    for (const off of listeners) off();
  }
}

/** What a run that is not done needs, and the commands for it. */
export function nextSteps(run: Run, flags: Flags): string[] {
  const { id, status, outcome, error, requests, signals = [], wakeAt, stopReason } = run;
  const resume = nextCommand(`resume ${id}`, flags);
  const lines = requests.slice(0, REQUESTS_SHOWN).flatMap((request) => describeRequest(request, flags));
  if (requests.length > REQUESTS_SHOWN)
    lines.push(`And ${requests.length - REQUESTS_SHOWN} more. See: ${nextCommand("inbox", flags)}`);
  for (const { name, expiresAt } of signals.slice(0, REQUESTS_SHOWN)) {
    const until = expiresAt === undefined ? "" : ` until ${new Date(expiresAt).toISOString()}`;
    lines.push(
      `It waits for a signal${until}: ${nextCommand(`signal ${oneLine(quote(name), 2100)} <payload>`, flags)}`,
    );
  }
  if (error) lines.push(`${paint("red", "error:")} ${oneLine(error.message, 1000)}`);
  if (error && status !== "cancelled" && !error.undone && !PERMANENT_ERRORS.test(error.code))
    lines.push(`To go on: ${resume}`);
  if (outcome === "incomplete" && stopReason !== "items-failed")
    lines.push(paint("yellow", oneLine(describeIncomplete("The run", stopReason), 300)));
  if (status === "queued") lines.push(`It waits for an earlier run of its thread. See: ${nextCommand("inbox", flags)}`);
  const isWaitsEnd = signals.some(({ expiresAt = 0 }) => expiresAt === wakeAt && expiresAt > Date.now());
  if (status === "paused" && wakeAt !== undefined && requests.length === 0 && !isWaitsEnd) {
    lines.push(
      wakeAt > Date.now()
        ? `It sleeps until ${new Date(wakeAt).toISOString()}. Then: ${resume}`
        : `To go on: ${resume}`,
    );
  }
  return lines;
}
