import type { Failure } from "../../util/errors.ts";
import { type Json, toJson } from "../../util/json.ts";
import { without } from "../../util/maps.ts";
import type { JournalEvent, Place, Request, RunStatus, Tick } from "../journal/events.ts";
import { isOver } from "../journal/events.ts";
import type { RunSummary } from "../journal/indexes.ts";
import { RESERVED } from "../journal/signals.ts";
import { RunState } from "../journal/state.ts";
import type { Usage } from "../journal/usage.ts";
import type { RunEvent } from "./events.ts";
import { outcomeOf, type RunOutcome } from "./outcome.ts";
import type { ThreadRecord } from "./records.ts";
import { isModelRequest } from "./records.ts";

/** The current state of a run. It is plain JSON. */
export interface Run<Output = unknown> {
  id: string;
  threadId: string;
  /** The name of the agent or workflow. */
  agent: string;
  tenantId?: string;
  userId?: string;
  status: RunStatus;
  /**
   * Set once the run has ended. A run that is done is `"incomplete"` if its `stopReason` says that work was left
   * undone.
   */
  outcome?: RunOutcome;
  /** The answer or, if the run is not done, the model's latest text. */
  text: string;
  /**
   * What an `outputSchema` describes, or what a workflow returned. Set once the run is done, or has answered while its
   * calls continue in the background.
   */
  output: Output | undefined;
  usage: Usage;
  /** Which models answered the run's turns and why, if a router chose them. */
  routing?: Routing;
  /** The run's open requests to a person. A run that has ended still has the requests for its writes in doubt. */
  requests: Request[];
  /** The signals that the run waits for, if any. Times are in milliseconds since 1970. */
  signals?: { name: string; since: number; expiresAt?: number }[];
  /**
   * The background calls that have not ended, if the run is paused for them. The run is done once all of them are
   * reported.
   */
  background?: { toolCallId: string; tool: string }[];
  /** The run whose background calls this run reports. */
  reportFor?: string;
  /** Why the run failed, what a paused run lacks, or which write a cancellation interrupted. */
  error?: Failure;
  /**
   * Why the run ended, if not simply by answering: `"length"`, `"denied"`, `"tool-failed"`, `"member-failed"`,
   * `"condition"`, `"last-turn"`, `"superseded"`, or a pattern's own reason.
   */
  stopReason?: string;
  /** For a fork: the original run, and the turn at which the fork starts. */
  forkOf?: { runId: string; path: string };
  /** The schedule or the reminder that started the run. */
  schedule?: Tick;
  /** When a sleep ends or a request or a wait expires, in milliseconds since 1970. */
  wakeAt?: number;
  createdAt: number;
  updatedAt: number;
}

/** How the turns of a run were routed. */
export interface Routing {
  /** The turns of each model and reason, in the order of first use. */
  routes: { model: string; reason: string; turns: number }[];
  /** The share of those turns that were escalated. */
  escalationRate: number;
}

/** A run in a list. `title` is the start of its input, and `usage` is as of its last pause or its end. */
export type ListedRun = Omit<
  RunSummary,
  "kind" | "dueAt" | "models" | "executions" | "isBackground" | "takenBy" | "status"
> &
  Pick<Run, "status" | "outcome">;

/** A row of the store's index, without what only the runtime needs. */
export const toListed = ({
  kind: _kind,
  dueAt: _dueAt,
  models: _models,
  executions: _executions,
  isBackground: _isBackground,
  takenBy: _takenBy,
  ...run
}: RunSummary): ListedRun => {
  const status = run.status === "background" ? "paused" : run.status;
  return { ...run, status, ...(isOver(status) && { outcome: outcomeOf(status, run.stopReason) }) };
};

/** A run's state, with what the engine does not know of: which models took its turns. */
export class StoredRun extends RunState {
  private routes: Routing["routes"] = [];
  private escalated = 0;
  /** The requests to a model that the latest execution has begun and not ended, by path. */
  private inFlight = new Map<string, Place>();

  /** The paths of the calls that have ended in the background. */
  private ended: string[] = [];

  /** The state that a checkpoint holds the fields of. */
  static restore(fields: StoredRun): StoredRun {
    return Object.assign(new StoredRun(fields.id), fields);
  }

  override apply(event: JournalEvent): void {
    super.apply(event);
    this.#track(event);
    if (event.type === "backgrounded")
      this.ended = event.calls.flatMap(({ path }) => (this.steps.get(path)?.outcome ? path : []));
    else if (event.type === "ended" && this.background?.calls.some(({ path }) => path === event.path))
      this.ended.push(event.path);
    const record = event as ThreadRecord;
    const route = record.type === "ended" && record.kind === "model" && record.value?.route;
    if (!route) return;
    const known = this.routes.find(({ model, reason }) => model === route.model && reason === route.reason);
    if (known) known.turns++;
    else this.routes.push({ model: route.model, reason: route.reason, turns: 1 });
    if (route.escalated) this.escalated++;
  }

  /** Of a run that nobody is executing: the requests that were in flight when its worker died. */
  get lostRequests(): Place[] {
    // A fork that has not started has only copies.
    return this.status === "queued" ? [] : [...this.inFlight.values()];
  }

  #track(event: JournalEvent): void {
    const { type } = event;
    if (type === "started" && isModelRequest(event))
      this.inFlight.set(event.path, { path: event.path, scope: event.scope });
    else if (type === "ended" || type === "abandoned") this.inFlight = without(this.inFlight, event.path);
    else if (type === "spent" && event.usage.unreported) this.inFlight.delete(event.path);
    // An execution that stops in good order records what it has spent.
    else if (
      type === "run-started" ||
      type === "run-ended" ||
      (type === "run-paused" && event.error?.code !== "crash_loop")
    )
      this.inFlight.clear();
  }

  /** The run as users see it. */
  toRun<Output>(): Run<Output> {
    const { id, header, usage, routes, updatedAt } = this;
    const { threadId, agent, tenantId, userId, fork, reportFor, at: createdAt } = header;
    const stop = this.status === "running" ? undefined : this.stop;
    const background = isOver(this.status) ? undefined : this.background;
    const status = background ? "paused" : this.status;
    const text = background?.text ?? this.stop?.text ?? "";
    const [ended, paused] = stop?.type === "run-ended" ? [stop] : [undefined, stop];
    const output = (ended ?? (background?.answer as { output?: Json } | undefined))?.output;
    const routed = routes.reduce((sum, { turns }) => sum + turns, 0);
    const open = [...this.requests.values()];
    const signals = open.flatMap((wait) =>
      wait.kind === "signal" && !wait.signal.startsWith(RESERVED)
        ? { name: wait.signal, since: wait.createdAt, expiresAt: wait.expiresAt }
        : [],
    );
    return toJson({
      ...{ id, threadId, agent, tenantId, userId, status, text, output, usage, reportFor },
      background: background?.calls.flatMap(({ path, ...call }) => (this.ended.includes(path) ? [] : call)),
      outcome: outcomeOf(status, ended?.stopReason),
      routing: routed > 0 ? { routes, escalationRate: this.escalated / routed } : undefined,
      requests: open.filter(({ kind }) => kind !== "signal"),
      signals: signals.length > 0 ? signals : undefined,
      forkOf: fork && { runId: fork.runId, path: fork.path },
      schedule: header.schedule,
      error: stop?.error ?? (status === "cancelled" ? this.#interruptedWrites() : undefined),
      ...{ stopReason: ended?.stopReason, wakeAt: paused?.wakeAt, createdAt, updatedAt },
    }) as unknown as Run<Output>;
  }

  /** Names the writes that a cancellation cut short. */
  #interruptedWrites(): Failure | undefined {
    const writes = this.openWrites;
    const message = `It was cancelled during ${writes.map(([path, { meta }]) => meta?.tool ?? path).join(", ")}, which may have taken effect.`;
    return writes[0] && { name: "Error", code: "in_doubt", message, path: writes[0][0], unsure: true };
  }
}

/** The event that says how a run paused or ended. */
export const finishEvent = ({ id, status, text, usage, error }: Run): RunEvent => ({
  type: "finish",
  runId: id,
  path: "",
  status,
  text,
  usage,
  error,
});
