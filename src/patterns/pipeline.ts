import type { Runnable } from "../index.ts";
import { type Result, salvage } from "./pattern.ts";
import type { Remark } from "./prompts.ts";
import { reasonFor, type TeamOptions, team } from "./team.ts";

/** Members work in order. Each sees the task and the results of those before it, and the last one's is the answer. */
export function pipeline(options: TeamOptions): Runnable {
  const { prompts, define } = team("pipeline", options, []);
  return define([], {}, async (task, { names, ask }) => {
    const earlier: Remark[] = [];
    let last: Result | undefined;
    for (const name of names) {
      try {
        last = await ask(name, `${earlier.length + 1}.${name}`, prompts.stage(task, earlier));
      } catch (error) {
        return salvage(last, reasonFor(error), error);
      }
      earlier.push({ from: name, text: last.text });
    }
    return last as Result;
  });
}
