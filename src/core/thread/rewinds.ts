// What rewinds do to the fold: which runs it leaves out of the transcript, and what it keeps of their writes.

import type { DroppedWrite, EventOf } from "../journal/events.ts";
import { stepKeyOf } from "./effects.ts";
import { rewindPrompts } from "./prompts.ts";
import type { ThreadRecord } from "./records.ts";
import type { Transcript } from "./transcript.ts";

/** The ordinals of the first run that a rewind drops, and of the rewind itself. */
type Range = [from: number, to: number];

/**
 * Follows a thread's runs, and tells those that are dropped. A fold only goes forward, so it has to `expect` a rewind
 * before it comes to the dropped runs. One that meets any other is stale: it only collects the remaining rewinds, for
 * one more pass.
 */
export class DroppedRanges {
  /** How many runs have begun. */
  runs = 0;
  /** In order. Of two that overlap, the later covers the earlier, and is the only one here. */
  private ranges: Range[] = [];
  /** The first range that does not end before the latest run. */
  private next = 0;
  /** The earliest run that was folded, and has turned out to be dropped. */
  staleFrom: number | undefined;
  /** Whether the latest run is dropped, or the fold is stale. */
  isSkipped = false;

  /** Takes the rewinds that an earlier pass has found. */
  expect({ ranges }: DroppedRanges): void {
    [this.ranges, this.next] = [[...ranges], 0];
  }

  /** Takes the header of each run, in order. */
  begin({ rewind }: EventOf<"run-created">): void {
    const ordinal = this.runs++;
    while ((this.ranges[this.next]?.[1] ?? ordinal) < ordinal) this.next++;
    const [from = Infinity, to = Infinity] = this.ranges[this.next] ?? [];
    if (rewind && ordinal < from) {
      while ((this.ranges.at(-1)?.[0] ?? -1) >= rewind.from) this.ranges.pop();
      this.next = this.ranges.push([rewind.from, ordinal]);
      this.staleFrom = Math.min(this.staleFrom ?? Infinity, rewind.from);
    }
    this.isSkipped = this.staleFrom !== undefined || (from <= ordinal && ordinal < to);
  }
}

/** The name of the pin that tells the model of dropped writes. */
const PIN = "(rewind)";
/** A pin has to fit any budget, so it describes only the latest writes, and names only so many other tools. */
const MAX = { described: 5, named: 15 };

/** The writes of a thread's dropped runs. Its size depends on the number of tools and steps, not on that of writes. */
export class DroppedWrites {
  /** By `tool <name>` or `step <key>`: how many writes it has made, itself or inside its calls, and the latest. */
  private byActor = new Map<string, { count: number; last: DroppedWrite }>();
  private latest: DroppedWrite[] = [];
  /** The tools of the writes before those. `undefined` stands for any step. */
  private earlier = new Set<string | undefined>();

  add(writes: readonly DroppedWrite[]): void {
    for (const write of writes) {
      const { tool, step = "", within = [] } = write;
      const tools = new Set([...within, ...(tool === undefined ? [] : [tool])]);
      // For a step inside a tool, the call is asked about instead.
      for (const actor of tools.size > 0 ? [...tools].map((name) => `tool ${name}`) : [`step ${step}`])
        this.byActor.set(actor, { count: (this.byActor.get(actor)?.count ?? 0) + 1, last: write });
      if (this.latest.push(write) <= MAX.described) continue;
      const oldest = this.latest.shift();
      this.earlier.add(oldest?.tool ?? oldest?.within?.at(-1));
    }
  }

  /** Why a call of a tool, which has these names, needs approval. */
  reasonForCall(names: readonly string[]): string | undefined {
    return this.byActor.size === 0 ? undefined : names.map((name) => this.#reason(`tool ${name}`)).find(Boolean);
  }

  /** Why the workflow's step at a path needs approval. */
  reasonForStep(path: string): string | undefined {
    return this.byActor.size === 0 ? undefined : this.#reason(`step ${stepKeyOf(path)}`);
  }

  /** Tells the model. In a tainted thread an argument or a step's key may be anyone's words, so only tools are named. */
  pin({ pins, prompt }: Transcript, isTainted: boolean): void {
    if (this.latest.length === 0) return;
    const lines = this.latest.map((write) => rewindPrompts.write(write, !isTainted && !write.isSealed));
    const earlier = [...this.earlier].slice(-MAX.named);
    const text = rewindPrompts.writes(lines, earlier, this.earlier.size > earlier.length);
    if (pins.get(PIN)?.text === text) return;
    pins.delete(PIN);
    pins.set(PIN, { text });
    prompt.insert(text, "pinned");
  }

  #reason(actor: string): string | undefined {
    const { count = 0, last } = this.byActor.get(actor) ?? {};
    if (!last) return undefined;
    const what = `${last.tool ?? `the step "${last.step}"`} ${last.isUnsure ? "may have run" : "ran"}`;
    const others = count > 1 ? `, after ${count - 1} other ${count > 2 ? "writes" : "write"}` : "";
    return `In a part of this conversation that was rewound, ${what}${last.input ? ` with ${last.input}` : ""}${others}. That was not undone.`;
  }
}

/** A record of a dropped run as the thread's effects take it: what a model was told there, it no longer knows. */
export const untold = (record: ThreadRecord): ThreadRecord =>
  record.type === "noted" && record.kind === "settled"
    ? { ...record, value: { ...record.value, isTold: false } }
    : record;
