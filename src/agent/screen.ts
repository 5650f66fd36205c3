import type { Screened } from "../context/transcript.ts";
import type { Attempt } from "../engine/step.ts";
import { StepwellError, toError } from "../journal/errors.ts";
import type { Asking } from "../tool/tool.ts";
import type { Activation } from "./activation.ts";
import { stepAsking } from "./asking.ts";
import { checkOptions } from "./checks.ts";

/** Has middleware look at the user's new messages. Throws if the run's own input is withheld. */
export async function screenInput({ agent, frame, transcript }: Activation): Promise<void> {
  const screens = agent.middleware.filter(({ onInput }) => onInput);
  for (const index of screens.length > 0 ? transcript.unscreened : []) {
    async function screen({ signal }: Attempt, asking: Asking): Promise<Screened> {
      const given =
        transcript.messages[index]?.content.flatMap((part) => (part.type === "text" ? part.text : [])) ?? [];
      const texts = [...given];
      for (const middleware of screens) {
        for (const [part, text] of texts.entries()) {
          const verdict = await middleware.onInput?.(text, { ...frame.run, ...asking, signal });
          if (verdict) checkOptions(verdict, ["text", "block"], `what onInput of "${middleware.name}" returns`);
          if (verdict?.block !== undefined) return { block: String(verdict.block) };
          texts[part] = verdict?.text ?? text;
        }
      }
      return texts.some((text, part) => text !== given[part]) ? { texts } : {};
    }
    const options = { kind: "input", meta: { index }, effect: "read", lazy: true } as const;
    const { error } = await stepAsking(frame, `input/${index}`, screen, options);
    if (error) throw toError(error);
  }
  if (transcript.refusal !== undefined)
    throw new StepwellError("blocked", `The input is not allowed. ${transcript.refusal}`);
}
