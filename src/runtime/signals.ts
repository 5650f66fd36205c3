const watchers = new WeakMap<AbortSignal, Set<() => void>>();

/** Calls back when a signal aborts. Any number of runs share one listener, so Node never warns of a leak. */
export function onAbort(signal: AbortSignal | undefined, callback: () => void): () => void {
  if (signal?.aborted) callback();
  if (!signal || signal.aborted) return () => {};
  const callbacks = watchers.get(signal) ?? new Set();
  if (callbacks.size === 0) signal.addEventListener("abort", notify);
  watchers.set(signal, callbacks.add(callback));
  return () => {
    callbacks.delete(callback);
    if (callbacks.size === 0) signal.removeEventListener("abort", notify);
  };
}

function notify(this: AbortSignal): void {
  for (const callback of watchers.get(this) ?? []) callback();
}

/** Resolves when a promise does, or earlier if the signal aborts. */
export async function untilAborted(
  promise: Promise<unknown> | undefined,
  signal: AbortSignal | undefined,
): Promise<void> {
  let forget = () => {};
  await new Promise((resolve) => {
    forget = onAbort(signal, () => resolve(undefined));
    void Promise.resolve(promise).then(resolve);
  });
  forget();
}
