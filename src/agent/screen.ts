import type { Screened } from "../context/transcript.ts";
import type { Attempt } from "../engine/step.ts";
import { StepwellError, toError } from "../journal/errors.ts";
import type { ModelEvent } from "../model/client.ts";
import type { Asking } from "../tool/tool.ts";
import type { Activation } from "./activation.ts";
import { stepAsking } from "./asking.ts";
import type { Middleware } from "./options.ts";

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

/** Passes a reply's events on through the filters of some middleware. `end` is for when the reply is whole and may stand. */
export function filtering(middleware: readonly Middleware[], emit: (event: ModelEvent) => void) {
  const filters = middleware.filter(({ filterStream }) => filterStream).reverse();
  if (filters.length === 0) return { emit, end() {} };
  const open = new Map<"text-delta" | "reasoning-delta", ((piece: string | undefined) => string)[]>();
  function pass(type: "text-delta" | "reasoning-delta", piece: string, isLast: boolean): void {
    const chain = open.get(type) ?? filters.flatMap((item) => item.filterStream?.() ?? []);
    open.set(type, chain);
    const text = chain.reduce((text, filter) => filter(text) + (isLast ? filter(undefined) : ""), piece);
    if (text) emit({ type, text });
  }
  return {
    emit(event: ModelEvent): void {
      if (event.type === "retry") open.clear();
      if (event.type === "text-delta" || event.type === "reasoning-delta") pass(event.type, event.text, false);
      // Arguments are checked once they are whole.
      else if (event.type !== "tool-input-delta") emit(event);
    },
    end(): void {
      for (const type of open.keys()) pass(type, "", true);
    },
  };
}
