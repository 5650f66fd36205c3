import type { EventOf, StoredDecision } from "../journal/events.ts";
import type { Doubt } from "../thread/effects.ts";
import { note } from "../thread/records.ts";
import type { Frame } from "./definition.ts";

/** What people have said, before this run was created, of the writes that earlier runs left in doubt. */
export async function settledDoubts({ scope, thread, run }: Frame): Promise<(Doubt & { decision: StoredDecision })[]> {
  const { execution } = scope;
  const { store } = execution.journal;
  const open = await execution.useStore(() => store.requests({ threadId: run.threadId, open: true }));
  const taken = [];
  for (const doubt of [...thread.writes.doubts.values()]) {
    if (open.some(({ id }) => id === doubt.id)) continue;
    const events = await execution.useStore(() => store.read(doubt.runId));
    const settled = events.find(
      (event): event is EventOf<"settled"> => event.type === "settled" && event.requestId === doubt.id,
    );
    // A later decision is left to a later run, so that a replay of this run sees the same decisions.
    if (settled && settled.at <= run.createdAt) taken.push({ ...doubt, decision: settled.decision });
  }
  return taken;
}

/** Ends a doubt. If the write has happened and no model `isTold` so, the tool's next call still needs approval. */
export function closeDoubt(
  { scope }: Frame,
  { id, decision }: Doubt & { decision: StoredDecision },
  isTold: boolean,
): void {
  note(scope, "settled", "settled", { id, happened: decision.happened === true, isTold });
}
