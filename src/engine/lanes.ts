import type { Scope } from "./scope.ts";

/**
 * Runs `count` branches, `size` at a time, like `Promise.all`. A branch is only begun when a lane is free, and one that
 * waits for a person or a time gives its lane up. However many wake together, at most `size` steps execute at once.
 */
export function inLanes<T>(
  scope: Scope,
  count: number,
  size: number,
  branch: (scope: Scope, index: number) => Promise<T>,
): Promise<T[]> {
  const bounded = scope.limit(size);
  const results = new Array<T>(count);
  let [next, left, free, hasFailed] = [0, count, size, false];
  return new Promise((resolve, reject) => {
    function fill(): void {
      if (left === 0) resolve(results);
      while (free > 0 && next < count && !hasFailed && scope.isOpen) void begin(next++);
    }

    async function begin(index: number): Promise<void> {
      let held = 1;
      free--;
      const leave = () => {
        free += held;
        held = 0;
        queueMicrotask(fill);
      };
      try {
        results[index] = await branch(bounded.limit(Number.POSITIVE_INFINITY, leave), index);
        left--;
        leave();
      } catch (error) {
        hasFailed = true;
        reject(error);
      }
    }
    fill();
  });
}
