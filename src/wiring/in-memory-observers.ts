import { AsyncLocalStorage } from "node:async_hooks";
import type { Observer } from "../core/runtime/context.ts";

/** While these are set, they observe each `agent.run()` and `agent.stream()`. An eval sets them, to see the runs of tools and scorers. */
export const inMemoryObservers: {
  // Spelt out, because the published declarations must not need Node's types.
  run<T>(observers: readonly Observer[], body: () => T): T;
  getStore(): readonly Observer[] | undefined;
} = new AsyncLocalStorage<readonly Observer[]>();
