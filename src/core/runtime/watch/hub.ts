import { ANSWER_TOOL } from "../../agent/answer.ts";
import type { Feed } from "../../journal/store.ts";
import type { RunEvent } from "../../thread/events.ts";
import { ANSWER_DRAFT, type Draft, type DraftPiece, draftPieces, withPiece } from "./draft.ts";
import { endedKey, keepLatest, type ProgressEvent, ProgressThrottle } from "./progress.ts";

/** What the journal does not have of a run that is being executed. */
interface Live {
  /** By the path of the request. */
  drafts: Map<string, Draft>;
  /** The latest report of what the model is busy with. */
  aside?: RunEvent;
  /** Those in other processes who have been sent the drafts from their beginnings. */
  audience?: number;
  /** The provider's id of the call that holds a typed answer. */
  answerCall?: string;
  /** The latest progress of each call. */
  progress?: Map<string, ProgressEvent>;
  throttle?: ProgressThrottle;
}

/** Those who follow one run, and what another process that executes it has sent them. */
interface Following {
  watchers: Set<(isStored: boolean) => void>;
  remote: Live;
  stop?(): void;
}

/**
 * Holds the replies that are being written and the progress of calls, and wakes those who follow a run. It keeps nothing for any one reader. With
 * a feed, both also reach followers in other processes.
 */
export class Hub {
  /** The ids of the runs that this process is executing. */
  readonly executing = new Set<string>();
  readonly #feed: Feed | undefined;
  readonly #live = new Map<string, Live>();
  readonly #followed = new Map<string, Following>();

  constructor(feed?: Feed) {
    this.#feed = feed;
  }

  /** Takes in an event of a run that this process executes. */
  publish(event: RunEvent): void {
    const { type, runId, path } = event;
    if (event.type === "tool-input-start" || event.type === "tool-input-delta") {
      this.#draftAnswer(event);
      return;
    }
    if (event.type === "tool-progress") {
      this.#addProgress(event);
      return;
    }
    if (type === "start") this.executing.add(runId);
    const live: Live = this.#live.get(runId) ?? { drafts: new Map() };
    this.#live.set(runId, live);
    const ended = live.throttle && endedKey(event);
    if (ended !== undefined) live.throttle?.end(ended);
    const isNewAttempt =
      event.scope === undefined && (type === "retry" || type === "start-step" || type === "finish-step");
    if (isNewAttempt && live.drafts.delete(ANSWER_DRAFT)) this.#relay(runId, live, () => [[ANSWER_DRAFT]]);
    const isAside = event.type === "progress" && event.phase !== "summarising";
    live.aside = isAside ? event : undefined;
    if (event.type === "text-delta" || event.type === "reasoning-delta") {
      const part = type === "text-delta" ? "text" : "reasoning";
      const draft = live.drafts.get(path) ?? { text: "", reasoning: "" };
      const from = draft[part].length;
      draft[part] += event.text;
      live.drafts.set(path, draft);
      this.#relay(runId, live, () => draftPieces(path, part, from, event.text));
    } else if (type === "retry") live.drafts.set(path, { text: "", reasoning: "" });
    else if ((type === "start-step" || type === "finish-step") && live.drafts.delete(path))
      this.#relay(runId, live, () => [[path]]);
    this.wake(runId, !type.endsWith("-delta"));
  }

  /** Of the arguments that a model writes, only a typed answer is shown before it is whole. */
  #draftAnswer(event: Extract<RunEvent, { type: "tool-input-start" | "tool-input-delta" }>): void {
    const { runId, scope, id } = event;
    const live = this.#live.get(runId);
    if (!live || scope !== undefined) return;
    if (event.type === "tool-input-start") live.answerCall = event.toolName === ANSWER_TOOL ? id : undefined;
    else if (id === live.answerCall) {
      const { text = "" } = live.drafts.get(ANSWER_DRAFT) ?? {};
      live.drafts.set(ANSWER_DRAFT, { text: text + event.delta, reasoning: "" });
      this.#relay(runId, live, () => draftPieces(ANSWER_DRAFT, "text", text.length, event.delta));
      this.wake(runId, false);
    }
  }

  /** A tool that outlives its execution may still report. */
  #addProgress(event: ProgressEvent): void {
    const { runId } = event;
    const live = this.#live.get(runId);
    if (!live || !this.executing.has(runId)) return;
    live.throttle ??= new ProgressThrottle((events) => {
      this.#relay(runId, live, () => events);
      if (events.length > 0) this.wake(runId, false);
    });
    live.progress = live.throttle.latest;
    live.throttle.add(event);
  }

  /** Forgets a run that has left this process. */
  forget(runId: string): void {
    this.executing.delete(runId);
    this.#live.get(runId)?.throttle?.stop();
    this.#live.delete(runId);
    this.wake(runId);
  }

  of(runId: string): Live | undefined {
    return this.#live.get(runId) ?? this.#followed.get(runId)?.remote;
  }

  /** `isStored` says that the journal may have grown. */
  wake(runId: string, isStored = true): void {
    for (const watcher of this.#followed.get(runId)?.watchers ?? []) watcher(isStored);
  }

  /** Returns a function that stops watching. */
  watch(runId: string, watcher: (isStored: boolean) => void): () => void {
    const { watchers, stop } = this.#followed.get(runId) ?? this.#follow(runId);
    watchers.add(watcher);
    return () => void (watchers.delete(watcher) && watchers.size === 0 && this.#followed.delete(runId) && stop?.());
  }

  #follow(runId: string): Following {
    const drafts = new Map<string, Draft>();
    const progress = new Map<string, ProgressEvent>();
    const onLive = (value: unknown) => {
      const piece = value as DraftPiece | ProgressEvent;
      if (!Array.isArray(piece)) {
        keepLatest(progress, piece);
        return this.wake(runId, false);
      }
      const draft = withPiece(drafts.get(piece[0]), piece);
      if (draft) drafts.set(piece[0], draft);
      else drafts.delete(piece[0]);
      this.wake(runId, false);
    };
    const stop = this.#feed?.watch(runId, { onGrown: () => this.wake(runId), onLive });
    const following: Following = { watchers: new Set(), remote: { drafts, progress }, stop };
    this.#followed.set(runId, following);
    return following;
  }

  /** One who has just joined gets the drafts whole, and the progress of every call. */
  #relay(runId: string, live: Live, latest: () => (DraftPiece | ProgressEvent)[]): void {
    const audience = this.#feed?.audience(runId);
    if (audience === undefined) return;
    const whole = ([path, draft]: [string, Draft]) =>
      (["reasoning", "text"] as const).flatMap((part) => draftPieces(path, part, 0, draft[part]));
    const pieces =
      audience === live.audience ? latest() : [...[...live.drafts].flatMap(whole), ...(live.progress?.values() ?? [])];
    live.audience = audience;
    for (const piece of pieces) this.#feed?.publish(runId, piece);
  }
}
