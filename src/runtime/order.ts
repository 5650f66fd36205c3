import type { RunStatus } from "../journal/events.ts";
import type { RunState } from "../journal/state.ts";
import type { RunSummary } from "../journal/store.ts";
import { type Core, isDue, openJournal } from "./core.ts";

/** The statuses of a run that holds up the later ones of its thread. */
export const UNFINISHED: readonly RunStatus[] = ["queued", "running", "paused"];

/**
 * Whether a new message supersedes a run whose thread nobody holds. One that says it is running has then crashed. A
 * workflow is never given up for that.
 */
export const givesWay = (state: RunState): boolean => isAbandoned(state) || isOnLimit(state);

/** Whether it is an agent's run that has crashed without asking anyone for anything. */
export const isAbandoned = ({ status, rest, header, entries }: RunState): boolean =>
  (status === "running" || (status === "paused" && rest?.error?.code === "crash_loop")) &&
  header.kind === "agent" &&
  ![...entries.values()].some(({ request }) => request && request.kind !== "limit");

const isOnLimit = ({ status, requests }: RunState) =>
  status === "paused" && requests.size > 0 && [...requests.values()].every(({ kind }) => kind === "limit");

/** The run that another waits behind, if any. One that has crashed does not give way here, since a scheduler takes it up. */
export async function ahead(
  core: Core,
  { id, threadId, status }: RunSummary,
): Promise<{ run: RunSummary; givesWay: boolean } | undefined> {
  const [run] = status === "queued" ? await core.store.runs({ threadId, status: UNFINISHED, limit: 1 }) : [];
  if (!run || run.id === id) return undefined;
  const isParked = run.status === "paused" && !isDue(core, run);
  return { run, givesWay: isParked && givesWay((await openJournal(core, run.id)).state) };
}
