import { isWithin, type JournalEvent, type Place } from "../journal/events.ts";
import { canonical, type Json } from "../journal/json.ts";
import { hash } from "../journal/text.ts";

/** What tells one write from another. */
export const printOf = (tool: string, input: Json): string => hash(`${tool} ${canonical(input)}`, 16);

/** The writes that the agents of a run have made or are about to, where a policy asks about repeats. */
export class Writes {
  /** By print, and then by the path of the call: the scope of the agent that made it. */
  readonly #made = new Map<unknown, Map<string, string | undefined>>();

  add(print: unknown, { path, scope }: Place): void {
    this.#made.set(print, (this.#made.get(print) ?? new Map()).set(path, scope));
  }

  /** Whether an agent other than the one at `place` has made this write, somewhere within a scope. */
  isRepeat(print: string, place: Place, within: string): boolean {
    return [...(this.#made.get(print) ?? [])].some(([path, scope]) => scope !== place.scope && isWithin(path, within));
  }

  apply(event: JournalEvent): void {
    if (event.type === "run-created") this.#made.clear();
    if ((event.type !== "started" && event.type !== "ended") || !event.meta?.print) return;
    const error = event.type === "ended" ? event.error : undefined;
    const isUndone = error && !error.unsure && error.code !== "result_unencodable";
    if (isUndone) this.#made.get(event.meta.print)?.delete(event.path);
    else this.add(event.meta.print, event);
  }
}
