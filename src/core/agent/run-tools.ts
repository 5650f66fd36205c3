// The second phase of a turn: the calls that the model has made.

import { toFailure } from "../../util/errors.ts";
import { PendingCall } from "../call/call.ts";
import { LockQueue } from "../call/definition.ts";
import { runCall } from "../call/run-call.ts";
import { RESULT_TOKENS } from "../context/fit.ts";
import type { Scope } from "../engine/scope.ts";
import type { ToolCallPart } from "../model/messages.ts";
import type { TurnRecord } from "../thread/turn.ts";
import { checkInput } from "../tool/input.ts";
import { validatorFor } from "../tool/schema.ts";
import type { AgentRun } from "./agent-run.ts";
import { ANSWER_TOOL } from "./answer.ts";
import { runBackgroundTool } from "./background-tools.ts";
import { OWN_TOOLS } from "./own-tools.ts";

/** Gives every call of a turn its result. They run side by side, except where they name the same lock. */
export async function runTools(self: AgentRun, scope: Scope, turn: TurnRecord): Promise<void> {
  const bounded = scope.limit(self.agent.concurrency);
  const locks = new LockQueue();
  const running: Promise<void>[] = [];
  for (let index = 0; index < turn.calls.length; index++) {
    const part = turn.calls[index] as ToolCallPart;
    if (turn.results[index]) {
      // A call that has only a receipt keeps its place among the locks.
      const pending = self.transcript.background.get(part.toolCallId);
      if (pending) await self.background.resumeCall(pending, locks);
      continue;
    }
    const call = new PendingCall(self, bounded, part, index);
    // One at a time, so that locks and limits are handed out in the model's order.
    scope.execution.retain();
    try {
      if (!isForTool(call, turn) && (await answerInLoop(self, call, turn, running))) continue;
      const lock = await call.lock();
      if (call.entry?.tool.background) running.push(self.background.start(call, lock, locks));
      else running.push(locks.add(lock, (before) => runCall(call, locks, before)));
    } catch (error) {
      call.fail(toFailure(error));
    } finally {
      scope.execution.release();
    }
  }
  await Promise.all(running);
}

/** The usual case: a whole reply calls one of the agent's tools, whose names differ from those of the loop. */
const isForTool = ({ entry }: PendingCall, { reply }: TurnRecord) => entry && reply.finishReason === "tool-calls";

/**
 * Answers a call that runs no tool of the user's: one from a broken reply, a typed answer, or one of the loop's own tools.
 * An answer that takes time is added to `running`.
 */
async function answerInLoop(
  self: AgentRun,
  call: PendingCall,
  { reply, calls }: TurnRecord,
  running: Promise<void>[],
): Promise<boolean> {
  const { part } = call;
  const { prompts, context, output } = self.agent;
  const format = output && part.toolName === ANSWER_TOOL ? await self.format() : undefined;
  const own = Object.hasOwn(OWN_TOOLS, part.toolName) ? OWN_TOOLS[part.toolName] : undefined;
  if (reply.finishReason === "length") call.refuse("output_truncated", prompts.cutOff());
  else if (reply.finishReason === "refusal" || reply.finishReason === "rejected")
    call.refuse("not_run", prompts.notRun());
  else if (format && calls.length > 1) call.refuse("invalid_output", prompts.answerTooEarly());
  else if (format && part.unparsed !== undefined) call.refuse("invalid_output", prompts.notJson(part.unparsed));
  else if (format) {
    const answer = await format.fromJson(part.input);
    if (answer.problems) call.refuse("invalid_output", prompts.invalidAnswer(answer.problems, format.how));
    else call.succeed({ output: answer.output, shown: { type: "text", value: prompts.answerTaken() } });
  } else if (own && (await self.prepare()).setup.tools.some(({ name }) => name === part.toolName)) {
    const input = await checkInput(validatorFor(own.inputSchema, part.toolName), part.input);
    if (part.unparsed !== undefined) call.refuse("invalid_input", prompts.notJson(part.unparsed));
    else if ("problems" in input) call.refuse("invalid_input", prompts.invalidInput(input.problems));
    else if (!own.run) running.push(runBackgroundTool(self, call, input.value));
    else {
      // The calls of a turn share the room that there is for its results.
      const { batch, scale } = (await self.prepare()).estimator.measure();
      const tokens = Math.min(context.resultTokens ?? RESULT_TOKENS, batch / calls.length);
      call.meta.own = true;
      call.succeed(await own.run(input.value, self, (0.95 * tokens) / Math.max(1, scale) - 40));
    }
  } else return false;
  return true;
}
