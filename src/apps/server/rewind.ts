import type { Store } from "../../core/journal/store.ts";
import { findRun } from "../../core/journal/store.ts";
import { type RewindOptions, wasRewound } from "../../core/runtime/rewind.ts";
import { droppedRuns } from "../../core/thread/dropped-runs.ts";
import { StepwellError } from "../../util/errors.ts";
import type { Session, Start, StartOptions } from "./session.ts";

/** Refuses a rewind that would drop an operator's message. No model can write it again, and the agent would forget what was promised. */
export async function requireNoOperatorMessage(
  store: Store,
  threadId: string,
  { before, key }: RewindOptions,
): Promise<void> {
  const first = await findRun(store, before);
  // The rewind itself refuses the one, and does nothing for the other.
  if (first?.threadId !== threadId || (key !== undefined && (await wasRewound(store, threadId, key)))) return;
  const later = await store.runs({ threadId, agent: "operator", after: before });
  const posts = [first, ...later].filter(({ kind }) => kind === "operator");
  if ((await droppedRuns(store, posts)).size < posts.length)
    throw new StepwellError("not_allowed", "This would remove an operator's message. Send a new message instead.");
}

/**
 * Rewinds a thread and starts a run in place of those that it drops, for an edit or another reply. The run's place in
 * the server's capacity is taken first, so a refusal drops nothing. `prepare` is called between the rewind and the start.
 */
export async function rewindAndStart(
  session: Session,
  rewind: RewindOptions,
  start: Start & { threadId: string },
  options: StartOptions,
): Promise<string> {
  await requireNoOperatorMessage(session.store, start.threadId, rewind);
  const prepare = async () => {
    await session.service.parts.runtime.rewind(start.threadId, rewind);
    await options.prepare?.();
  };
  return session.start({ ...start, ifBusy: "background" }, { ...options, prepare });
}
