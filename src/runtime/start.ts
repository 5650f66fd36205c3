import { setTimeout as delay } from "node:timers/promises";
import { checkOptions } from "../agent/checks.ts";
import type { Definition } from "../agent/frame.ts";
import { importMessages } from "../context/import.ts";
import { invalidOption, StepwellError } from "../journal/errors.ts";
import { type Draft, FORMAT, isOver, type RunHeader } from "../journal/events.ts";
import { Journal } from "../journal/journal.ts";
import { type Json, type JsonObject, toJson } from "../journal/json.ts";
import type { RunSummary } from "../journal/store.ts";
import { NO_USAGE } from "../journal/usage.ts";
import { advance } from "./advance.ts";
import { cancel, endAsCancelled } from "./cancel.ts";
import { type Core, isStreaming, poke, runOf, type Visit } from "./core.ts";
import { UNFINISHED } from "./order.ts";
import type { Run } from "./run.ts";
import { tryThread } from "./thread.ts";

/** What becomes of a message whose thread has a run that is not over. */
export type IfBusy = "queue" | "steer" | "supersede" | "reject";

/** What is fixed when a run starts. */
export interface StartOptions {
  /** The conversation to continue. By default the run has one of its own. */
  threadId?: string;
  /** Whose run it is. A thread belongs to the user of its first run. */
  userId?: string;
  /** Makes the start idempotent: the same key, agent and user find the same run. */
  key?: string;
  /** JSON that tools and instructions can read. It is stored. */
  data?: unknown;
  /** The input comes from outside, as a mail does, and so taints the thread. */
  untrusted?: boolean;
  /** Default `"queue"`. `"steer"` hands the message to the busy run for its next turn, and resolves to that run. */
  ifBusy?: IfBusy;
}

/** Set by a front end that has to load the same code again to resume the run. */
export const LAUNCH: unique symbol = Symbol.for("stepwell.launch");

/** Set by a front end that answers before the run comes to rest, to hear its id. */
export const STORED: unique symbol = Symbol.for("stepwell.stored");

/** Set by a front end that resumes a run, and has not been asked to try a failed one again. */
export const KEEP_FAILED: unique symbol = Symbol.for("stepwell.keepFailed");

/** The options of such a resume. */
export const NO_RETRY: object = { [KEEP_FAILED]: true };

const MAX_ID = 500;

/** Creates a run and takes it as far as it can go. */
export async function start(
  core: Core,
  definition: Definition,
  given: unknown,
  options: StartOptions & { [LAUNCH]?: JsonObject },
  visit: Visit,
): Promise<Run> {
  const { store, host } = core;
  const { threadId = host.id(), userId, key, ifBusy = "queue" } = checked(options);
  const { name: agent, kind } = definition;
  const hasDeps = visit.deps !== undefined || core.deps !== undefined || undefined;
  const header = {
    threadId,
    agent,
    kind,
    input: await definition.accept(given, host.id),
    userId,
    key,
    data: toJson(options.data),
    untrusted: options.untrusted ? (true as const) : undefined,
    hasDeps,
    isStreamed: isStreaming(visit) || undefined,
    launch: options[LAUNCH],
  };
  await definition.preflight?.(core.model);

  const existing =
    (await findByKey(core, definition, header)) ?? (ifBusy === "steer" && (await findSteered(core, header)));
  if (existing) return rejoin(core, existing, { ...visit, definition });
  const busy = ifBusy === "queue" ? [] : await store.runs({ threadId, status: UNFINISHED });
  if (busy.length > 0) await checkOwner(core, threadId, userId);
  if (ifBusy === "reject" && busy.length > 0) throw threadBusy(threadId);
  if (ifBusy === "steer") {
    const steered = await steer(core, busy, header);
    if (steered) return advance(core, { runId: steered.id, threadId }, { ...visit, definition });
  }

  // With the lease taken first, no worker can pick the run up without this caller's deps.
  let lease = await tryThread(core, threadId);
  // A thread's first run settles whose it is, so that one is only created under the lease. So is one that rejects a busy
  // thread, which a run that is over does not make busy by being slow to let go.
  const status = ifBusy === "reject" ? UNFINISHED : undefined;
  while (!lease && !core.closing && (await store.runs({ threadId, status, limit: 1 })).length === 0) {
    await delay(5);
    lease = await tryThread(core, threadId);
  }
  const runId = host.id();
  try {
    if (options.threadId !== undefined) await checkOwner(core, threadId, userId);
    if (ifBusy === "reject" && (!lease || (await store.runs({ threadId, status: UNFINISHED })).length > 0))
      throw threadBusy(threadId);
    if (await create(core, runId, header)) {
      // The run reads its input from the journal, and it may be large.
      header.input = undefined;
      // The newest first, so that none of them starts when the one before it ends.
      if (ifBusy === "supersede")
        for (const { id } of busy.reverse())
          await (lease ? endAsCancelled(core, id, lease, "superseded") : cancel(core, id, "superseded"));
      return await advance(core, { runId, threadId, isNew: true, lease }, { ...visit, definition });
    }
  } finally {
    await lease?.release();
  }
  return rejoin(core, (await findByKey(core, definition, header)) as RunSummary, { ...visit, definition });
}

/** Adds an app's existing messages to a thread, as a run that is done. */
export async function seed(
  core: Core,
  threadId: string,
  messages: readonly unknown[],
  userId: string | undefined,
): Promise<void> {
  checked({ threadId, userId });
  if (!Array.isArray(messages))
    throw new StepwellError("invalid_input", "A thread is seeded with a list of AI SDK messages.", { value: messages });
  const input = toJson(await importMessages(messages, core.host.id));
  await checkOwner(core, threadId, userId);
  if ((await core.store.runs({ threadId, status: UNFINISHED })).length > 0) throw threadBusy(threadId);
  const done: Draft = { type: "run-ended", status: "done", text: "", usage: NO_USAGE };
  await create(core, core.host.id(), { threadId, agent: "seed", kind: "seed", input, userId }, done);
}

/** False if a run with the same key has got there first. */
async function create({ store, host }: Core, runId: string, header: RunHeader, ...more: Draft[]): Promise<boolean> {
  const drafts: Draft[] = [{ type: "run-created", format: FORMAT, ...header }, ...more];
  return (
    (await store.append({ runId, after: 0, events: drafts.map((draft) => ({ ...draft, at: host.now() })) })) === "ok"
  );
}

async function findByKey(
  { store }: Core,
  { name, aliases }: Definition,
  { key, userId }: RunHeader,
): Promise<RunSummary | undefined> {
  for (const agent of key === undefined ? [] : [name, ...aliases]) {
    const run = (await store.runs({ agent, key, userId })).find((run) => run.userId === userId);
    if (run) return run;
  }
  return undefined;
}

/** The run that a message with this key has steered. */
async function findSteered(
  { store }: Core,
  { threadId, agent, key, userId }: RunHeader,
): Promise<RunSummary | undefined> {
  for (const run of key === undefined ? [] : await store.runs({ threadId, agent, userId, newestFirst: true }))
    if ((await store.read(run.id)).some((event) => event.type === "steered" && event.key === key)) return run;
  return undefined;
}

/** A repeated start gets the first run, and sees it through if its worker has not. */
async function rejoin(core: Core, { id, threadId, status }: RunSummary, visit: Visit): Promise<Run> {
  return isOver(status) ? runOf(core, id) : advance(core, { runId: id, threadId }, visit);
}

/** Hands a message to the thread's only unfinished run, if that is a run of the same agent. */
async function steer(
  core: Core,
  busy: RunSummary[],
  { agent, kind, input, key, untrusted }: RunHeader,
): Promise<RunSummary | undefined> {
  const run = busy.at(-1);
  if (run?.agent !== agent || kind !== "agent") return undefined;
  let isDelivered = false;
  const journal = await Journal.open(run.id, {
    store: core.store,
    now: () => core.host.now(),
    onFold: (event) => {
      isDelivered ||= event.type === "steered" && key !== undefined && event.key === key;
    },
  });
  let isTaken = false;
  await journal.transact(({ status, cancelRequested, requests }) => {
    const isOnLimit = [...requests.values()].some((request) => request.kind === "limit");
    isTaken = isDelivered || !(isOver(status) || cancelRequested || isOnLimit);
    return isTaken && !isDelivered ? [{ type: "steered", input: input as Json, key, untrusted }] : [];
  });
  poke(core, run.id);
  return isTaken ? run : undefined;
}

async function checkOwner({ store }: Core, threadId: string, userId: string | undefined): Promise<void> {
  const [first] = userId === undefined ? [] : await store.runs({ threadId, limit: 1 });
  if (first?.userId === undefined || first.userId === userId) return;
  throw new StepwellError(
    "thread_forbidden",
    `The thread "${threadId}" belongs to another user. Use another threadId.`,
    { value: threadId },
  );
}

function checked(options: StartOptions): StartOptions {
  checkOptions(options, ["threadId", "userId", "key", "data", "untrusted", "ifBusy", "deps", "signal"], "a run");
  for (const name of ["threadId", "userId", "key"] as const) {
    const value = options[name];
    if (
      value === undefined ||
      (typeof value === "string" && value !== "" && value.length <= MAX_ID && value.isWellFormed())
    )
      continue;
    throw invalidOption(`${name} must be text of 1 to ${MAX_ID} characters.`, value);
  }
  if (!["queue", "steer", "supersede", "reject", undefined].includes(options.ifBusy)) {
    throw invalidOption('ifBusy is "queue", "steer", "supersede" or "reject".', options.ifBusy);
  }
  return options;
}

const threadBusy = (threadId: string) =>
  new StepwellError("thread_busy", `The thread "${threadId}" has a run that is not over. Try again when it is.`, {
    value: threadId,
  });
