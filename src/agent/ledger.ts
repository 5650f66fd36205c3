import type { JournalEvent, Place } from "../journal/events.ts";
import { without } from "../journal/turnover.ts";

/** Tokens and dollars. */
export interface Cost {
  tokens: number;
  usd: number;
}

/** What one scope has used, with all the scopes inside it. Tokens and dollars include what is reserved. */
export class Tally implements Cost {
  readonly parent: Tally | undefined;
  /** The run's active time when the scope began. */
  readonly since: number;
  turns = 0;
  tokens = 0;
  usd = 0;
  /** When each tool call began, in all and by tool. */
  readonly calls: number[] = [];
  readonly callsOf = new Map<string, number[]>();
  /** The paths of the turns and calls directly in it. */
  readonly counted = new Set<string>();

  constructor(parent: Tally | undefined, since: number) {
    this.parent = parent;
    this.since = since;
  }
}

/** What a run has used so far, over all of its restarts. */
export class Ledger {
  readonly #root = new Tally(undefined, 0);
  #tallies = new Map<string, Tally>();
  #active = 0;
  /** The time of the worker's latest event, while the run is running. */
  #last: number | undefined;

  of(scope: string | undefined): Tally {
    return this.#tallies.get(scope ?? "") ?? this.#root;
  }

  /** The milliseconds for which a worker has driven the run. Pauses and the time after a crash do not count. */
  activeTime(now: number): number {
    return this.#active + Math.max(0, now - (this.#last ?? now));
  }

  isCounted({ path, scope }: Place): boolean {
    return this.of(scope).counted.has(path);
  }

  /** Counts a turn or, given its tool, a call. It counts once, however often it is attempted. */
  count({ path, scope }: Place, at: number, tool?: string): void {
    const { counted } = this.of(scope);
    if (counted.has(path)) return;
    counted.add(path);
    for (let tally: Tally | undefined = this.of(scope); tally; tally = tally.parent) {
      if (tool === undefined) tally.turns++;
      else {
        tally.calls.push(at);
        if (tally.callsOf.get(tool)?.push(at) === undefined) tally.callsOf.set(tool, [at]);
      }
    }
  }

  apply(event: JournalEvent): void {
    this.#clock(event);
    if (event.type === "started") {
      const { kind, meta, at, effect, path, scope } = event;
      if (kind === "model" || kind === "call") this.count(event, at, kind === "call" ? String(meta?.tool) : undefined);
      if (!effect && kind !== "sleep") this.#tallies.set(path, new Tally(this.of(scope), this.#active));
    } else if (event.type === "ended" && !event.error) {
      this.#tallies = without(this.#tallies, event.path);
    } else if (event.type === "asked" && event.request.kind === "question" && event.request.tool) {
      // A call that is put to a person has no step, and this is all that marks its start.
      const path = event.path.replace(/question(\/\d+)$/, "call$1");
      if (path !== event.path) this.count({ path, scope: event.scope }, event.at, event.request.tool);
    } else if (event.type === "spent") {
      const { inputTokens = 0, outputTokens = 0, usd = 0 } = event.usage;
      this.#add(event.scope, { tokens: inputTokens + outputTokens, usd });
    } else if (event.type === "noted" && event.kind === "reserved") this.#add(event.scope, event.value as Cost);
  }

  #add(scope: string | undefined, { tokens, usd }: Cost): void {
    for (let tally: Tally | undefined = this.of(scope); tally; tally = tally.parent) {
      tally.tokens += tokens;
      tally.usd += usd;
    }
  }

  #clock({ type, at }: JournalEvent): void {
    if (type === "decided" || type === "steered" || type === "cancel-requested") return;
    if (type !== "run-started") this.#active = this.activeTime(at);
    const isRunning =
      type === "run-started" || (this.#last !== undefined && type !== "run-paused" && type !== "run-ended");
    this.#last = isRunning ? at : undefined;
  }
}
