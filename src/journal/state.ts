import { StepwellError } from "./errors.ts";
import {
  type Effect,
  type EventOf,
  FORMAT,
  type JournalEvent,
  type Outcome,
  type Place,
  type Request,
  type RunStatus,
  type Worker,
} from "./events.ts";
import type { JsonObject } from "./json.ts";
import { addRoute, type Routes } from "./routing.ts";
import { addByModel, addUsage, type ByModel, NO_USAGE, type Usage } from "./usage.ts";

/** What the journal knows about one path. */
export interface Entry {
  /** How many times it was started. */
  attempts: number;
  /** The attempt that has no result yet. `worker` is absent if that attempt is known to be over. */
  intent?: { effect?: Effect; worker?: Worker; until?: number };
  meta?: JsonObject;
  request?: Request;
  outcome?: Outcome;
  /** The position of the outcome in the journal. Replay hands outcomes back in this order. */
  order: number;
  /** It has bid for a `once` key, so other steps may come for its result. */
  hasClaimed?: true;
  /** For a scope: the scope around it, and the paths directly in it that have yet to be let go. */
  contents?: { parent: string | undefined; paths: string[] };
  /** For a scope: a step somewhere in it can be undone, for which the scope has to be entered again. */
  holdsUndo?: true;
}

/**
 * A run as its events describe it. Each event updates it in constant time. What is inside a finished scope is
 * forgotten unless someone can still ask for it, so a run of many children takes little memory.
 */
export class RunState {
  readonly id: string;
  header!: EventOf<"run-created">;
  status: RunStatus = "queued";
  /** The event with which the run last came to rest. */
  rest: EventOf<"run-paused" | "run-ended"> | undefined;
  usage: Usage = NO_USAGE;
  models: ByModel | undefined;
  routes: Routes | undefined;
  updatedAt = 0;
  cancelRequested: EventOf<"cancel-requested"> | undefined;
  /** How often in a row it was taken over from a worker that had finished nothing. */
  crashes = 0;
  readonly entries = new Map<string, Entry>();
  /** Open requests, by id. */
  readonly requests = new Map<string, Request>();
  #worker: Worker | undefined;
  #count = 0;
  /** The position of the latest step that may have changed the world, or request that a person may have seen. */
  #lastAction = 0;

  constructor(id: string) {
    this.id = id;
  }

  apply(event: JournalEvent): void {
    this.#count++;
    this.updatedAt = event.at;
    switch (event.type) {
      case "run-created":
        if (event.format !== FORMAT) throw this.#unknown(`format ${event.format}`);
        this.header = event;
        break;
      case "run-started":
        if (this.status === "failed") this.#forgetFailures(this.rest?.error?.path);
        this.crashes = this.status === "running" ? this.crashes + 1 : 0;
        this.status = "running";
        this.#worker = event.worker;
        break;
      case "run-paused":
        this.status = "paused";
        this.rest = event;
        break;
      case "run-ended":
        this.status = event.status;
        this.rest = event;
        this.cancelRequested = undefined;
        for (const request of this.requests.values()) this.entries.delete(request.path);
        this.requests.clear();
        break;
      case "started": {
        const entry = this.#entry(event);
        if (!event.effect && event.until === undefined) entry.contents ??= { parent: event.scope, paths: [] };
        if (event.claim) entry.hasClaimed = true;
        if (event.meta?.undoable) this.#keepAround(event.scope);
        if (event.effect && event.effect !== "read" && event.kind !== "undo") this.#lastAction = this.#count;
        entry.attempts++;
        entry.meta = event.meta;
        entry.intent = { effect: event.effect, worker: this.#worker, until: event.until };
        break;
      }
      case "ended":
        this.crashes = 0;
        this.#settle(event, event.error ? { error: event.error } : { value: event.value });
        if (!event.error) this.#empty(this.#entry(event));
        this.routes = addRoute(this.routes, event);
        break;
      case "abandoned":
        this.#entry(event).intent = undefined;
        break;
      case "cancel-requested":
        this.cancelRequested = event;
        break;
      case "asked":
        this.#lastAction = this.#count;
        this.#entry(event).request = event.request;
        this.requests.set(event.request.id, event.request);
        break;
      case "decided":
        this.#settle(event, { value: event.decision });
        this.requests.delete(event.requestId);
        break;
      case "withdrawn":
        this.entries.delete(event.path);
        this.requests.delete(event.requestId);
        break;
      case "spent":
        if (event.inherited) break;
        this.usage = addUsage(this.usage, event.usage);
        this.models = addByModel(this.models, event.model, event.usage);
        break;
      case "steered":
      case "noted":
        break;
      default:
        throw this.#unknown(`an event of type "${(event as JournalEvent).type}"`);
    }
  }

  #entry({ path, scope }: Place): Entry {
    let entry = this.entries.get(path);
    if (!entry) {
      // With every field there from the start, an entry is one small object.
      entry = { attempts: 0, order: 0, intent: undefined, meta: undefined, outcome: undefined, contents: undefined };
      this.entries.set(path, entry);
      if (scope !== undefined) this.entries.get(scope)?.contents?.paths.push(path);
    }
    return entry;
  }

  #keepAround(scope: string | undefined): void {
    const entry = scope === undefined ? undefined : this.entries.get(scope);
    if (!entry || entry.holdsUndo) return;
    entry.holdsUndo = true;
    this.#keepAround(entry.contents?.parent);
  }

  #empty(scope: Entry): void {
    if (!scope.contents || scope.holdsUndo) return;
    for (const path of scope.contents.paths) {
      const entry = this.entries.get(path);
      if (entry) this.#empty(entry);
      if (!entry?.request && !entry?.hasClaimed) this.entries.delete(path);
    }
    scope.contents = undefined;
  }

  #settle(place: Place, outcome: Outcome): void {
    const entry = this.#entry(place);
    entry.outcome = outcome;
    if (!outcome.error) entry.meta = undefined;
    entry.order = this.#count;
    entry.intent = undefined;
  }

  /**
   * Resuming a failed run tries again what brought it down, and whatever failed in its wake. A failure
   * that came earlier, or that the run's code may have acted on, must replay as it was.
   */
  #forgetFailures(origin: string | undefined): void {
    const from = origin === undefined ? undefined : this.entries.get(origin)?.order;
    if (from === undefined) return;
    for (const entry of this.entries.values()) {
      const error = entry.outcome?.error;
      if (!error || entry.order < from || (error.path !== origin && entry.order < this.#lastAction)) continue;
      entry.outcome = undefined;
      // A write that may have happened goes back to being in doubt. One that timed out may even still be going.
      if (error.unsure) entry.intent = { effect: "write", worker: error.code === "timeout" ? this.#worker : undefined };
    }
  }

  #unknown(what: string): StepwellError {
    const message = `Run ${this.id} holds ${what}, which this version cannot read. Upgrade stepwell; nothing was changed.`;
    return new StepwellError("format_unknown", message, { value: this.id });
  }
}
