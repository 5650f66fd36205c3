import { hash } from "../../util/hash.ts";
import { asText, isObject } from "../../util/json.ts";
import { clip } from "../../util/text.ts";
import type { ClaimRequest, EventOf, IndexedStatus, Request, RunHeader, Tick, Trial } from "./events.ts";
import { type Claim, isOver, type JournalEvent, type Release } from "./events.ts";
import { type OfTenant, tenantSuffix } from "./tenants.ts";
import { type ByModel, NO_USAGE, type Usage } from "./usage.ts";

/** A row of the run list. */
export interface RunSummary {
  id: string;
  threadId: string;
  agent: string;
  kind: string;
  tenantId?: string;
  userId?: string;
  key?: string;
  /** As in its header, unless it is a copy or a fork. */
  reportFor?: string;
  /** Set if a schedule has started it. */
  schedule?: Tick;
  /** Set if it is a copy that a fork or an eval has made. It has done nothing in this store. */
  isCopy?: true;
  /** The run that it is a fork of. */
  forkOf?: string;
  /** Of the copy of an eval's trial: what the trial came to. */
  trial?: Trial["outcome"];
  /** Of the run that records a takeover: the operator, or an empty text if none was named. */
  takenBy?: string;
  /** The start of the input. */
  title: string;
  status: IndexedStatus;
  stopReason?: string;
  /** It has left its thread to later runs. This stays when it is over. */
  isBackground?: true;
  createdAt: number;
  updatedAt: number;
  /** From when a worker could make progress. It is 0 for "at once", whatever any clock says, and absent if the run is over or waits for a person. */
  dueAt?: number;
  /** How often it has been started or resumed. */
  executions?: number;
  /** As of the last pause or the end. */
  usage: Usage;
  models?: ByModel;
}

/** What a store knows of a thread as a whole. It is an index over the journal. */
export interface StoredThread {
  id: string;
  /** That of its first run, and so of all. */
  tenantId?: string;
  /** The first user who was named on it. */
  owner?: string;
  origin: "live" | "fork" | "eval";
  /** Whether all of its runs are over. */
  isIdle: boolean;
  updatedAt: number;
}

/** Whether an event changes the run list or the inbox. Most do not, which keeps a turn's commits cheap. */
export const isIndexed = ({ type }: JournalEvent): boolean =>
  type !== "started" && type !== "ended" && type !== "abandoned" && type !== "spent" && type !== "noted";

/** A run's row in the run list after one more event. Stores index with this, so an index can be rebuilt. */
export function summarise(id: string, row: RunSummary | undefined, event: JournalEvent): RunSummary {
  const { at } = event;
  if (event.type === "run-created") {
    const { threadId, agent, kind, tenantId, userId, key } = event;
    const title = clip(titleOf(event.input), 120);
    const status = "queued";
    return {
      id,
      threadId,
      agent,
      kind,
      ...(tenantId !== undefined && { tenantId }),
      userId,
      key,
      ...(event.reportFor && !event.isCopy && !event.fork && { reportFor: event.reportFor }),
      ...(event.schedule && { schedule: event.schedule }),
      ...provenanceOf(event),
      title,
      status,
      createdAt: at,
      updatedAt: at,
      dueAt: 0,
      usage: NO_USAGE,
    };
  }
  if (!row) throw new Error(`The journal of run ${id} is damaged: its first event is not the run's creation.`);
  const spent = "usage" in event &&
    event.type !== "spent" && { usage: event.usage, models: event.models ?? row.models };
  const unfinished = (status: IndexedStatus) => (row.isBackground ? "background" : status);
  switch (event.type) {
    case "run-started":
      return { ...row, updatedAt: at, status: unfinished("running"), dueAt: 0, executions: (row.executions ?? 0) + 1 };
    case "backgrounded":
      return { ...row, updatedAt: at, status: "background", isBackground: true, ...spent };
    case "run-paused":
      return {
        ...row,
        updatedAt: at,
        status: unfinished("paused"),
        dueAt: (event.wakeAt ?? Infinity) <= at ? 0 : event.wakeAt,
        ...spent,
      };
    case "run-ended":
      return { ...row, updatedAt: at, status: event.status, stopReason: event.stopReason, dueAt: undefined, ...spent };
    case "decided":
    case "settled":
    case "call-cancelled":
    case "cancel-requested":
      return isOver(row.status) ? row : { ...row, updatedAt: at, dueAt: 0 };
    default:
      return row;
  }
}

/** What a run's row says of where the run comes from. */
export const provenanceOf = ({
  isCopy,
  fork,
  trial,
  operator,
}: RunHeader): Pick<RunSummary, "isCopy" | "forkOf" | "trial" | "takenBy"> => ({
  ...(operator?.action === "take-over" && !isCopy && { takenBy: operator.by ?? "" }),
  ...(isCopy && { isCopy }),
  ...(fork && { forkOf: fork.runId }),
  ...(trial && { trial: trial.outcome }),
});

/** No thread has such an id, since those are well-formed text. */
const OWN_LEASE = "\ud800";

/** The id of the lease under which a run is executed: its thread's or, once it is in the background, one of its own. */
export const leaseIdOf = ({
  id,
  threadId,
  isBackground,
}: {
  id: string;
  threadId: string;
  isBackground?: boolean;
}): string => (isBackground ? OWN_LEASE + id : threadId);

/** Whether a lease is that of a run in the background. */
export const isOwnLease = (leaseId: string): boolean => leaseId.startsWith(OWN_LEASE);

/** The statuses in the index of the runs that users see with some statuses. */
export const indexedAs = (statuses: readonly IndexedStatus[]): readonly IndexedStatus[] =>
  statuses.includes("paused") ? [...statuses, "background"] : statuses;

/** Since when a run has been due, or when it will be. */
export const dueSince = ({ dueAt = Infinity, updatedAt }: RunSummary): number => dueAt || updatedAt;

/** The origin that a new run gives its thread, if not "live". Copied runs make an eval's thread, unless a fork's own run follows them. */
export const threadOrigin = ({ fork, isCopy }: RunHeader): StoredThread["origin"] | undefined =>
  isCopy ? "eval" : fork && "fork";

/** Whose data is deleted: a thread's or a user's, each with its tenant if it has one, or a whole tenant's. */
export type DataSubject =
  | { threadId: string; userId?: undefined; tenantId?: string }
  | { userId: string; threadId?: undefined; tenantId?: string }
  | { tenantId: string; threadId?: undefined; userId?: undefined };

/** The subjects whose deletion takes something with it. */
export const subjectsOf = ({
  tenantId,
  threadId,
  userId,
}: Partial<Pick<RunHeader, "tenantId" | "threadId" | "userId">>): DataSubject[] => [
  ...(threadId === undefined ? [] : [{ threadId }]),
  ...(userId === undefined ? [] : [{ tenantId, userId }]),
  ...(tenantId === undefined ? [] : [{ tenantId }]),
];

/** The runs of a thread that a rewind drops. */
export interface DroppedRuns extends OfTenant {
  threadId: string;
  runs: Pick<RunSummary, "id" | "createdAt" | "updatedAt">[];
}

/** The hash under which other data refers to a thread, a user or a tenant. A thread's id is unique in the store. */
export function subjectKey({ tenantId, threadId, userId }: DataSubject): string {
  if (threadId !== undefined) return hash(JSON.stringify([null, threadId]));
  return (userId === undefined ? "" : hash(JSON.stringify([userId]))) + tenantSuffix(tenantId);
}

/** The `sources` of a run that holds text of some others: their threads, users, tenants and own sources. */
export const sourcesOf = (
  runs: readonly (OfTenant & Partial<Pick<RunHeader, "threadId" | "userId" | "sources">>)[],
): string[] => [...new Set(runs.flatMap((run) => [...subjectsOf(run).map(subjectKey), ...(run.sources ?? [])]))];

/** What an event does to the inbox. Requests are closed first, and one that is opened again keeps its place. */
export function inboxChange(event: JournalEvent): { close: readonly string[] | "all"; open: readonly Request[] } {
  switch (event.type) {
    case "asked":
      return { close: [], open: event.request.kind === "signal" ? [] : [event.request] };
    case "decided":
    case "settled":
    case "withdrawn":
      return { close: [event.requestId], open: [] };
    case "approved":
      return { close: [], open: [event.request] };
    case "run-started":
      return { close: event.closes ?? [], open: [] };
    case "run-paused":
    case "run-ended":
      return { close: event.type === "run-ended" ? "all" : [], open: event.requests ?? [] };
    default:
      return { close: [], open: [] };
  }
}

/** The `once` keys that an event claims. */
export const claimsOf = (event: JournalEvent): (ClaimRequest & { path: string })[] =>
  event.type === "started" && event.claim
    ? [event.claim, ...(event.aliasClaims ?? [])].map((claim) => ({ ...claim, path: event.path }))
    : [];

/** Whether a step may take a `once` key from its present holder. */
export function winsClaim(
  holder: Claim | undefined,
  runId: string,
  { path, from }: ClaimRequest & { path: string },
): boolean {
  if (!holder || (holder.runId === runId && holder.path === path)) return true;
  return from?.runId === holder.runId && from.path === holder.path && from.attempts === holder.attempts;
}

/** The `once` keys whose work an event says is done. */
export const fulfilledBy = (event: JournalEvent): string[] =>
  "fulfils" in event && event.fulfils ? [event.fulfils].flat() : [];

/** The ids of the signals that an event consumes. */
export const consumedBy = (event: JournalEvent): string[] =>
  event.type === "decided" && event.consumes !== undefined ? [event.consumes] : [];

/** The `once` keys that an event gives up. */
export function releasesOf(event: JournalEvent): Release[] {
  const release = "release" in event ? event.release : undefined;
  return release ? [release.key, ...(release.aliases ?? [])].map((key) => ({ key, path: release.path })) : [];
}

/** The words of an input: for a list of parts or messages, its last text. */
function titleOf(input: unknown): string {
  if (Array.isArray(input)) {
    const last = input.findLast((item) => isObject(item) && ("text" in item || "content" in item));
    if (last) return titleOf(last.text ?? last.content);
  }
  return asText(input);
}

/** Format version 1 did not list a run that paused with an error. Such a pause is read as if it had the request. */
export function withBlockedRequest(runId: string, pause: EventOf<"run-paused">): EventOf<"run-paused"> {
  const { error, wakeAt, requests, at: createdAt } = pause;
  if (!error || wakeAt !== undefined || requests) return pause;
  const [id, path] = [hash(`${runId} ${createdAt}`, runId.length), error.path ?? ""];
  return {
    ...pause,
    requests: [{ id, runId, kind: "blocked", path, createdAt, question: error.message ?? error.code }],
  };
}
