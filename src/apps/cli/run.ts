import { text as readAll } from "node:stream/consumers";
import { requireDefinition } from "../../core/call/definition.ts";
import { isOver, UNFINISHED } from "../../core/journal/events.ts";
import type { Store } from "../../core/journal/store.ts";
import { readHeader } from "../../core/journal/store.ts";
import type { RetryOptions } from "../../core/runtime/runtime.ts";
import { createRuntime, type Run, type Runnable } from "../../index.ts";
import { isObject, parseJson } from "../../util/json.ts";
import { isAgentFile } from "./agent-file.ts";
import { runEach } from "./batch.ts";
import { EXIT, type Flags, usage } from "./flags.ts";
import { follow, statusOf } from "./follow.ts";
import { type Loaded, resolveId, withAgents, withAgentsOf, withExistingStore } from "./launch.ts";
import { BatchProgress } from "./progress.ts";
import { isInteractive, oneLine, paint, printJson, say } from "./terminal.ts";

/** `stepwell run`. */
export async function run([first, second]: string[], flags: Flags): Promise<number> {
  const hasFile = second !== undefined || (first !== undefined && isAgentFile(first));
  if (second !== undefined && !/[./\\]/.test(first ?? ""))
    throw usage('Put the task in quotes, as in: stepwell run "What is in this folder?"');
  const given = hasFile ? second : first;
  if (flags.each !== undefined) {
    if (!hasFile && !given?.trim())
      throw usage('Give an agent file or a task, as in: stepwell run "Translate: {text}" --each rows.csv');
    return runEach(hasFile ? first : undefined, given ?? "", flags);
  }
  if (flags.out !== undefined || flags.again || flags.retry || flags.repeatWrites)
    throw usage("--out, --again, --retry and --repeat-writes can only be used with --each.");
  const task = given ?? (process.stdin.isTTY ? "" : (await readAll(process.stdin)).trim());
  const noTask = () => usage('Give a task, as in: stepwell run "What is in this folder?"');
  if (!hasFile && !task.trim()) throw noTask();
  return withAgents(hasFile ? first : undefined, flags, async (loaded) => {
    if (!task.trim() && requireDefinition(loaded.agent).kind === "agent") throw noTask();
    return statusOf(await send(loaded, task, flags));
  });
}

/** Starts a run with what the user typed, and follows it. */
async function send(loaded: Loaded, task: string, flags: Flags): Promise<Run> {
  const { runtime, store, agent, launch } = loaded;
  const options = { threadId: flags.thread, tenantId: flags.tenant, userId: flags.user, launch };
  const run = await follow(loaded, flags, (signal) =>
    runtime.stream(agent, inputOf(agent, task), { ...options, signal }),
  );
  const [ahead] =
    run.status === "queued" ? await store.runs({ threadId: run.threadId, status: ["paused"], limit: 1 }) : [];
  if (!ahead || !isInteractive() || flags.json) return run;
  await followThread(loaded, ahead.id, flags, { retry: false });
  return runtime.get(run.id);
}

/** An agent without a schema takes text. Anything else is given JSON, where the text is JSON. */
export function inputOf(agent: Runnable, task: string): unknown {
  const { input } = requireDefinition(agent);
  if (agent.takesText) return task;
  if (task === "") return undefined;
  return /^\s*[[{"]/.test(task) || (input && !takesText(input.json)) ? (parseJson(task) ?? task) : task;
}

function takesText(describe: () => unknown): boolean {
  try {
    const schema = describe();
    return isObject(schema) && schema.type === "string";
  } catch {
    return false;
  }
}

/** `stepwell resume`. */
export function resume([prefix = ""]: string[], flags: Flags): Promise<number> {
  return withExistingStore(flags, async (store) => resumeStored(store, await resolveId(store, "run", prefix), flags));
}

/** Loads a stored run's code, and continues it. */
export async function resumeStored(
  store: Store,
  runId: string,
  flags: Flags,
  options: RetryOptions = {},
  exitStatus = statusOf,
): Promise<number> {
  const header = await readHeader(store, runId);
  return withAgentsOf(header, store, flags, async (loaded) => {
    const { runtime, launch } = loaded;
    if (launch.concurrency === undefined) return exitStatus(await followThread(loaded, runId, flags, options));
    const progress = await new BatchProgress((header.input as unknown[]).length).after(store, runId);
    const run = await follow(loaded, flags, () => runtime.resumeStream(runId, options), { batch: progress });
    if (run.status === "done") say('For its results, repeat the "stepwell run --each" command that began it.');
    return statusOf(run);
  });
}

/** Continues a run, and then the messages that were queued behind it. */
async function followThread(loaded: Loaded, runId: string, flags: Flags, options: RetryOptions): Promise<Run> {
  const { runtime, store, agents } = loaded;
  const run = await follow(loaded, flags, (signal) => runtime.resumeStream(runId, { ...options, signal }));
  for (let last = run; (isOver(last.status) || last.background) && !flags.json; ) {
    const [next] = await store.runs({ threadId: run.threadId, status: UNFINISHED, limit: 1 });
    if (next?.status !== "queued" || !agents.some(({ name }) => name === next.agent)) break;
    say(paint("dim", `Next on the thread: ${oneLine(next.reportFor ? "a report" : next.title, 100)}`));
    last = await follow(loaded, flags, (signal) => runtime.resumeStream(next.id, { retry: false, signal }));
  }
  return run;
}

/** `stepwell cancel`. */
export function cancel([prefix = ""]: string[], flags: Flags): Promise<number> {
  return withExistingStore(flags, async (store) => {
    const run = await (await createRuntime({ store })).cancel(await resolveId(store, "run", prefix));
    if (flags.json) printJson(run);
    if (run.status === "cancelled") say(`Run ${run.id} is cancelled. ${oneLine(run.error?.message, 500)}`.trim());
    else
      say(
        isOver(run.status)
          ? `Run ${run.id} had already ended: it is ${run.status}.`
          : `Run ${run.id} will stop as soon as its worker responds.`,
      );
    return run.status === "done" || run.status === "failed" ? EXIT.failed : EXIT.done;
  });
}
