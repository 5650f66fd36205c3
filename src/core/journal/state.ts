import type { Outcome } from "../../util/errors.ts";
import { StepwellError } from "../../util/errors.ts";
import type { JsonObject } from "../../util/json.ts";
import { tookEffect } from "../../util/json.ts";
import type { Effect, EventOf, JournalEvent, Place, Request, RunStatus, SignalWait, Worker } from "./events.ts";
import { FORMAT, UNDO } from "./events.ts";
import { leaseIdOf, withBlockedRequest } from "./indexes.ts";
import type { ByModel, Usage } from "./usage.ts";
import { addByModel, addUsage, NO_USAGE, spenderKey } from "./usage.ts";

/** What the journal knows about the step, scope, sleep or request at one path. */
export interface StepState {
  /** How many times it was started. */
  attempts: number;
  /** The attempt that has no result yet. `worker` is absent if that attempt is known to be over. */
  intent?: { effect?: Effect; worker?: Worker; until?: number };
  meta?: JsonObject;
  request?: Request | SignalWait;
  outcome?: Outcome;
  /** The position of the outcome in the journal. Replay returns outcomes in this order. */
  order: number;
  /** The `once` key that its latest attempt claimed. Other steps may ask for its result. */
  claimed?: string;
  /** Its work under that key is undone if its workflow fails. */
  isUndoable?: true;
  /** For a scope: the scope around it, and the paths directly in it. */
  contents?: { parent: string | undefined; paths: string[] };
  /** For a scope: a step somewhere in it can be undone, for which the scope has to be entered again. */
  holdsUndo?: true;
  /** For a write that may have been made, or a scope with one in it: the scope that it is directly in, which is `""` for the run. */
  writtenIn?: string;
  /** It has begun work that is not a read, or is a scope in which such work has begun. */
  hasActed?: true;
}

/**
 * A run as its events describe it. Each event updates it in constant time. The steps inside a finished scope are
 * forgotten unless something can still ask for them. Checkpoints store its fields, so none of them is a `#` field.
 */
export class RunState {
  readonly id: string;
  header!: EventOf<"run-created">;
  status: RunStatus = "queued";
  /** The event with which the run last paused or ended. */
  stop: EventOf<"run-paused" | "run-ended"> | undefined;
  usage: Usage = NO_USAGE;
  models: ByModel | undefined;
  updatedAt = 0;
  cancelRequested: EventOf<"cancel-requested"> | undefined;
  /** Set once it has left its thread to later runs. */
  background: EventOf<"backgrounded"> | undefined;
  /** The paths of the background calls that have been cancelled. */
  cancelledCalls: string[] = [];
  /** The ids of its requests whose grants have been revoked. */
  revokedGrants: string[] = [];
  /** Whether an operator has taken its thread. */
  isTakenOver = false;
  /** How often in a row it was taken over from a worker that had finished nothing. */
  crashes = 0;
  /** How many of its requests, other than for limits, are open or decided. */
  asked = 0;
  /** By path. */
  steps = new Map<string, StepState>();
  /** Open requests and waits for signals, by id. */
  readonly requests = new Map<string, Request | SignalWait>();
  /** Since when it has paused with an error without finishing a step, and its request for that. The request is not open while it runs. */
  blocked: { since: number; request?: Request } | undefined;
  /** Whether one of its writes has thrown or timed out, and may have happened. */
  hasUnsure = false;
  /** Whether `prune` has forgotten a decided request. */
  lacksRequests = false;
  /** How many events it has seen. */
  length = 0;
  private worker: Worker | undefined;
  /** The position of the latest step that may have had an effect, or request that a person may have seen. */
  private lastAction = 0;

  constructor(id: string) {
    this.id = id;
  }

  apply(event: JournalEvent): void {
    this.length++;
    if (event.type !== "revoked") this.updatedAt = event.at;
    switch (event.type) {
      case "started": {
        const step = this.#stepAt(event);
        if (!event.effect && event.until === undefined) step.contents ??= { parent: event.scope, paths: [] };
        if (event.claim) step.claimed = event.claim.key;
        if (event.claim && event.meta?.undoable) step.isUndoable = true;
        if (event.meta?.undoable) this.#markUndoable(event.scope);
        if (event.effect && event.effect !== "read" && event.kind !== UNDO) this.#markActed(step, event.scope);
        if (event.effect === "write" && event.kind !== UNDO) this.#markWritten(step, event.scope);
        step.attempts++;
        step.meta = event.meta;
        step.intent = { effect: event.effect, worker: this.worker, until: event.until };
        break;
      }
      case "ended": {
        this.crashes = 0;
        this.blocked = undefined;
        if (event.error?.unsure) this.hasUnsure = true;
        const step = this.#settle(event, event.error ? { error: event.error } : { value: event.value });
        if (event.fulfils) this.#markWritten(step, event.scope);
        else if (!step.contents && !tookEffect(event.error) && !event.error?.unsure) this.#unmarkWritten(step);
        if (step.contents && !event.error) this.#forgetContents(step);
        break;
      }
      case "spent":
        if (event.inherited) break;
        this.usage = addUsage(this.usage, event.usage);
        this.models = addByModel(this.models, spenderKey(event.model, this.#childAt(event.scope)), event.usage);
        break;
      case "run-created":
        if (event.format !== FORMAT) throw this.#unknown(`format ${event.format}`);
        this.header = event;
        break;
      case "run-started":
        for (const { id, path } of this.requests.values()) if (event.closes?.includes(id)) this.#withdraw(id, path);
        if (this.status === "failed") this.#forgetFailures(this.stop?.error?.path);
        this.crashes = this.status === "running" ? this.crashes + 1 : 0;
        this.status = "running";
        this.worker = event.worker;
        break;
      case "run-paused":
        this.status = "paused";
        this.stop = withBlockedRequest(this.id, event);
        this.blocked = event.error && { since: this.blocked?.since ?? event.at, request: this.stop.requests?.[0] };
        break;
      case "run-ended":
        this.status = event.status;
        this.stop = event;
        this.cancelRequested = undefined;
        for (const { id, path } of this.requests.values()) this.#withdraw(id, path);
        this.blocked = undefined;
        for (const request of event.requests ?? []) this.#open(request, { path: request.path });
        break;
      case "abandoned":
        this.#stepAt(event).intent = undefined;
        this.#stepAt(event).hasActed = undefined;
        this.#unmarkWritten(this.#stepAt(event));
        break;
      case "cancel-requested":
        this.cancelRequested = event;
        break;
      case "asked":
        this.lastAction = this.length;
        this.#open(event.request, event);
        break;
      case "settled":
        if (this.blocked?.request?.id === event.requestId) this.blocked = { since: this.blocked.since };
        else this.#settle(event, { value: event.decision });
        this.requests.delete(event.requestId);
        break;
      case "decided":
        this.#settle(event, { value: event.decision });
        this.requests.delete(event.requestId);
        break;
      case "approved":
        this.requests.set(event.request.id, event.request);
        break;
      case "withdrawn":
        this.#withdraw(event.requestId, event.path);
        break;
      case "backgrounded":
        this.background = event;
        break;
      case "call-cancelled":
        this.cancelledCalls.push(event.path);
        break;
      case "revoked":
        this.revokedGrants.push(event.request.id);
        break;
      case "taken-over":
        this.isTakenOver = true;
        break;
      case "steered":
      case "noted":
        break;
      default:
        throw this.#unknown(`an event of type "${(event as JournalEvent).type}"`);
    }
  }

  /** The id of the lease under which it is executed. */
  get leaseId(): string {
    return leaseIdOf({ id: this.id, threadId: this.header.threadId, isBackground: this.background !== undefined });
  }

  /** The writes that have an intent and no result, by path. */
  get openWrites(): [path: string, StepState][] {
    return [...this.steps].filter(([, { intent }]) => intent?.effect === "write");
  }

  /** Forgets the steps that pass a test, except for open requests and writes that may be in doubt. It changes no step. */
  prune(isObsolete: (path: string, step: StepState) => boolean): void {
    const isOpen = ({ intent, request, outcome }: StepState) =>
      intent?.effect === "write" || (request && !outcome) || outcome?.error?.unsure;
    const all = [...this.steps];
    this.steps = new Map(all.filter(([path, step]) => isOpen(step) || !isObsolete(path, step)));
    this.lacksRequests ||= all.some(([path, { request }]) => request && !this.steps.has(path));
    for (const [path, step] of this.steps) {
      const contents = step.contents && {
        ...step.contents,
        paths: step.contents.paths.filter((each) => this.steps.has(each)),
      };
      if (contents) this.steps.set(path, { ...step, contents });
    }
  }

  /** The name of the innermost agent or workflow, other than the run's own, that a scope is in. */
  #childAt(scope: string | undefined): string | undefined {
    const step = scope === undefined ? undefined : this.steps.get(scope);
    const name = step?.meta?.name ?? (step?.meta?.runs && step.meta.tool);
    return typeof name === "string" ? name : step && this.#childAt(step.contents?.parent);
  }

  #stepAt({ path, scope }: Place): StepState {
    let step = this.steps.get(path);
    if (!step) {
      // With every field there from the start, a step is one small object.
      step = { attempts: 0, order: 0, intent: undefined, meta: undefined, outcome: undefined, contents: undefined };
      this.steps.set(path, step);
      if (scope !== undefined) this.steps.get(scope)?.contents?.paths.push(path);
    }
    return step;
  }

  #settle(place: Place, outcome: Outcome): StepState {
    const step = this.#stepAt(place);
    step.outcome = outcome;
    if (!outcome.error) step.meta = undefined;
    step.order = this.length;
    step.intent = undefined;
    return step;
  }

  #open(request: Request | SignalWait, place: Place): void {
    this.#stepAt(place).request = request;
    this.requests.set(request.id, request);
    if (request.kind !== "limit") this.asked++;
  }

  #withdraw(requestId: string, path: string): void {
    const request = this.steps.get(path)?.request;
    if (request && request.kind !== "limit") this.asked--;
    this.steps.delete(path);
    this.requests.delete(requestId);
  }

  #markUndoable(scope: string | undefined): void {
    const step = scope === undefined ? undefined : this.steps.get(scope);
    if (!step || step.holdsUndo) return;
    step.holdsUndo = true;
    this.#markUndoable(step.contents?.parent);
  }

  #markActed(step: StepState, scope: string | undefined): void {
    this.lastAction = this.length;
    step.hasActed = true;
    const outer = scope === undefined ? undefined : this.steps.get(scope);
    if (outer && !outer.hasActed) this.#markActed(outer, outer.contents?.parent);
  }

  #markWritten(step: StepState, scope: string | undefined): void {
    step.writtenIn = scope ?? "";
    const outer = scope === undefined ? undefined : this.steps.get(scope);
    if (outer && outer.writtenIn === undefined) this.#markWritten(outer, outer.contents?.parent);
  }

  #unmarkWritten(step: StepState): void {
    if (step.writtenIn !== undefined) step.writtenIn = undefined;
  }

  #forgetContents(scope: StepState): void {
    if (!scope.contents || scope.holdsUndo) return;
    for (const path of scope.contents.paths) {
      const step = this.steps.get(path);
      if (step) this.#forgetContents(step);
      const wasAsked = step?.request && step.request.kind !== "signal";
      if (!wasAsked && !step?.claimed && !step?.outcome?.error?.unsure) this.steps.delete(path);
    }
    scope.contents = undefined;
  }

  /**
   * Resuming a failed run retries the step that made it fail, and whatever failed as a result. A failure that came
   * earlier, or that the run's code may have acted on, must replay as it was.
   */
  #forgetFailures(origin: string | undefined): void {
    const from = origin === undefined ? undefined : this.steps.get(origin)?.order;
    if (from === undefined) return;
    for (const step of this.steps.values()) {
      const error = step.outcome?.error;
      // What the code wrote in answer to the failure is on a path that it may not take again.
      if (step.order > from && !(error && error.path === origin)) this.#unmarkWritten(step);
      if (!error || step.order < from || (error.path !== origin && step.order < this.lastAction)) continue;
      step.outcome = undefined;
      // A write that may have happened is in doubt again. One that timed out may even still be running.
      if (error.unsure) step.intent = { effect: "write", worker: error.code === "timeout" ? this.worker : undefined };
    }
  }

  #unknown(what: string): StepwellError {
    const message = `Run ${this.id} holds ${what}, which this version cannot read. Upgrade stepwell; nothing was changed.`;
    return new StepwellError("format_unknown", message, { value: this.id });
  }
}
