// Runs the middleware hooks that are steps of their own, so that each runs once however often the run is resumed.

import { StepwellError, toError } from "../../util/errors.ts";
import { approvalsIn } from "../call/approval.ts";
import type { HookContext } from "../call/middleware.ts";
import { screenStored } from "../call/screen.ts";
import type { Scope } from "../engine/scope.ts";
import type { Attempt } from "../engine/step.ts";
import { runStep } from "../limits/run-step.ts";
import { textOf } from "../model/messages.ts";
import { settle } from "../thread/records.ts";
import { abridge } from "../thread/tokens.ts";
import type { Transcript } from "../thread/transcript.ts";
import { describeCalls } from "../thread/turn.ts";
import type { Briefing, Result } from "../thread/values.ts";
import type { Asking } from "../tool/tool.ts";
import type { AgentRun } from "./agent-run.ts";
import { failedCallReason } from "./stop-reason.ts";

/** A run that reports has no input. The thread's latest request is another run's, which has dealt with it. */
const inputOf = ({ request, start }: Transcript) =>
  request && request.index >= start ? textOf(request.message.content) : "";

const contextOf = ({ frame, transcript }: AgentRun, { signal, idempotencyKey }: Attempt): HookContext => ({
  ...frame.run,
  signal,
  idempotencyKey,
  tainted: frame.thread.taint.at(frame.scope.path) !== undefined,
  input: inputOf(transcript),
});

/** Has middleware look at the user's new messages, or finishes their screening. Throws if the run's own input is withheld. */
export async function onInput({ agent, frame, transcript }: AgentRun): Promise<void> {
  for (const unscreened of agent.hooks.onInput.length > 0 ? transcript.unscreened : []) {
    const { index } = unscreened;
    const work = ({ signal }: Attempt, asking: Asking) =>
      screenStored(agent.hooks.onInput, unscreened, { ...frame.run, ...asking, signal });
    const { error } = await runStep(frame.limiter, frame.scope, `input/${index}`, {
      kind: "input",
      meta: { index },
      effect: "read",
      lazy: true,
      work,
    });
    if (error) throw toError(error);
  }
  const { block, error } = transcript.refusal ?? {};
  if (error) throw toError(error);
  if (block !== undefined) throw new StepwellError("blocked", `The input is not allowed. ${block}`);
}

/** Lets each middleware add to the prompt, once in a run and before its first request. */
export async function beforeRun(self: AgentRun): Promise<void> {
  const { limiter, scope } = self.frame;
  for (const { middleware, key: name } of self.agent.hooks.beforeRun) {
    const work = async (attempt: Attempt): Promise<Briefing> => {
      const { recalled, pinned, untrusted } = (await middleware.beforeRun?.(contextOf(self, attempt))) ?? {};
      const { estimator } = await self.prepare();
      const { scale, room } = estimator.measure();
      const most = estimator.cap("memory", scale) ?? Math.min(room / 5, 4000);
      return {
        recalled: recalled ? abridge(recalled, most) : undefined,
        pinned: pinned || undefined,
        untrusted: untrusted || undefined,
      };
    };
    const { error } = await runStep(limiter, scope, `before/${name}`, {
      kind: "before",
      meta: { name },
      effect: "read",
      lazy: true,
      work,
    });
    if (error) throw toError(error);
  }
}

/** Shows each middleware a turn with calls. Returns the run's result if one of them stops it. */
export async function afterTurn(self: AgentRun, scope: Scope): Promise<Result | undefined> {
  const { frame, transcript } = self;
  for (const { middleware, key: name } of self.agent.hooks.afterTurn) {
    await frame.loader.preload("toolCalls", transcript, [middleware.afterTurn], 1);
    const work = (attempt: Attempt) =>
      middleware.afterTurn?.(self.latestTurn(), {
        ...contextOf(self, attempt),
        stopReason: failedCallReason(self),
        get toolCalls() {
          return toolCallsOf(self);
        },
      });
    const { value, error } = await runStep(frame.limiter, scope, `check/${name}`, {
      kind: "check",
      effect: "read",
      lazy: true,
      work,
    });
    if (error) throw toError(error);
    if (value?.stop)
      return { text: value.stop.text ?? transcript.text, output: undefined, stopReason: value.stop.reason };
    if (value?.notice) settle(scope, `check/${name}/notice`, { kind: "notice" }, String(value.notice));
  }
  return undefined;
}

/** Tells each middleware of the answer. The answer stands if one fails, or if the run is out of time. */
export async function afterRun(self: AgentRun, scope: Scope, { text, output }: Result): Promise<void> {
  const { frame, transcript } = self;
  for (const { middleware, index } of self.agent.hooks.afterRun) {
    for (const what of ["toolCalls", "approvals"] as const)
      await frame.loader.preload(what, transcript, [middleware.afterRun], 0);
    const answer = {
      text,
      output,
      get toolCalls() {
        return toolCallsOf(self);
      },
      get approvals() {
        frame.loader.loadNow("approvals", transcript);
        return approvalsIn(frame.scope);
      },
    };
    await scope.step(`after/${index}`, {
      work: async (attempt) => void (await middleware.afterRun?.(answer, contextOf(self, attempt))),
      options: { kind: "after", meta: { name: middleware.name }, effect: "idempotent", lazy: true },
    });
  }
}

const toolCallsOf = ({ frame, transcript }: AgentRun) =>
  frame.loader.loadNow("toolCalls", transcript).turns.flatMap(describeCalls);
