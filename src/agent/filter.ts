import type { ModelEvent } from "../model/client.ts";
import type { Middleware } from "./options.ts";

/** Passes a reply's events on through the filters of some middleware. `end` is for when the reply is whole and may stand. */
export function filtering(middleware: readonly Middleware[], emit: (event: ModelEvent) => void) {
  const filters = middleware.filter(({ filterStream }) => filterStream).reverse();
  if (filters.length === 0) return { emit, end() {} };
  const open = new Map<"text-delta" | "reasoning-delta", ((piece: string | undefined) => string)[]>();
  function pass(type: "text-delta" | "reasoning-delta", piece: string, isLast: boolean): void {
    const chain = open.get(type) ?? filters.flatMap((item) => item.filterStream?.() ?? []);
    open.set(type, chain);
    const text = chain.reduce((text, filter) => filter(text) + (isLast ? filter(undefined) : ""), piece);
    if (text) emit({ type, text });
  }
  return {
    emit(event: ModelEvent): void {
      if (event.type === "retry") open.clear();
      if (event.type === "text-delta" || event.type === "reasoning-delta") pass(event.type, event.text, false);
      // Arguments are checked once they are whole.
      else if (event.type !== "tool-input-delta") emit(event);
    },
    end(): void {
      for (const type of open.keys()) pass(type, "", true);
    },
  };
}
