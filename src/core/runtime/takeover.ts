// An operator answers in the agent's place. Each of an operator's actions is a run of the thread that is stored already over.

import { invalidOption, StepwellError } from "../../util/errors.ts";
import { clip } from "../../util/text.ts";
import type { JournalEvent, OperatorAction, Request, RunHeader } from "../journal/events.ts";
import { FORMAT, isOver, UNFINISHED } from "../journal/events.ts";
import type { RunSummary } from "../journal/indexes.ts";
import type { RunState } from "../journal/state.ts";
import type { Store } from "../journal/store.ts";
import { allRuns, readHeader } from "../journal/store.ts";
import { NO_USAGE } from "../journal/usage.ts";
import { moveToBackground } from "./background.ts";
import type { RuntimeContext } from "./context.ts";
import { openJournal } from "./context.ts";
import { deleteThread } from "./retention.ts";
import { tryThread } from "./threads.ts";

/**
 * The operator who answers a thread instead of the agent. `by` is absent while an escalated thread is waiting for an
 * operator.
 */
export interface Takeover {
  status: "escalated" | "taken-over";
  by?: string;
  /** In milliseconds since 1970. */
  since: number;
}

/** Identifies the operator. */
export interface OperatorOptions {
  by?: string;
}

/** How an operator's message is sent. */
export interface PostOptions extends OperatorOptions {
  /** A second message with this key in the thread is not stored. */
  key?: string;
}

/** The most characters of an operator's message, of a name, and of the reason for an escalation. */
const MAX = { text: 100_000, name: 500, reason: 1000 };
const TAKEOVER = "takeover";

/** Who has a thread, if not its agent. */
export async function takeoverOf(store: Store, threadId: string): Promise<Takeover | undefined> {
  const runs = await store.runs({ threadId, agent: TAKEOVER, newestFirst: true });
  const latest = runs.find(({ kind }) => kind === TAKEOVER);
  const { action, by } = (latest && (await readHeader(store, latest.id)).operator) ?? {};
  if (!latest || action === "hand-back") return undefined;
  return { status: action === "escalate" ? "escalated" : "taken-over", by, since: latest.createdAt };
}

/** The runs by which an operator has taken over the threads that they still have, the newest first. */
export async function* takeoversBy(store: Store, by: string | undefined): AsyncGenerator<RunSummary> {
  const seen = new Set<string>();
  for await (const run of allRuns(store, { agent: TAKEOVER, newestFirst: true })) {
    if (run.kind !== TAKEOVER || seen.has(run.threadId)) continue;
    seen.add(run.threadId);
    if (run.takenBy === (by ?? "")) yield run;
  }
}

/** Gives a thread to an operator. A call that waits continues in the background, and a reply that is being written is the last. */
export async function takeOver(context: RuntimeContext, threadId: string, { by }: OperatorOptions): Promise<void> {
  const current = await takeoverOf(context.store, threadId);
  if (current?.status !== "taken-over" || current.by !== by)
    await record(context, threadId, { action: "take-over", by });
  await stopRuns(context, threadId);
  await closeEscalations(context, threadId, { approve: true, by });
}

/** Lets the agent answer again. */
export async function handBack(context: RuntimeContext, threadId: string, { by }: OperatorOptions): Promise<void> {
  await requireThread(context, threadId);
  if (await takeoverOf(context.store, threadId)) await record(context, threadId, { action: "hand-back", by });
  await closeEscalations(context, threadId, { approve: false, by });
}

/** Adds an operator's message to a thread, where the user sees it as a reply. */
export async function post(
  context: RuntimeContext,
  threadId: string,
  text: string,
  { by, key }: PostOptions,
): Promise<void> {
  if (typeof text !== "string" || !text.trim() || text.length > MAX.text)
    throw invalidOption(`An operator's message must be text of 1 to ${MAX.text} characters.`);
  checkName("key", key);
  const input = [{ role: "assistant", content: [{ type: "text", text: text.toWellFormed() }] }];
  // Behind a run that waits, the message would come after whatever that run says later.
  await moveWaiting(context, threadId);
  await record(context, threadId, { action: "post", by }, { input, key: key && `${threadId} ${key}`, text });
}

/** Lists a run's thread in the inbox for an operator. The run itself goes on to its answer. */
export async function escalate(context: RuntimeContext, run: RunState, key: string, reason: string): Promise<void> {
  const { threadId } = run.header;
  // A fork or an eval must not call for a real person.
  if (context.interceptor || (await context.store.thread(threadId))?.origin !== "live") return;
  const question = `The agent asks for an operator: ${clip(String(reason), MAX.reason)}`;
  if (!(await takeoverOf(context.store, threadId)))
    await record(context, threadId, { action: "escalate" }, { key: `escalate ${key}`, question });
  await stopRuns(context, threadId, run.id);
}

async function requireThread({ store }: RuntimeContext, threadId: string) {
  const thread = await store.thread(threadId);
  if (thread) return thread;
  throw new StepwellError("thread_not_found", `There is no thread "${threadId}" in this store.`, { value: threadId });
}

function checkName(option: string, value: unknown): void {
  if (value !== undefined && (typeof value !== "string" || value === "" || value.length > MAX.name))
    throw invalidOption(`${option} must be text of 1 to ${MAX.name} characters.`, value);
}

async function record(
  context: RuntimeContext,
  threadId: string,
  operator: OperatorAction,
  { input, key, text = "", question }: Pick<RunHeader, "input" | "key"> & { text?: string; question?: string } = {},
): Promise<void> {
  const { store, host, notifier } = context;
  checkName("by", operator.by);
  const { tenantId, owner: userId } = await requireThread(context, threadId);
  const [runId, at] = [host.id(), host.now()];
  const kind = operator.action === "post" ? "operator" : TAKEOVER;
  const requests: Request[] | undefined =
    question === undefined
      ? undefined
      : [{ id: host.id(), runId, kind: "escalation", path: "", createdAt: at, question }];
  const ended: JournalEvent = { type: "run-ended", status: "done", text, usage: NO_USAGE, requests, at };
  const created: JournalEvent = {
    type: "run-created",
    format: FORMAT,
    threadId,
    agent: kind,
    kind,
    tenantId,
    userId,
    key,
    input,
    operator,
    at,
  };
  if ((await store.append({ runId, after: 0, events: [created, ended], flush: true })) !== "ok") return;
  // It is the first run only if the thread has been deleted since it was looked up, and it must not bring that back.
  if ((await store.runs({ threadId, limit: 1 }))[0]?.id === runId) await deleteThread(context, threadId);
  await requireThread(context, threadId);
  notifier.onStored(runId, ended);
}

/** A run sees only the runs before it, so those that came before a takeover are told of it. */
async function stopRuns(context: RuntimeContext, threadId: string, except?: string): Promise<void> {
  for (const { id, kind } of await context.store.runs({ threadId, status: UNFINISHED })) {
    if (id === except) continue;
    const journal = await openJournal(context, id);
    await journal.transact(({ status, isTakenOver }) =>
      // A workflow that has begun is not left half done.
      isOver(status) || isTakenOver || (kind !== "agent" && status !== "queued") ? [] : [{ type: "taken-over" }],
    );
    context.executions.refresh(id);
  }
  await moveWaiting(context, threadId);
}

async function moveWaiting(context: RuntimeContext, threadId: string): Promise<void> {
  const [first] = await context.store.runs({ threadId, status: UNFINISHED, limit: 1 });
  const lease = first?.status === "paused" && (await tryThread(context, threadId));
  if (lease) await moveToBackground(context, first.id, lease).finally(lease.release);
}

async function closeEscalations(
  context: RuntimeContext,
  threadId: string,
  decision: { approve: boolean; by?: string },
): Promise<void> {
  for (const { id: requestId, runId, kind, path } of await context.store.requests({ threadId, open: true })) {
    if (kind !== "escalation") continue;
    const journal = await openJournal(context, runId);
    await journal.transact(({ requests }) =>
      requests.has(requestId) ? [{ type: "settled", path, requestId, decision }] : [],
    );
  }
}
