import { invalidOption } from "../../util/errors.ts";
import type { Scope } from "../engine/scope.ts";
import type { SignalWait, StoredDecision } from "../journal/events.ts";
import { endedRunOf, RESERVED } from "../journal/signals.ts";
import { findRun } from "../journal/store.ts";
import type { Frame } from "./definition.ts";

/** The most characters in a signal's name or key. */
export const MAX_NAME = 500;

/** Refuses a name that an application may not send or wait for. */
export function checkSignalName(name: unknown): asserts name is string {
  if (typeof name !== "string" || name === "" || name.length > MAX_NAME)
    throw invalidOption(`A signal's name must be a string of 1 to ${MAX_NAME} characters.`);
  if (name.startsWith(RESERVED))
    throw invalidOption(`Names that begin with "${RESERVED}" are reserved. Choose another name for the signal.`, name);
}

/** Which signal to wait for. */
export interface AwaitedSignal {
  name: string;
  /** In milliseconds. */
  timeout?: number;
  /** An earlier wait whose signal was rejected. This one takes over its deadline and its place among the waits. */
  replaces?: SignalWait;
}

/** Waits for a signal. The decision has its payload as `answer`, or is `expired`. */
export async function awaitSignal(
  frame: Pick<Frame, "run" | "thread" | "services">,
  scope: Scope,
  key: string,
  { timeout, replaces, ...awaited }: AwaitedSignal,
): Promise<StoredDecision> {
  // A wait that has begun keeps its name, whatever today's code says.
  const name = ((scope.lookUp(key)?.request as SignalWait | undefined) ?? replaces)?.signal ?? awaited.name;
  const isDetached = frame.thread.fork !== undefined && !(await mayForkTake(frame, scope, name));
  const question = {
    kind: "signal",
    signal: name,
    question: `Wait for the signal "${name}"`,
    timeout: replaces ? (replaces.expiresAt ?? Infinity) - replaces.createdAt : timeout,
    ...(replaces && { replaces: replaces.id, createdAt: replaces.createdAt }),
    ...(isDetached && { isDetached }),
  } as const;
  return scope.ask(key, question, isDetached ? undefined : () => frame.services.deliverSignals(name));
}

/** A fork takes the application's signals only if it writes for real, and is never notified of the end of another thread's run. */
async function mayForkTake(
  { run, thread }: Pick<Frame, "run" | "thread">,
  scope: Scope,
  name: string,
): Promise<boolean> {
  const { execution } = scope;
  const runId = endedRunOf(name);
  if (runId === undefined) return thread.fork?.liveWrites === true;
  const ended = await execution.useStore(() => findRun(execution.journal.store, runId));
  // A run that has yet to be created is the fork's own.
  return (ended?.threadId ?? run.threadId) === run.threadId;
}
