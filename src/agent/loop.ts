import type { TurnRecord } from "../context/transcript.ts";
import { act } from "./act.ts";
import type { Activation } from "./activation.ts";
import type { Result } from "./frame.ts";
import { afterRun, afterTurn, beforeRun } from "./hooks.ts";
import { judge } from "./judge.ts";
import { warnOfLimits } from "./running-low.ts";
import { screenInput } from "./screen.ts";
import { think } from "./think.ts";

/** The agent loop. The transcript holds every finished turn, so a resumed run goes straight to its latest one. */
export async function loop(self: Activation): Promise<Result> {
  const { frame, transcript } = self;
  if (transcript.turns.length === 0) {
    await screenInput(self);
    await beforeRun(self);
  }
  for (let number = Math.max(1, transcript.turns.length); ; number++) {
    const scope = frame.scope.at(`turn/${number}`);
    if (transcript.turns.length < number) {
      await frame.budget.admit(scope.place("model"));
      if (number > 1) warnOfLimits(self, scope);
      await think(self, scope, number);
    }
    const turn = transcript.turns[number - 1] as TurnRecord;
    await act(self, scope, turn);

    const { result: answer, notice, corrects } = await self.hold(judge(self, turn));
    const result = answer ?? (turn.calls.length > 0 ? await afterTurn(self, scope) : undefined);
    // An answer is not final if the user has spoken since it was begun.
    if (result && !transcript.isSteered) {
      await afterRun(self, scope, result);
      // They may have spoken during those hooks too.
      if (!transcript.isSteered)
        return { ...result, stopReason: result.stopReason ?? (scope.entry("last") && "last-turn") };
    }
    if (notice)
      scope.settle("notice", { kind: "notice", meta: corrects ? { corrects } : undefined }, { value: notice });
  }
}
