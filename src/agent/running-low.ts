import type { Scope } from "../engine/scope.ts";
import type { Activation } from "./activation.ts";
import { amountOf } from "./limits.ts";

/** The model is told when this share of a limit is left. */
const LOW = 0.2;

/** Tells the model when little is left, and when this turn is the last that the limits are sure to allow. */
export function warnOfLimits({ agent, frame, transcript }: Activation, scope: Scope): void {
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
