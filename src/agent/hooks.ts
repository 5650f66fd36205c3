import { abridge } from "../context/tokens.ts";
import type { Briefing } from "../context/transcript.ts";
import type { Scope } from "../engine/scope.ts";
import type { Attempt } from "../engine/step.ts";
import { toError } from "../journal/errors.ts";
import { isWithin, type StoredDecision } from "../journal/events.ts";
import { textOf } from "../model/messages.ts";
import type { Activation } from "./activation.ts";
import type { Result } from "./frame.ts";
import type { AfterTurn, Answer, HookContext, Middleware } from "./options.ts";
import { describeCalls, latestTurn } from "./turn.ts";

const contextOf = ({ frame, transcript }: Activation, { signal, idempotencyKey }: Attempt): HookContext => ({
  ...frame.run,
  signal,
  idempotencyKey,
  tainted: frame.books.taint.at(frame.scope.path) !== undefined,
  input: textOf(transcript.messages[transcript.request]?.content ?? []),
});

/** A middleware's steps and pins are found by its name, so two of one name are told apart. */
function keyOf({ agent }: Activation, index: number): string {
  const { name } = agent.middleware[index] as Middleware;
  const twins = agent.middleware.slice(0, index).filter((other) => other.name === name).length;
  return encodeURIComponent(name.toWellFormed()) + (twins > 0 ? `-${twins + 1}` : "");
}

/** Lets each middleware add to the prompt, once in a run and before its first request. */
export async function beforeRun(self: Activation): Promise<void> {
  const { agent, frame } = self;
  for (const [index, middleware] of agent.middleware.entries()) {
    if (!middleware.beforeRun) continue;
    const brief = async (attempt: Attempt): Promise<Briefing> => {
      const { recalled, pinned, untrusted } = (await middleware.beforeRun?.(contextOf(self, attempt))) ?? {};
      const { gauge } = await self.prepare();
      const most = gauge.cap("memory", Math.min(gauge.room / 5, 4000));
      return {
        recalled: recalled ? abridge(recalled, most) : undefined,
        pinned: pinned || undefined,
        untrusted: untrusted || undefined,
      };
    };
    const name = keyOf(self, index);
    const { error } = await frame.budget.step(frame.scope, `before/${name}`, brief, {
      kind: "before",
      meta: { name },
      effect: "read",
      lazy: true,
    });
    if (error) throw toError(error);
  }
}

/** Lets each middleware have its say on a turn with calls. Gives the run's result if one of them stops it. */
export async function afterTurn(self: Activation, scope: Scope): Promise<Result | undefined> {
  const { agent, frame, transcript } = self;
  for (const [index, middleware] of agent.middleware.entries()) {
    if (!middleware.afterTurn) continue;
    const ask = (attempt: Attempt) =>
      middleware.afterTurn?.(latestTurn(self), {
        ...contextOf(self, attempt),
        get toolCalls() {
          return transcript.turns.flatMap(describeCalls);
        },
      });
    const key = `check/${keyOf(self, index)}`;
    const options = { kind: "check", effect: "read", lazy: true } as const;
    const { value, error } = await frame.budget.step<AfterTurn | undefined>(scope, key, ask, options);
    if (error) throw toError(error);
    if (value?.stop)
      return { text: value.stop.text ?? transcript.text, output: undefined, stopReason: value.stop.reason };
    if (value?.notice) scope.settle(`${key}/notice`, { kind: "notice" }, { value: String(value.notice) });
  }
  return undefined;
}

/** Tells each middleware of the answer. The answer stands if one fails. */
export async function afterRun(self: Activation, scope: Scope, { text, output }: Result): Promise<void> {
  for (const [index, middleware] of self.agent.middleware.entries()) {
    if (!middleware.afterRun) continue;
    const result = {
      text,
      output,
      toolCalls: self.transcript.turns.flatMap(describeCalls),
      get approvals() {
        return approvalsOf(self);
      },
    };
    const tell = async (attempt: Attempt) => void (await middleware.afterRun?.(result, contextOf(self, attempt)));
    await scope.step(`after/${index}`, tell, {
      kind: "after",
      meta: { name: middleware.name },
      effect: "idempotent",
      lazy: true,
    });
  }
}

function approvalsOf({ frame: { scope } }: Activation): Answer["approvals"] {
  return [...scope.execution.journal.state.entries].flatMap(([path, { request, outcome }]) =>
    request?.kind === "approval" && request.tool && outcome && isWithin(path, scope.path)
      ? { toolName: request.tool, input: request.input ?? null, decision: outcome.value as StoredDecision }
      : [],
  );
}
