import type { Failure } from "../journal/errors.ts";
import type { Request, RunStatus } from "../journal/events.ts";
import { toJson } from "../journal/json.ts";
import type { RunState } from "../journal/state.ts";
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
  /** What it needs from a person. */
  requests: Request[];
  /** Why it failed, or what a paused run lacks. */
  error?: Failure;
  /** Why it ended, if not simply by answering: `"length"`, `"condition"`, `"last-turn"` or `"superseded"`. More may be added. */
  stopReason?: string;
  /** When a sleep ends or a request expires, in milliseconds since 1970. */
  wakeAt?: number;
  createdAt: number;
  updatedAt: number;
}

/** The public view of a run's state. */
export function toRun<Output>({ id, header, status, rest, usage, requests, updatedAt }: RunState): Run<Output> {
  const { threadId, agent, userId, at: createdAt } = header;
  const { output, error, stopReason, wakeAt } = Object(status === "running" ? undefined : rest);
  const run = {
    id,
    threadId,
    agent,
    userId,
    status,
    text: rest?.text ?? "",
    output,
    usage,
    requests: [...requests.values()],
  };
  return toJson({ ...run, error, stopReason, wakeAt, createdAt, updatedAt }) as unknown as Run<Output>;
}
