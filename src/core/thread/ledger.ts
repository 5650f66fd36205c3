import { without } from "../../util/maps.ts";
import type { Place } from "../journal/events.ts";
import type { ThreadRecord } from "./records.ts";
import type { Cost } from "./values.ts";

/** What one scope has used, with all the scopes inside it. Tokens and dollars include what is reserved. */
export interface Tally extends Cost {
  parent: Tally | undefined;
  /** The run's active time when the scope began. */
  since: number;
  turns: number;
  /** When each tool call began, in all and by tool. */
  calls: number[];
  callsOf: Map<string, number[]>;
  /** The calls that it has granted to the runs that report for it. */
  grantedCalls: number;
  /** The paths of the turns and calls directly in it. */
  counted: Set<string>;
}

function newTally(parent: Tally | undefined, since: number): Tally {
  return {
    parent,
    since,
    turns: 0,
    tokens: 0,
    usd: 0,
    calls: [],
    callsOf: new Map(),
    grantedCalls: 0,
    counted: new Set(),
  };
}

/** The events that others than a run's worker append. */
const EXTERNAL = ["decided", "approved", "revoked", "steered", "cancel-requested", "call-cancelled", "taken-over"];

/** What a run has used so far, over all of its restarts. */
export class Ledger {
  private root = newTally(undefined, 0);
  private tallies = new Map<string, Tally>();
  private active = 0;
  /** The time of the worker's latest event, while the run is running. */
  private last: number | undefined;

  of(scope: string | undefined): Tally {
    return (scope !== undefined && this.tallies.get(scope)) || this.root;
  }

  /** The milliseconds for which a worker has executed the run. Pauses and the time after a crash do not count. */
  activeTime(now: number): number {
    return this.active + Math.max(0, now - (this.last ?? now));
  }

  /** Counts a turn or, given its tool, a call. It counts once, however often it is attempted. */
  count({ path, scope }: Place, at: number, tool?: string): void {
    const own = this.of(scope);
    if (own.counted.has(path)) return;
    own.counted.add(path);
    for (let tally: Tally | undefined = own; tally; tally = tally.parent) {
      if (tool === undefined) tally.turns++;
      else {
        tally.calls.push(at);
        if (tally.callsOf.get(tool)?.push(at) === undefined) tally.callsOf.set(tool, [at]);
      }
    }
  }

  apply(record: ThreadRecord): void {
    const { type, at } = record;
    // An unknown cost may come from outside the worker too, long after it has died.
    const isLate = record.type === "spent" && record.usage.unreported;
    if (!EXTERNAL.includes(type) && !isLate) {
      if (type !== "run-started") this.active = this.activeTime(at);
      const isRunning =
        type === "run-started" || (this.last !== undefined && type !== "run-paused" && type !== "run-ended");
      this.last = isRunning ? at : undefined;
    }
    if (record.type === "run-created") this.active += record.screeningTime ?? 0;
    else if (record.type === "started") {
      if (record.kind === "model") this.count(record, at);
      else if (record.kind === "call") this.count(record, at, record.meta.tool);
      if (!record.effect && record.kind !== "sleep")
        this.tallies.set(record.path, newTally(this.of(record.scope), this.active));
    } else if (record.type === "ended" && record.kind === "grant") {
      const { turns = 0, toolCalls = 0, tokens = 0, usd = 0 } = record.value ?? {};
      this.root.turns += turns;
      this.root.grantedCalls += toolCalls;
      this.#add(undefined, { tokens, usd });
    } else if (record.type === "ended" && !record.error && this.tallies.size > 0) {
      this.tallies = without(this.tallies, record.path);
    } else if (record.type === "spent") {
      const { inputTokens = 0, outputTokens = 0, usd = 0 } = record.usage;
      this.#add(record.scope, { tokens: inputTokens + outputTokens, usd });
    } else if (record.type === "asked" && record.request.kind === "question" && record.request.tool) {
      // A call that is put to a person has no step, and this is all that marks its start.
      const path = record.path.replace(/question(\/\d+)$/, "call$1");
      if (path !== record.path) this.count({ path, scope: record.scope }, at, record.request.tool);
    } else if (record.type === "noted" && record.kind === "reserved") this.#add(record.scope, record.value);
  }

  /** Forgets the paths that will not be attempted again. The totals stay. */
  prune(isObsolete: (path: string) => boolean): void {
    for (const path of this.tallies.keys()) if (isObsolete(path)) this.tallies.delete(path);
    for (const { counted } of [this.root, ...this.tallies.values()])
      for (const path of counted) if (isObsolete(path)) counted.delete(path);
  }

  #add(scope: string | undefined, { tokens, usd }: Cost): void {
    for (let tally: Tally | undefined = this.of(scope); tally; tally = tally.parent) {
      tally.tokens += tokens;
      tally.usd += usd;
    }
  }
}
