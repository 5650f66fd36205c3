import { isWithin, type JournalEvent } from "../journal/events.ts";
import type { Reply } from "../model/messages.ts";

/** Where untrusted content has come into a thread. Nothing takes it out again: no approval, summary or later run. */
export class Taint {
  /** What tainted the whole thread first. */
  #source: string | undefined;
  /** The open calls that vouch for their result, by path, and what has tainted the inside of each. */
  readonly #sealed = new Map<string, string | undefined>();

  /** The tool or middleware whose content has reached a place in the run, if any has. */
  at(path: string): string | undefined {
    if (this.#source !== undefined || this.#sealed.size === 0) return this.#source;
    return [...this.#sealed].find(([scope, source]) => source !== undefined && isWithin(path, scope))?.[1];
  }

  apply(event: JournalEvent): void {
    if (event.type === "run-created") this.#sealed.clear();
    if ((event.type === "run-created" || event.type === "steered") && event.untrusted) this.#source ??= "a message";
    if (event.type === "started" && event.meta?.sealed) this.#sealed.set(event.path, undefined);
    if (event.type !== "ended") return;
    const { kind, path, meta, value, error } = event;
    // A seal vouches for a result. An error may quote anything.
    const leaked = error ? this.#sealed.get(path) : undefined;
    if (!error) this.#sealed.delete(path);
    const isMarked = (kind === "call" || kind === "before") && Object(value).untrusted;
    if (meta?.untrusted === true || (meta?.untrusted && error) || isMarked || leaked)
      this.#add(path, leaked ?? String(meta?.tool ?? meta?.name ?? path));
    const parts = kind === "model" && !error ? (value as Reply).content : [];
    if (parts.some(({ type }) => type === "tool-result" || type === "source")) this.#add(path, "a provider's tool");
  }

  #add(path: string, source: string): void {
    const seal = [...this.#sealed.keys()].findLast((scope) => scope !== path && isWithin(path, scope));
    if (seal === undefined) this.#source ??= source;
    else this.#sealed.set(seal, this.#sealed.get(seal) ?? source);
  }
}
