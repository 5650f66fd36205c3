// A run as its page in Studio shows it.

import { isOver, type Trial } from "../../core/journal/events.ts";
import { inboxChange, type StoredThread } from "../../core/journal/indexes.ts";
import { allRuns } from "../../core/journal/store.ts";
import { isDropped } from "../../core/thread/dropped-runs.ts";
import type { Span } from "../../core/thread/spans.ts";
import { type DisplayStatus, displayStatusOf } from "../../core/thread/status.ts";
import { inputText, RunView, readRuns } from "../../core/thread/view.ts";
import { type Diagnosis, diagnose } from "../../features/evals/diagnose.ts";
import { shapeOfGraph } from "../../features/patterns/graph/graph.ts";
import type { Run } from "../../index.ts";
import { isResumable } from "../../util/errors.ts";
import { describeCallProgress } from "../../util/format.ts";
import { asText } from "../../util/json.ts";
import { blankRun, blankRuns, markedSecrets } from "../../util/secrets.ts";
import { clip } from "../../util/text.ts";
import { type Diagram, graphOf, plansOf } from "./diagrams.ts";
import { notFound, withoutStack } from "./errors.ts";
import { detailsIn, type RequestDetails } from "./request-details.ts";
import type { Session } from "./session.ts";

/** A run with all that its page shows. Each span's input and output are cut to a preview. */
export interface Trace {
  run: Run;
  status: DisplayStatus;
  /** For how many milliseconds it has been executed. */
  duration: number;
  input: string;
  /** That of its thread. */
  origin: StoredThread["origin"];
  isCopy?: true;
  /** Whether a rewind has taken it out of its conversation. */
  isDropped: boolean;
  /** Of a fork: whether it makes its writes. */
  liveWrites?: true;
  trial?: Trial;
  spans: Span[];
  /** By the id of a call that is under way, what it has last told of its progress. */
  progress: Record<string, string>;
  requests: RequestDetails[];
  /** The runs that report its background calls. */
  reports: string[];
  /** Of a queued run: the run that has its thread. */
  behind?: string;
  /** Of a run with an error: why resuming it would be in vain, or else whether the last try has failed before any new step. */
  retry?: { refusal?: string; wasInVain?: boolean };
  diagrams: Diagram[];
  diagnosis?: Diagnosis;
}

/** A span in full. A turn also has the instructions of its agent, without what middleware has added. */
export type SpanDetails = Span & { ownInstructions?: string };

/** How many of a run's latest requests are shown, besides the open ones. */
const MAX_CLOSED = 5;

const short = (value: unknown) => (value === undefined ? undefined : clip(asText(value), 160));

/** A run without the strings from its `deps`. */
async function viewOf(session: Session, runId: string): Promise<RunView> {
  const run = { id: runId, events: await session.store.read(runId) };
  return new RunView(blankRun(run, markedSecrets([run])));
}

/** The trace of a run, for an admin. */
export async function traceOf(session: Session, runId: string): Promise<Trace> {
  const { store } = session;
  const { agents, hub } = session.service.parts;
  const summary = await session.summary(runId);
  const view = await viewOf(session, summary.id);
  const { run, header, spans, duration, events } = view;
  const { id, threadId, status } = run;
  const shape = shapeOfGraph(agents.find(({ name }) => name === run.agent) ?? {});
  // What comes before a fork's start is copied, and no person has seen a request that the fork has answered itself.
  const start = header.fork ? events.findIndex(({ type }) => type === "run-started") : 0;
  const own = header.isCopy || start < 0 ? [] : events.slice(start).filter((event) => !("feigned" in event));
  const asked = new Set(own.flatMap((event) => inboxChange(event).open.map((request) => request.id)));
  const shown = new Set([...[...asked].slice(-MAX_CLOSED), ...run.requests.map((request) => request.id)]);
  const requests = await Promise.all([...shown].map((requestId) => detailsIn(session, summary, events, requestId)));
  const [first] =
    status === "queued" ? await store.runs({ threadId, status: ["queued", "running", "paused"], limit: 1 }) : [];
  const progress = isOver(status) ? [] : [...(hub.of(id)?.progress?.values() ?? [])];
  return {
    ...{ run: withoutStack(run), duration, input: inputText(header.input, header.kind) },
    status: await displayStatusOf(store, summary),
    origin: (await store.thread(threadId))?.origin ?? "live",
    isDropped: await isDropped(store, summary),
    ...{ isCopy: header.isCopy, liveWrites: header.fork?.liveWrites, trial: header.trial },
    spans: spans.map((span) => ({ ...span, input: short(span.input), output: short(span.output) })),
    progress: Object.fromEntries(progress.map((event) => [event.toolCallId ?? "", describeCallProgress(event)])),
    requests: requests.filter((details) => details !== undefined),
    reports: summary.isBackground ? await reportsOf(session, run) : [],
    behind: first?.id === id ? undefined : first?.id,
    retry: await retryOf(session, view, run),
    diagrams: [...(shape ? [graphOf(shape.edges, spans, status === "done")] : []), ...plansOf(view, spans)],
    diagnosis: isHealthy(run, spans) ? undefined : diagnose(blankRuns(await readRuns(store, id))),
  };
}

/** The span at a path of a run, for an admin. */
export async function spanAt(session: Session, runId: string, path: string): Promise<SpanDetails> {
  const { id } = await session.summary(runId);
  const span = (await viewOf(session, id)).spans.find((each) => each.path === path);
  if (!span) throw notFound("span", path);
  if (span.kind !== "model") return span;
  // The instructions are noted when they change, which may have been in an earlier run.
  const runs = await readRuns(session.store, id);
  const setups = runs.flatMap((run) => {
    const events = run.id === id ? run.events.slice(0, span.endedBy) : run.events;
    return new RunView({ id: run.id, events }).notes("setup");
  });
  const { instructions, ownLength } =
    setups.findLast(({ scope, value }) => scope === span.scope && value.instructions !== undefined)?.value ?? {};
  const own = ownLength === undefined ? undefined : instructions?.slice(0, ownLength);
  return { ...span, ownInstructions: own };
}

async function reportsOf({ store }: Session, { id, threadId, agent }: Run): Promise<string[]> {
  const reports: string[] = [];
  for await (const later of allRuns(store, { threadId, agent, after: id }))
    if (later.reportFor === id) reports.push(later.id);
  return reports;
}

async function retryOf({ store }: Session, { header, events }: RunView, run: Run): Promise<Trace["retry"]> {
  const { id, threadId, status, error } = run;
  if (!error || status === "cancelled") return undefined;
  if (header.isCopy) return { refusal: "This run is a copy, and cannot be resumed." };
  if (error.undone) return { refusal: "This run's steps have been undone, so it cannot be resumed. Start a new run." };
  if (!isResumable(error))
    return { refusal: "Trying again would end the same way. Fork the run from a turn, or send a new message." };
  const later = status === "failed" ? await store.runs({ threadId, after: id, limit: 20 }) : [];
  if (later.some((each) => each.status !== "queued"))
    return { refusal: "This run cannot be resumed, because its thread has later runs." };
  const last = events.findLastIndex(({ type }) => type === "run-started");
  const hadFailed = events.slice(0, last).some((event) => event.type === "run-ended");
  return { wasInVain: hadFailed && !events.slice(last).some((event) => event.type === "started" && event.effect) };
}

/** Whether there is nothing to diagnose. A diagnosis reads the whole thread, and Studio polls an unfinished run's trace. */
function isHealthy({ status, error, stopReason, requests }: Run, spans: Span[]): boolean {
  if (status === "done") return !stopReason && !spans.some((span) => span.error);
  if (status === "paused")
    return !error && requests.every(({ kind }) => ["approval", "question", "client_tool"].includes(kind));
  return status === "queued" || status === "running";
}
