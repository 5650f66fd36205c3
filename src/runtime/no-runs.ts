import { AsyncLocalStorage } from "node:async_hooks";

/** Set while a replay passes through middleware, which must reach no model by running an agent of its own. */
export const noRuns = new AsyncLocalStorage<() => Promise<never>>();
