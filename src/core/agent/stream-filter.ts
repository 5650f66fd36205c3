import type { Hook } from "../call/middleware.ts";
import type { ModelEvent } from "../model/client.ts";

/** Passes a reply's events on through the `filterStream` hooks. */
export class StreamFilter {
  readonly #hooks: readonly Hook[];
  readonly #publish: (event: ModelEvent) => void;
  readonly #open = new Map<"text-delta" | "reasoning-delta", ((piece: string | undefined) => string)[]>();

  constructor(hooks: readonly Hook[], publish: (event: ModelEvent) => void) {
    this.#hooks = hooks;
    this.#publish = publish;
  }

  emit(event: ModelEvent): void {
    if (event.type === "retry") this.#open.clear();
    if (event.type === "text-delta" || event.type === "reasoning-delta") this.#pass(event.type, event.text, false);
    // Arguments are checked once they are whole.
    else if (event.type !== "tool-input-delta") this.#publish(event);
  }

  /** Call this when the reply is whole and may stand. */
  end(): void {
    for (const type of this.#open.keys()) this.#pass(type, "", true);
  }

  #pass(type: "text-delta" | "reasoning-delta", piece: string, isLast: boolean): void {
    const chain = this.#open.get(type) ?? this.#hooks.flatMap(({ middleware }) => middleware.filterStream?.() ?? []);
    this.#open.set(type, chain);
    const text = chain.reduce((text, filter) => filter(text) + (isLast ? filter(undefined) : ""), piece);
    if (text) this.#publish({ type, text });
  }
}
