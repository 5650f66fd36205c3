import { abridge } from "../context/tokens.ts";
import type { Briefing } from "../context/transcript.ts";
import type { Scope } from "../engine/scope.ts";
import type { Attempt } from "../engine/step.ts";
import { toError } from "../journal/errors.ts";
import { textOf } from "../model/messages.ts";
import type { Activation } from "./activation.ts";
import type { Result } from "./frame.ts";
import { describeCalls } from "./judge.ts";
import type { HookContext } from "./options.ts";

const contextOf = ({ frame, transcript }: Activation, { signal, idempotencyKey }: Attempt): HookContext => ({
  ...frame.run,
  signal,
  idempotencyKey,
  input: textOf(transcript.messages[transcript.request]?.content ?? []),
});

/** Lets each middleware add to the prompt, once in a run and before its first request. */
export async function beforeRun(self: Activation): Promise<void> {
  const { agent, frame } = self;
  for (const [index, middleware] of agent.middleware.entries()) {
    if (!middleware.beforeRun) continue;
    const brief = async (attempt: Attempt): Promise<Briefing> => {
      const { recalled, pinned } = (await middleware.beforeRun?.(contextOf(self, attempt))) ?? {};
      const gauge = await self.gauge();
      const most = gauge.cap("memory", Math.min(gauge.room / 5, 4000));
      return { recalled: recalled ? abridge(recalled, most) : undefined, pinned: pinned || undefined };
    };
    // The name is what a pin is replaced by, so two middlewares of one name are told apart.
    const twins = agent.middleware.slice(0, index).filter(({ name }) => name === middleware.name).length;
    const name = encodeURIComponent(middleware.name.toWellFormed()) + (twins > 0 ? `-${twins + 1}` : "");
    const { error } = await frame.budget.step(frame.scope, `before/${name}`, brief, {
      kind: "before",
      meta: { name },
      effect: "read",
      lazy: true,
    });
    if (error) throw toError(error);
  }
}

/** Tells each middleware of the answer. The answer stands if one fails. */
export async function afterRun(self: Activation, scope: Scope, { text, output }: Result): Promise<void> {
  for (const [index, middleware] of self.agent.middleware.entries()) {
    if (!middleware.afterRun) continue;
    const tell = async (attempt: Attempt) =>
      void (await middleware.afterRun?.(
        { text, output, toolCalls: self.transcript.turns.flatMap(describeCalls) },
        contextOf(self, attempt),
      ));
    await scope.step(`after/${index}`, tell, {
      kind: "after",
      meta: { name: middleware.name },
      effect: "idempotent",
      lazy: true,
    });
  }
}
