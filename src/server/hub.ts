import type { RunEvent } from "../index.ts";

/** What a model has written so far in one attempt at a reply. */
export interface Draft {
  text: string;
  reasoning: string;
}

/** What only this process knows of a run that it is driving. */
interface Live {
  /** By the path of the request. */
  drafts: Map<string, Draft>;
  /** The latest word of what the model is busy with, which the journal does not have. */
  aside?: RunEvent;
}

/** Holds the replies that are being written, and wakes those who follow a run. It keeps nothing for any one reader. */
export class Hub {
  readonly #live = new Map<string, Live>();
  readonly #watchers = new Map<string, Set<(isStored: boolean) => void>>();

  hear(event: RunEvent): void {
    const { type, runId, path } = event;
    if (type === "finish" || type.startsWith("tool-input")) return;
    const live: Live = this.#live.get(runId) ?? { drafts: new Map() };
    this.#live.set(runId, live);
    const isAside = event.type === "progress" && event.phase !== "summarising";
    live.aside = isAside ? event : undefined;
    if (event.type === "text-delta" || event.type === "reasoning-delta") {
      const draft = live.drafts.get(path) ?? { text: "", reasoning: "" };
      draft[type === "text-delta" ? "text" : "reasoning"] += event.text;
      live.drafts.set(path, draft);
    } else if (type === "retry") live.drafts.set(path, { text: "", reasoning: "" });
    else if (type === "start-step" || type === "finish-step") live.drafts.delete(path);
    this.wake(runId, !type.endsWith("-delta"));
  }

  /** Forgets a run that has left this process. */
  rest(runId: string): void {
    this.#live.delete(runId);
    this.wake(runId);
  }

  of(runId: string): Live | undefined {
    return this.#live.get(runId);
  }

  /** `isStored` says that the journal may have grown. */
  wake(runId: string, isStored = true): void {
    for (const watcher of this.#watchers.get(runId) ?? []) watcher(isStored);
  }

  /** Gives the way to stop watching. */
  watch(runId: string, watcher: (isStored: boolean) => void): () => void {
    const watchers = this.#watchers.get(runId) ?? new Set();
    this.#watchers.set(runId, watchers.add(watcher));
    return () => watchers.delete(watcher) && watchers.size === 0 && this.#watchers.delete(runId);
  }
}
