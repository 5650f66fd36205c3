import type { Middleware } from "../../index.ts";
import { checkOptions, withPrompts } from "../../util/options.ts";
import { checkCounts } from "./pattern.ts";
import { defaultPrompts, type Prompts } from "./prompts.ts";

type TurnContext = Parameters<NonNullable<Middleware["afterTurn"]>>[1];
type Progress = undefined | { advice?: string; stop?: boolean };

/** How an agent is kept on track. */
export interface OnTrackOptions {
  /** The number of turns between checks. Default 5. */
  every?: number;
  /** Judges the progress from `ctx.input` and `ctx.toolCalls`. By default the agent is asked to do so itself. */
  check?(ctx: TurnContext & { turn: number }): Progress | PromiseLike<Progress>;
  prompts?: Partial<Pick<Prompts, "onTrack">>;
}

/** Middleware that restates the goal every few turns, and has the progress checked. */
export function onTrack(options: OnTrackOptions = {}): Middleware {
  checkOptions(options, ["every", "check", "prompts"], "onTrack()");
  const { every } = checkCounts("onTrack", { every: options.every ?? 5 });
  const remind = withPrompts({ onTrack: defaultPrompts.onTrack }, options.prompts, "onTrack()").onTrack;
  // Without a check the hook reads only `input`, so the run's earlier tool calls need not be loaded.
  const restate: Middleware["afterTurn"] = ({ turn }, { input }) =>
    turn % every === 0 ? { notice: remind(input, turn, undefined) } : undefined;
  if (!options.check) return { name: "on-track", afterTurn: restate };
  return {
    name: "on-track",
    async afterTurn({ turn }, ctx) {
      if (turn % every !== 0) return undefined;
      const { advice, stop } = (await options.check?.({ ...ctx, turn })) ?? {};
      return stop ? { stop: { reason: "no-progress" } } : { notice: remind(ctx.input, turn, advice) };
    },
  };
}
