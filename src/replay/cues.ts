import type { Books } from "../agent/frame.ts";
import type { SentRequest } from "../context/request.ts";
import type { JournalEvent, Outcome, Request } from "../journal/events.ts";
import type { Json } from "../journal/json.ts";
import { Requests } from "../runtime/history.ts";

/** Something that a run got from the world: the outcome of a step, a decision, or the end of a sleep. */
export interface Cue {
  path: string;
  /** A step's kind, `"sleep"` or `"request"`. */
  kind: string;
  /** The tool, of a call. */
  name?: string;
  input?: Json;
  request?: Request;
  /** For a request to a model: what the transcript gave, and what middleware first made of it. */
  usual?: SentRequest;
  sent?: SentRequest;
  /** What was journaled in the course of the step. */
  inner: JournalEvent[];
  /** Pauses that came before its outcome, and messages that the run took in right after it. */
  around: JournalEvent[];
  /** Absent if the recording ends without one. */
  outcome?: Outcome;
  at: number;
}

/** What a recorded run got from the world. */
export interface Cues {
  byPath: Map<string, Cue>;
  /** Those with an outcome, in the order of their outcomes. */
  order: Cue[];
  memos: Map<string, Outcome>;
  /** Messages that came before any outcome. */
  opening: JournalEvent[];
  /** By scope, the name of its agent's model and the provider that answered for it. */
  models: Map<string | undefined, { name: string; origin?: string }>;
}

/** Sorts a run's events into cues. `books` hold the runs before it. */
export function cuesOf(events: readonly JournalEvent[], books: Books): Cues {
  const requests = new Requests(books);
  const cues: Cues = { byPath: new Map(), order: [], memos: new Map(), opening: [], models: new Map() };
  const { byPath, memos, models } = cues;
  const settled = new Set<Cue>();
  let last: Cue | undefined;
  const pauses: JournalEvent[] = [];
  const steers: JournalEvent[] = [];
  const open = (cue: Omit<Cue, "inner" | "around">) => {
    const { inner = [], around = [] } = byPath.get(cue.path) ?? {};
    // Of a step that was tried again after it failed, only the last outcome counts.
    settled.delete(byPath.get(cue.path) as Cue);
    return byPath.set(cue.path, { ...cue, inner, around }).get(cue.path) as Cue;
  };
  const settle = (cue: Cue, outcome: Outcome, at: number) => {
    last = Object.assign(cue, { outcome, at, around: [...cue.around, ...pauses.splice(0)] });
    settled.add(cue);
  };
  // What a step asks in its own course is part of that step.
  const stepAround = (path: string) => byPath.get(/^(.*)\/(?:ask|doubt)\/[^/]+$/.exec(path)?.[1] ?? "");

  for (const event of events) {
    const request = requests.apply(event);
    const cue = "path" in event ? byPath.get(event.path) : undefined;
    const { at } = event;
    switch (event.type) {
      case "started": {
        const { path, kind, input, meta } = event;
        if (event.effect || kind === "sleep")
          open({ path, kind, input, at, name: meta?.tool as string | undefined, usual: request });
        if (kind === "model" && !models.has(event.scope)) models.set(event.scope, { name: request?.model ?? "" });
        break;
      }
      case "ended": {
        const { path, kind, meta, value, error } = event;
        const outcome = error ? { error } : { value };
        // A step that got an earlier one's result by its `once` key has never started.
        const isKeyed = kind === "call" && (Object(value).repeat || error?.code === "once_conflict");
        const isRepeat = !cue && (kind === "step" || isKeyed);
        if (isRepeat) settle(open({ path, kind, at, name: meta?.tool as string | undefined }), outcome, at);
        else if (cue) settle(cue, outcome, at);
        else if (kind === "mark" || kind === "direct") memos.set(path, outcome);
        const model = kind === "model" && !Object(value).route && models.get(event.scope);
        if (model) model.origin ??= Object(value).origin;
        break;
      }
      case "spent":
        cue?.inner.push(event);
        break;
      case "noted":
        if (event.kind === "steer") (last?.around ?? cues.opening).push(...steers.splice(0, Number(event.value)));
        if (cue && request && !cue.sent && cue.inner.at(-1)?.type !== "spent") cue.sent = request;
        if (event.kind === "request" || event.kind === "overflow") cue?.inner.push(event);
        break;
      case "asked":
        if (stepAround(event.path)) stepAround(event.path)?.inner.push(event);
        else open({ path: event.path, kind: "request", request: event.request, at });
        break;
      case "decided":
      case "withdrawn":
        stepAround(event.path)?.inner.push(event);
        if (cue && event.type === "decided") settle(cue, { value: event.decision }, at);
        break;
      case "steered":
        steers.push(event);
        break;
      case "run-ended":
      case "run-paused":
        pauses.push({ type: "run-paused", at, text: event.text, usage: event.usage });
        break;
      case "run-started":
        if (pauses.length > 0) pauses.push(event);
        break;
    }
  }
  return { ...cues, order: [...settled] };
}
