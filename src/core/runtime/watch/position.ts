import { StepwellError } from "../../../util/errors.ts";
import type { RunEvent } from "../../thread/events.ts";
import type { Draft } from "./draft.ts";

/** How much of a text a reader has, with a checksum that tells whether it was this text. */
interface Mark {
  length: number;
  sum: number;
}

/** A reply that has begun and not ended. `source` is the draft that the marks were last found to fit. */
interface OpenReply extends Record<keyof Draft, Mark> {
  scope: string | undefined;
  source?: Draft;
}

/** An event with the id that says where a reader is once they have it. */
export interface Numbered<Event = RunEvent> {
  id?: string;
  event: Event;
}

const NOTHING: Mark = { length: 0, sum: 0 };
const ID = /^(\d{1,12})(?:\.(\d{14}(?:-\d{14})*))?$/;

function advanced({ length, sum }: Mark, text: string): Mark {
  for (let index = 0; index < text.length; index++) sum = (sum * 31 + text.charCodeAt(index)) % 999_983;
  return { length: length + text.length, sum };
}

/**
 * Where a reader is in a run: after so many stored events, and so far into each reply that is being written. All of it
 * fits in an event's id, so any process can continue from there, though the pieces of a reply are never stored.
 */
export class Position {
  #count = 0;
  readonly #open = new Map<string, OpenReply>();
  readonly #from: { count: number; marks: Mark[] };
  readonly #runId: string;

  /** `id` is that of the last event that the reader has. */
  constructor(runId: string, id = "0") {
    const [, count, marks] = ID.exec(id) ?? [];
    if (count === undefined)
      throw new StepwellError("invalid_cursor", "Last-Event-ID must be the id of an event of this run.");
    const markOf = (digits: string) => ({ length: Number(digits.slice(0, 8)), sum: Number(digits.slice(8)) });
    this.#from = { count: Number(count), marks: marks?.split("-").map(markOf) ?? [] };
    this.#runId = runId;
  }

  /** Whether the reader has already had the next stored event. */
  get isBehind(): boolean {
    return this.#count < this.#from.count;
  }

  get id(): string {
    const marks = [...this.#open.values()].flatMap(({ text, reasoning }) => [text, reasoning]);
    const digits = marks
      .slice(0, marks.findLastIndex(({ length }) => length > 0) + 1)
      .map(({ length, sum }) => String(length).padStart(8, "0") + String(sum).padStart(6, "0"));
    return digits.length > 0 ? `${this.#count}.${digits.join("-")}` : String(this.#count);
  }

  /** Moves past a stored event, and gives it unless the reader has it. */
  pass<Event extends { type: string; path: string; scope?: string; status?: string }>(event: Event): Numbered<Event>[] {
    const { type, path, scope, status } = event;
    if (type === "start-step" && !this.#open.has(path))
      this.#open.set(path, { scope, text: NOTHING, reasoning: NOTHING });
    if (type === "finish-step") this.#open.delete(path);
    if (type === "finish" && status !== "paused" && status !== "failed") this.#open.clear();
    if (++this.#count > this.#from.count) return [{ id: this.id, event }];
    const { marks } = this.#from;
    if (!this.isBehind)
      for (const [index, reply] of [...this.#open.values()].entries())
        Object.assign(reply, { text: marks[2 * index] ?? NOTHING, reasoning: marks[2 * index + 1] ?? NOTHING });
    return [];
  }

  /** What the reader lacks of a reply. If they have the words of another attempt, a `retry` takes those back first. */
  catchUp(path: string, draft: Draft): Numbered[] {
    const reply = this.#open.get(path);
    if (!reply || this.isBehind) return [];
    const place = { runId: this.#runId, path, scope: reply.scope };
    const events: Numbered[] = [];
    const fits = (part: keyof Draft) => {
      const { length, sum } = advanced(NOTHING, draft[part].slice(0, reply[part].length));
      return length === reply[part].length && sum === reply[part].sum;
    };
    if (reply.source !== draft && !(fits("text") && fits("reasoning"))) {
      Object.assign(reply, { text: NOTHING, reasoning: NOTHING });
      const error = { code: "replaced", message: "The reply was restarted." };
      events.push({ id: this.id, event: { type: "retry", attempt: 1, delay: 0, error, ...place } });
    }
    reply.source = draft;
    for (const part of ["reasoning", "text"] as const) {
      const text = draft[part].slice(reply[part].length);
      reply[part] = advanced(reply[part], text);
      if (text) events.push({ id: this.id, event: { type: `${part}-delta`, text, ...place } });
    }
    return events;
  }
}
