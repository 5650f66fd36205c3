import { addUsage } from "../../core/journal/usage.ts";
import { loadRun } from "../../core/thread/checkpoint.ts";
import { describeIncomplete } from "../../core/thread/outcome.ts";
import type { LiveRun, Request, Run } from "../../index.ts";
import { isResumable } from "../../util/errors.ts";
import { describeTime } from "../../util/format.ts";
import { isScreen } from "../../util/progress.ts";
import { awaitReports, withReports } from "./background.ts";
import type { ChatScreen } from "./chat-screen.ts";
import { askInline, describeRequest } from "./decisions.ts";
import { EXIT, type Flags, nextCommand, quote } from "./flags.ts";
import type { Loaded } from "./launch.ts";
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

/** How a run is followed. */
interface Following {
  /** Shown in place of the events. */
  batch?: BatchProgress;
  /** The run is a reply, and the chat sees to its background calls and to the requests that are left. */
  isChat?: boolean;
  /** Of a chat at a terminal. */
  screen?: ChatScreen;
  /** Takes the place of `askInline`. */
  ask?(requests: Request[]): Promise<boolean>;
}

/**
 * Follows a run and its background calls until they pause or end, asks the person at the terminal to decide their
 * requests, and prints the outcome.
 */
export async function follow(
  loaded: Loaded,
  flags: Flags,
  begin: (signal: AbortSignal) => LiveRun,
  following: Following = {},
): Promise<Run> {
  const { runtime, store } = loaded;
  const { batch, isChat, screen, ask = (requests) => askInline(runtime, requests) } = following;
  const startedAt = Date.now();
  let { run, printed, isSuspended } = await watch(loaded, flags, begin, following);
  const family = () => (isChat ? Promise.resolve([run]) : withReports(store, run));
  let waited = 0;
  while (run.status === "paused" && !run.error && !isSuspended && isInteractive() && !flags.json) {
    const askedAt = Date.now();
    const requests = (await family()).flatMap(({ status, requests }) => (status === "paused" ? requests : []));
    const isDecided = await ask(requests);
    waited += Date.now() - askedAt;
    if (!isDecided || (isChat && run.background)) break;
    const { id } = run;
    const resume = (signal: AbortSignal) => runtime.resumeStream(id, { retry: false, signal });
    ({ run, printed, isSuspended } = await watch(loaded, flags, resume, following));
  }

  const hasAnswer =
    run.status === "done" || (isChat && run.background) || run.requests.some(({ kind }) => kind === "limit");
  if (flags.json) printJson(batch?.withErrors(run) ?? run);
  else if (!batch && hasAnswer && run.text && run.text !== printed) printAnswer(run.text, screen);
  const runs = await family();
  const usage = runs
    .map(({ usage }) => usage)
    .reduce((sum, each) => addUsage(sum, { ...each, usd: each.usd ?? undefined }));
  const facts = [`run ${run.id}`, describeUsage(usage), describeTime(Date.now() - startedAt - waited)];
  say(`${paint(STATUS_STYLES[run.status] ?? "bold", run.status)}${paint("dim", ` · ${facts.join(" · ")}`)}`);
  const lines = isChat ? chatSteps(run, flags) : runs.flatMap((each) => stepsAmong(run, each, flags));
  for (const line of lines) say(line);
  return run;
}

/** A report that is done has nothing to add to the run that it is for. */
export const stepsAmong = (run: Run, member: Run, flags: Flags): string[] =>
  member !== run && (member.status === "done" || member.status === "cancelled") ? [] : nextSteps(member, flags);

/** A chat executes its thread by itself, and has its own way to decide a request. */
function chatSteps(run: Run, flags: Flags): string[] {
  if (run.stopReason === "taken-over")
    return [paint("dim", "An operator has taken over the conversation, and will answer.")];
  return nextSteps(run.error ? run : { ...run, requests: [], wakeAt: undefined }, flags);
}

/** Writes an answer to stdout. */
export const printAnswer = (text: string, screen?: ChatScreen): void =>
  screen ? screen.printAnswer(text) : print(isScreen(process.stdout) ? sanitize(text) : text);

/** The exit status for a run. */
export function statusOf({ outcome }: Run): number {
  if (outcome === undefined) return EXIT.paused;
  return outcome === "succeeded" ? EXIT.done : EXIT.failed;
}

/** Ctrl-C cancels the run, and SIGTERM suspends it. For a batch, both suspend it. */
async function watch(
  loaded: Loaded,
  flags: Flags,
  begin: (signal: AbortSignal) => LiveRun,
  { batch, isChat, screen }: Following,
): Promise<{ run: Run; printed: string; isSuspended: boolean }> {
  const { runtime, store } = loaded;
  const [interrupt, suspended] = [new AbortController(), new AbortController()];
  const suspend = () => {
    suspended.abort();
    void runtime.close();
  };
  const cancel = batch ? suspend : () => interrupt.abort();
  const listeners = [onSignal(["SIGINT"], cancel), onSignal(["SIGTERM"], suspend)];
  const view = batch ?? new LiveView(!flags.json, screen);
  // A run's own stream ends when the run goes into the background.
  const isWhole = !batch && !isChat;
  if (isWhole) listeners.push(loaded.watchEvents((event) => view.show(event)));
  try {
    const live = begin(interrupt.signal);
    if (!isWhole) for await (const event of live) view.show(event);
    let run = await live.result;
    if (isWhole && (run.background || run.reportFor)) {
      await awaitReports(loaded, run.id, { cancel: interrupt.signal, suspend: suspended.signal });
      if (suspended.signal.aborted) await runtime.close();
      run = (await loadRun(store, run.id)).toRun();
    }
    return { run, printed: view instanceof LiveView ? view.printed : "", isSuspended: suspended.signal.aborted };
  } finally {
    view.end();
    for (const off of listeners) off();
  }
}

/** What a run that is not done needs, and the commands for it. */
export function nextSteps(run: Run, flags: Flags): string[] {
  const { id, status, outcome, error, requests, signals = [], wakeAt, stopReason, background = [] } = run;
  const resume = nextCommand(`resume ${id}`, flags);
  const lines = requests.slice(0, REQUESTS_SHOWN).flatMap((request) => describeRequest(request, flags));
  if (background.length > 0)
    lines.unshift(oneLine(`In the background: ${background.map(({ tool }) => tool).join(", ")}`, 500));
  if (requests.length > REQUESTS_SHOWN)
    lines.push(`And ${requests.length - REQUESTS_SHOWN} more. See: ${nextCommand("inbox", flags)}`);
  for (const { name, expiresAt } of signals.slice(0, REQUESTS_SHOWN)) {
    const until = expiresAt === undefined ? "" : ` until ${new Date(expiresAt).toISOString()}`;
    lines.push(
      `The run is waiting for a signal${until}: ${nextCommand(`signal ${oneLine(quote(name), 2100)} <payload>`, flags)}`,
    );
  }
  if (error) lines.push(`${paint("red", "error:")} ${oneLine(error.message, 1000)}`);
  if (error && status !== "cancelled" && isResumable(error)) lines.push(`To continue: ${resume}`);
  if (outcome === "incomplete" && stopReason !== "items-failed")
    lines.push(paint("yellow", oneLine(describeIncomplete("The run", stopReason), 300)));
  if (status === "queued")
    lines.push(`The run is waiting for an earlier run of its thread. See: ${nextCommand("inbox", flags)}`);
  const isWaitsEnd = signals.some(({ expiresAt = 0 }) => expiresAt === wakeAt && expiresAt > Date.now());
  if (status === "paused" && wakeAt !== undefined && requests.length === 0 && !isWaitsEnd) {
    lines.push(
      wakeAt > Date.now()
        ? `The run sleeps until ${new Date(wakeAt).toISOString()}. Then: ${resume}`
        : `To continue: ${resume}`,
    );
  }
  return lines;
}
