import type { TurnRecord } from "../context/transcript.ts";
import type { Scope } from "../engine/scope.ts";
import { act } from "./act.ts";
import type { Activation } from "./activation.ts";
import type { Result } from "./frame.ts";
import { afterRun, afterTurn, beforeRun } from "./hooks.ts";
import { judge } from "./judge.ts";
import { amountOf } from "./limits.ts";
import { screenInput } from "./screen.ts";
import { think } from "./think.ts";

/** The model is told when this share of a limit is left. */
const LOW = 0.2;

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
      if (number > 1) warn(self, scope);
      await think(self, scope, number);
    }
    const turn = transcript.turns[number - 1] as TurnRecord;
    await act(self, scope, turn);

    const { result: answer, notice, corrects } = await self.hold(judge(self, turn));
    const result = answer ?? (turn.calls.length > 0 ? await afterTurn(self, scope) : undefined);
    // An answer is not final if the user has spoken since it was begun.
    if (result && !transcript.isSteered) await afterRun(self, scope, result);
    if (result && !transcript.isSteered)
      return { ...result, stopReason: result.stopReason ?? (scope.entry("last") && "last-turn") };
    if (notice)
      scope.settle("notice", { kind: "notice", meta: corrects ? { corrects } : undefined }, { value: notice });
  }
}

/** Tells the model when little is left, and when this turn is the last that the limits are sure to allow. */
function warn({ agent, frame, transcript }: Activation, scope: Scope): void {
  const { budget } = frame;
  const { inputTokens = 0, outputTokens = 0, usd = 0 } = transcript.measured ?? {};
  // A turn costs at least what the one before it did, so after this one there is no room for another.
  const isLast =
    budget.left("turns") < 1 ||
    budget.left("tokens") < 2 * (inputTokens + outputTokens) ||
    budget.left("usd") < 2 * usd;
  if (isLast) return void scope.settle("last", { kind: "notice" }, { value: agent.prompts.lastTurn() });
  const scarce = budget.scarcest();
  if (!scarce || scarce.share > LOW) return;
  frame.scope.settle(
    `low/${scarce.key}`,
    { kind: "notice" },
    { value: agent.prompts.runningLow(amountOf(scarce.name, scarce.left)) },
  );
}
