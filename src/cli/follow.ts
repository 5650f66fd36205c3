import type { LiveRun, Run, Runtime } from "../index.ts";
import { describeTime } from "../journal/words.ts";
import { NO_RETRY } from "../runtime/start.ts";
import { askInline, describeRequest } from "./decisions.ts";
import { EXIT, type Flags, nextCommand } from "./flags.ts";
import type { Progress } from "./progress.ts";
import {
  describeUsage,
  harmless,
  isInteractive,
  isScreen,
  oneLine,
  paint,
  print,
  printJson,
  STATUS_STYLES,
  say,
} from "./terminal.ts";
import { View } from "./view.ts";

/** Failures that resuming cannot mend, because the run would come to the same end. */
const FINAL =
  /^(refused|repetition|too_many_errors|empty_answer|output_truncated|invalid_output|call_rejected|call_in_text|blocked|invalid_plan|invalid_result|context_overflow)$/;

const REQUESTS_SHOWN = 20;

/** Watches a run to its rest, asks a person at the terminal for what it needs, and prints how it ended. */
export async function follow(
  runtime: Runtime,
  flags: Flags,
  begin: (signal: AbortSignal) => LiveRun,
  batch?: Progress,
): Promise<Run> {
  const startedAt = Date.now();
  let { run, printed, isPutDown } = await watch(runtime, flags, begin, batch);
  let waited = 0;
  while (run.status === "paused" && !run.error && !isPutDown && isInteractive() && !flags.json) {
    const askedAt = Date.now();
    const isDecided = await askInline(runtime, run.requests);
    waited += Date.now() - askedAt;
    if (!isDecided) break;
    const { id } = run;
    ({ run, printed, isPutDown } = await watch(
      runtime,
      flags,
      (signal) => runtime.resumeStream(id, { ...NO_RETRY, signal }),
      batch,
    ));
  }

  if (flags.json) printJson(run);
  else if (
    !batch &&
    run.text &&
    run.text !== printed &&
    (run.status === "done" || run.requests.some(({ kind }) => kind === "limit"))
  ) {
    print(isScreen(process.stdout) ? harmless(run.text) : run.text);
  }
  const facts = [`run ${run.id}`, describeUsage(run.usage), describeTime(Date.now() - startedAt - waited)];
  say(`${paint(STATUS_STYLES[run.status] ?? "bold", run.status)}${paint("dim", ` · ${facts.join(" · ")}`)}`);
  for (const line of nextSteps(run, flags)) say(line);
  return run;
}

/** The exit status for a run. */
export function statusOf({ status }: Run): number {
  if (status === "done") return EXIT.done;
  return status === "failed" || status === "cancelled" ? EXIT.failed : EXIT.paused;
}

/** Ctrl-C cancels the run. SIGTERM puts it down, to be resumed, and so does Ctrl-C to a batch. */
async function watch(
  runtime: Runtime,
  flags: Flags,
  begin: (signal: AbortSignal) => LiveRun,
  batch: Progress | undefined,
): Promise<{ run: Run; printed: string; isPutDown: boolean }> {
  const interrupt = new AbortController();
  let isPutDown = false;
  const suspend = () => {
    isPutDown = true;
    void runtime.close();
  };
  const cancel = batch ? suspend : () => interrupt.abort();
  process.once("SIGINT", cancel).once("SIGTERM", suspend);
  const view = batch ?? new View(!flags.json);
  try {
    const live = begin(interrupt.signal);
    for await (const event of live) view.show(event);
    return { run: await live.result, printed: view instanceof View ? view.printed : "", isPutDown };
  } finally {
    view.end();
    process.off("SIGINT", cancel).off("SIGTERM", suspend);
  }
}

/** What a run that is not done needs, and the commands for it. */
export function nextSteps({ id, status, error, requests, wakeAt, stopReason }: Run, flags: Flags): string[] {
  const resume = nextCommand(`resume ${id}`, flags);
  const lines = requests.slice(0, REQUESTS_SHOWN).flatMap((request) => describeRequest(request, flags));
  if (requests.length > REQUESTS_SHOWN)
    lines.push(`And ${requests.length - REQUESTS_SHOWN} more. See: ${nextCommand("inbox", flags)}`);
  if (error) lines.push(`${paint("red", "error:")} ${oneLine(error.message, 1000)}`);
  if (error && status !== "cancelled" && !error.undone && !FINAL.test(error.code)) lines.push(`To go on: ${resume}`);
  if (stopReason === "length") lines.push("The answer was cut off at the model's output limit.");
  else if (stopReason && status === "done" && !/^(condition|items-failed)$/.test(stopReason))
    lines.push(paint("yellow", `This is its best result so far (stopReason: ${oneLine(stopReason, 200)}).`));
  if (status === "queued") lines.push(`It waits for an earlier run of its thread. See: ${nextCommand("inbox", flags)}`);
  if (status === "paused" && wakeAt !== undefined && requests.length === 0) {
    lines.push(
      wakeAt > Date.now()
        ? `It sleeps until ${new Date(wakeAt).toISOString()}. Then: ${resume}`
        : `To go on: ${resume}`,
    );
  }
  return lines;
}
