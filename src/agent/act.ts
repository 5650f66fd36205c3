import type { TurnRecord } from "../context/transcript.ts";
import type { Scope } from "../engine/scope.ts";
import { toFailure } from "../journal/errors.ts";
import { checkInput } from "../tool/input.ts";
import { validatorFor } from "../tool/schema.ts";
import type { Lock } from "../tool/tool.ts";
import type { Activation } from "./activation.ts";
import { ANSWER_TOOL } from "./answer.ts";
import { Call } from "./call.ts";
import { clearAndExecute } from "./execute.ts";
import { RESULT_TOKENS } from "./fit.ts";
import { LockQueue } from "./locks.ts";
import { OWN_TOOLS, type OwnTool } from "./own-tools.ts";

/** Gives every call of a turn its result. They run side by side, except where they name the same lock. */
export async function act(self: Activation, scope: Scope, turn: TurnRecord): Promise<void> {
  const bounded = scope.limit(self.agent.concurrency);
  const queue = new LockQueue();
  const calls = turn.calls.flatMap((part, index) =>
    turn.results[index] ? [] : [new Call(self, bounded, part, index)],
  );
  const work: Promise<void>[] = [];
  for (const call of calls) {
    // One at a time, so that locks and limits are handed out in the model's order.
    const input = await self.hold(screen(call, turn).catch((error) => call.fail(toFailure(error))));
    if (input === undefined) continue;
    call.locks = queue;
    work.push(queue.add(input.lock, (before) => clearAndExecute(call, before)));
  }
  await Promise.all(work);
}

/** Answers a call that is not to run at all. For any other, says which lock it takes. */
async function screen(call: Call<Activation>, { reply, calls }: TurnRecord): Promise<{ lock?: Lock } | undefined> {
  const { self, part } = call;
  const { prompts } = self.agent;
  if (reply.finishReason === "length") return call.refuse("output_truncated", prompts.cutOff());
  if (reply.finishReason === "refusal" || reply.finishReason === "rejected")
    return call.refuse("not_run", prompts.notRun());

  const format = part.toolName === ANSWER_TOOL ? await self.format() : undefined;
  if (format) {
    if (calls.length > 1) return call.refuse("invalid_output", prompts.answerTooEarly());
    const answer = await format.fromJson(part.input);
    if (part.unparsed !== undefined) return call.refuse("invalid_output", prompts.notJson(part.unparsed));
    if (answer.problems) return call.refuse("invalid_output", prompts.invalidAnswer(answer.problems, format.how));
    return call.succeed({ output: answer.output, shown: { type: "text", value: prompts.answerTaken() } });
  }
  if (
    Object.hasOwn(OWN_TOOLS, part.toolName) &&
    (await self.prepare()).setup.tools.some(({ name }) => name === part.toolName)
  )
    return answerOwn(call, calls.length);
  return { lock: await call.lock() };
}

/** Answers a call of one of the loop's own tools. The calls of a turn share the room that there is for its results. */
async function answerOwn(call: Call<Activation>, siblings: number): Promise<undefined> {
  const { self, part, label } = call;
  const { prompts, context } = self.agent;
  const { inputSchema, run } = OWN_TOOLS[part.toolName] as OwnTool;
  if (part.unparsed !== undefined) return call.refuse("invalid_input", prompts.notJson(part.unparsed));
  const input = await checkInput(validatorFor(inputSchema, part.toolName), part.input);
  if ("problems" in input) return call.refuse("invalid_input", prompts.invalidInput(input.problems));
  const { gauge } = await self.prepare();
  const tokens = Math.min(context.resultTokens ?? RESULT_TOKENS, gauge.batch / siblings);
  label.meta.own = true;
  return call.succeed(await run(input.value, self, (0.95 * tokens) / Math.max(1, gauge.scale) - 40));
}
