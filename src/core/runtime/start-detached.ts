import type { Run } from "../thread/run.ts";
import { type RuntimeContext, runOf } from "./context.ts";

/**
 * Resolves to a run as soon as `execute` says that it is stored, and lets `execute` continue. An error before that goes to
 * the caller, and one after it to `onError`.
 */
export function startDetached<Output>(
  context: RuntimeContext,
  execute: (onStored: (runId: string) => void) => Promise<Run<Output>>,
): Promise<Run<Output>> {
  return new Promise((resolve, reject) => {
    let isStored = false;
    const onStored = (runId: string) => {
      isStored = true;
      resolve(runOf(context, runId));
    };
    execute(onStored).then(resolve, (error) => (isStored ? context.onError(error) : reject(error)));
  });
}
