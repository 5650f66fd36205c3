import type { RunEvent } from "../agent/events.ts";
import type { Failure } from "../journal/errors.ts";
import type { Request, RunStatus } from "../journal/events.ts";
import { toJson } from "../journal/json.ts";
import type { Routing } from "../journal/routing.ts";
import type { RunState } from "../journal/state.ts";
import type { RunSummary } from "../journal/store.ts";
import type { Usage } from "../journal/usage.ts";

/** A run as it stands. It is plain JSON. */
export interface Run<Output = unknown> {
  id: string;
  threadId: string;
  /** The name of the agent or workflow. */
  agent: string;
  userId?: string;
  status: RunStatus;
  /** The answer or, of a run that is not done, the latest thing that the model said. */
  text: string;
  /** What an `outputSchema` describes, or what a workflow returned. Set once the run is done. */
  output: Output | undefined;
  usage: Usage;
  /** Which models took its turns and why, if a router chose them. */
  routing?: Routing;
  /** What it needs from a person. */
  requests: Request[];
  /** Why it failed, what a paused run lacks, or which write a cancellation cut short. */
  error?: Failure;
  /** Why it ended, if not simply by answering: `"length"`, `"condition"`, `"last-turn"`, `"superseded"`, or a pattern's own reason. */
  stopReason?: string;
  /** The run and the turn at which it has branched off. */
  forkOf?: { runId: string; path: string };
  /** When a sleep ends or a request expires, in milliseconds since 1970. */
  wakeAt?: number;
  createdAt: number;
  updatedAt: number;
}

/** The public view of a run's state. */
export function toRun<Output>({
  id,
  header,
  status,
  rest,
  usage,
  routes,
  requests,
  entries,
  updatedAt,
}: RunState): Run<Output> {
  const { threadId, agent, userId, fork, at: createdAt } = header;
  const {
    output,
    error = status === "cancelled" ? doubtIn(entries) : undefined,
    stopReason,
    wakeAt,
  } = Object(status === "running" ? undefined : rest);
  const run = {
    id,
    threadId,
    agent,
    userId,
    status,
    text: rest?.text ?? "",
    output,
    usage,
    routing: routes && { routes: routes.routes, escalationRate: routes.escalated / routes.turns },
    requests: [...requests.values()],
    forkOf: fork && { runId: fork.runId, path: fork.path },
  };
  return toJson({ ...run, error, stopReason, wakeAt, createdAt, updatedAt }) as unknown as Run<Output>;
}

/** Nobody will be asked about the writes that a cancellation cut short, so the run has to say so. */
function doubtIn(entries: RunState["entries"]): Failure | undefined {
  const writes = [...entries].filter(([, { intent }]) => intent?.effect === "write");
  const message = `It was cancelled during ${writes.map(([path, { meta }]) => meta?.tool ?? path).join(", ")}, which may have taken effect.`;
  return writes[0] && { name: "Error", code: "in_doubt", message, path: writes[0][0], unsure: true };
}

/** The event that says how a run came to rest. */
export const finishOf = ({ id, status, text, usage, error }: Run): RunEvent => ({
  type: "finish",
  runId: id,
  path: "",
  status,
  text,
  usage,
  error,
});

/** A run in a list. `title` is the start of its input, and `usage` is as of its last pause or its end. */
export type ListedRun = Omit<RunSummary, "kind" | "dueAt" | "models">;

/** A row of the store's index, without what only the runtime needs. */
export const toListed = ({ kind: _kind, dueAt: _dueAt, models: _models, ...run }: RunSummary): ListedRun => run;
