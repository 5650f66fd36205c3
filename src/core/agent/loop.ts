import { StepwellError, toError, toFailure } from "../../util/errors.ts";
import type { JsonObject } from "../../util/json.ts";
import { asText, isObject, parseJson } from "../../util/json.ts";
import { hash } from "../../util/text.ts";
import { PendingCall } from "../call/call.ts";
import { LockQueue } from "../call/definition.ts";
import { closeDoubt, settledDoubts } from "../call/doubts.ts";
import { onOutput } from "../call/on-output.ts";
import { runCall } from "../call/run-call.ts";
import type { PromptSize } from "../context/estimator.ts";
import { fitPrompt, RESULT_TOKENS } from "../context/fit.ts";
import { repairPrompt, withholdDeclined } from "../context/repair.ts";
import { stepInDoubt } from "../engine/in-doubt.ts";
import type { Scope } from "../engine/scope.ts";
import type { Step } from "../engine/step.ts";
import { amountOf } from "../limits/limits.ts";
import { runStep } from "../limits/run-step.ts";
import type { ModelEvent } from "../model/client.ts";
import { portable } from "../model/encode.ts";
import type { Reply, ReplyPart, ToolCallPart } from "../model/messages.ts";
import { callsOf, textOf } from "../model/messages.ts";
import type { ModelRequest } from "../model/model.ts";
import { callsInText } from "../model/reply.ts";
import { withRealNames } from "../model/schemas/aliases.ts";
import { shareTaintRule } from "../policy/taint-rule.ts";
import { unsign } from "../thread/cuts.ts";
import { TAKEN_OVER } from "../thread/outcome.ts";
import { note, settle } from "../thread/records.ts";
import { RECENT_TURNS } from "../thread/transcript.ts";
import type { TurnRecord } from "../thread/turn.ts";
import type { Result } from "../thread/values.ts";
import { checkInput } from "../tool/input.ts";
import { validatorFor } from "../tool/schema.ts";
import type { Asking } from "../tool/tool.ts";
import type { Toolset } from "../tool/toolset.ts";
import { decideNext } from "./after-turn.ts";
import type { AgentRun } from "./agent-run.ts";
import { ANSWER_TOOL } from "./answer.ts";
import { runBackgroundTool } from "./background-tools.ts";
import { afterRun, afterTurn, beforeRun, onInput } from "./hooks.ts";
import { OWN_TOOLS, USE_TOOL } from "./own-tools.ts";
import { finishInBackground, hasReports, hearOfCalls, leaveThread, UNREPORTED } from "./reports.ts";
import { stopReasonOf } from "./stop-reason.ts";

/** The model is told when this share of a limit is left. */
const LOW = 0.2;

/** The agent loop. The transcript holds every finished turn, so a resumed run goes straight to its latest one. */
export async function runLoop(self: AgentRun): Promise<Result> {
  const { frame, transcript } = self;
  const { hooks } = self.agent;
  // A workflow can run an agent that the runtime has never met.
  if (hooks.onDelete.length > 0) await frame.catchUp?.(self.agent);
  const { state } = frame.scope.execution.journal;
  const isRoot = frame.scope.id === undefined;
  if (transcript.background.size > 0) self.background.resume();
  if (isRoot && state.background) return finishInBackground(self);
  if (transcript.turnCount === 0) {
    if (isRoot && state.header.reportFor && !(await hasReports(self))) return UNREPORTED;
    withholdDeclined(frame.scope, transcript);
    shareTaintRule(frame);
    if (hooks.onInput.length > 0 || transcript.refusal !== undefined) await onInput(self);
    if (hooks.beforeRun.length > 0) await beforeRun(self);
    if (frame.thread.writes.doubts.size > 0 && frame.scope.id === undefined) await reportSettled(self);
  }
  for (let number = Math.max(1, transcript.turnCount); ; number++) {
    const scope = frame.scope.at(`turn/${number}`);
    const turn =
      transcript.turnCount < number ? await callModel(self, scope, number) : (transcript.turns.at(-1) as TurnRecord);
    if (!turn) return stopForOperator(self, scope);
    if (turn.calls.length > 0) await runTools(self, scope, turn);

    const { result: answer, notice, corrects } = await scope.execution.hold(decideNext(self, turn));
    const result =
      answer ?? (turn.calls.length > 0 && hooks.afterTurn.length > 0 ? await afterTurn(self, scope) : undefined);
    // An answer is not final if the user has spoken since it was begun.
    if (result && !transcript.isSteered && self.hasPendingCalls && !(isRoot && frame.services.mayLeaveThread)) {
      // It has only one answer to give, so it waits for its calls.
      await self.background.anyEnded();
    } else if (result && !transcript.isSteered) {
      const final = answer || hooks.onOutput.length === 0 ? result : await onOutput(hooks, frame, scope, result);
      if (hooks.afterRun.length > 0) await afterRun(self, scope, final);
      // They may have spoken during those hooks too.
      const answered = transcript.isSteered ? undefined : { ...final, stopReason: stopReasonOf(self, scope, result) };
      const leaving = answered && self.hasPendingCalls ? await leaveThread(self, answered) : "nothing pending";
      if (leaving === "left") return finishInBackground(self);
      if (answered && leaving !== "steered") return answered;
    }
    if (notice) settle(scope, "notice", { kind: "notice", meta: corrects ? { corrects } : undefined }, notice);
  }
}

/** Ends a run whose thread an operator has taken. Its background calls go on. */
async function stopForOperator(self: AgentRun, scope: Scope): Promise<Result> {
  const { steers, text } = self.transcript;
  settle(scope, "taken-over", { kind: "mark" }, true);
  if (steers.length > 0) note(scope, "model", "steer", steers.length);
  const result = { ...TAKEN_OVER, text };
  return (await leaveThread(self, result)) === "left" ? finishInBackground(self) : result;
}

/** The model was told that these writes may have happened, and now hears whether they did. */
async function reportSettled({ frame, agent }: AgentRun): Promise<void> {
  for (const doubt of await settledDoubts(frame)) {
    const { id, path, tool = stepInDoubt(path), inputs, decision } = doubt;
    const text = agent.prompts.settled(
      tool,
      asText(inputs.at(-1)),
      decision.happened === true,
      asText(decision.output),
    );
    settle(frame.scope, `settled/${id}`, { kind: "notice" }, text);
    closeDoubt(frame, doubt, true);
  }
}

/** Fits the prompt, asks the model, and returns the new turn as the transcript has it. There is none once an operator has the thread. */
async function callModel(self: AgentRun, scope: Scope, turn: number): Promise<TurnRecord | undefined> {
  const { frame, transcript } = self;
  const { limiter } = frame;
  if (isTakenOver(self)) return undefined;
  const place = scope.place("model");
  for (let wait = limiter.waitForRoom("turns", place); wait; wait = limiter.waitForRoom("turns", place)) await wait;
  frame.thread.ledger.count(place, scope.execution.host.now());
  if (transcript.background.size > 0) await hearOfCalls(self, scope, turn);
  if (turn > 1) warnOfLimits(self, scope);

  const takeInput = () => {
    if (transcript.steers.length > 0) note(scope, "model", "steer", transcript.steers.length);
    return transcript.unscreened.length > 0 && self.agent.hooks.onInput.length > 0 ? onInput(self) : undefined;
  };
  const work = (step: Step, asking: Asking) => request(self, step, asking);
  const { error } = await runStep<"model">(limiter, scope, "model", async () => {
    if (isTakenOver(self)) return undefined;
    try {
      const input = await fitPrompt(self, scope, takeInput);
      if (frame.loader.hasFiles) await frame.loader.promptFiles(scope.id);
      return { kind: "model", meta: { turn }, input, effect: "read", lazy: true, work };
    } catch (error) {
      if (pausesFor(self, error)) return scope.block("model", scope.execution.failure(toFailure(error), undefined));
      throw error;
    }
  });
  if (error) throw toError(error);
  return transcript.turnCount === turn ? transcript.turns.at(-1) : undefined;
}

/** A sub-agent goes on to its answer, which is only a call's result. */
const isTakenOver = ({ frame: { scope } }: AgentRun) =>
  scope.id === undefined && scope.execution.journal.state.isTakenOver;

const pausesFor = ({ frame }: AgentRun, error: unknown) =>
  frame.onOutage === "pause" && error instanceof StepwellError && error.isOutage;

/** The work of a turn's model step. It postpones the step if the prompt has to be fitted again. */
async function request(self: AgentRun, step: Step, asking: Asking): Promise<Reply> {
  const { frame, transcript, agent, model } = self;
  const { scope, path } = step;
  // Committing this step's intent has caught up with other processes, and one may have sent a message or taken the thread.
  if (transcript.steers.length > 0 || isTakenOver(self)) throw step.postpone({ type: "replan" });
  const { setup, estimator } = await self.prepare();
  const { instructions, tools, responseSchema } = setup;
  const usual: ModelRequest = {
    model,
    instructions,
    tools,
    messages: transcript.prompt.messages,
    responseSchema: responseSchema ?? undefined,
  };
  let streamed = "";
  const onEvent = (event: ModelEvent) => {
    if (event.type === "text-delta") streamed += event.text;
    else if (event.type === "retry") streamed = "";
  };
  const format = agent.output && (await self.format());
  const isFormatting =
    format?.mode === "separate" && (tools.length === 0 || transcript.turns.at(-1)?.corrected === "invalid_output");
  try {
    const variant = isFormatting ? forAnswerAlone(usual, format.schema) : usual;
    const reply = await self.send(step, usual, { purpose: "turn", variant, onEvent, asking });
    let parts = reply.content;
    if (isFormatting && tools.length > 0) parts = portable(parts, true);
    else if (model.settings.recoverCalls) parts = withRealNames(withCallsFromText(reply, agent.tools), tools);
    const content = withCallIds(
      agent.catalogue ? parts.map(unwrapCall) : parts,
      `${frame.run.runId} ${path}`,
      transcript.turns,
    );
    warnIfTruncated(self, estimator.measure(), step);
    // Middleware may have answered by itself, from a cache say, and readers of the stream still want the text.
    if (frame.stream && !streamed && textOf(content))
      frame.emit({ type: "text-delta", text: textOf(content), ...scope.place("model") });
    return { ...reply, content };
  } catch (error) {
    if (scope.execution.cancelled && streamed.trim()) note(scope, "model", "partial", streamed.toWellFormed());
    if (pausesFor(self, error)) throw step.postpone({ type: "blocked", error: toFailure(error) });
    const repair = repairPrompt(scope, transcript, estimator, error);
    if (!repair) throw error;
    if (repair.warning) frame.emit({ type: "warning", message: repair.warning, ...scope.place("model") });
    throw step.postpone({ type: "replan" });
  }
}

/** Gives every call of a turn its result. They run side by side, except where they name the same lock. */
async function runTools(self: AgentRun, scope: Scope, turn: TurnRecord): Promise<void> {
  const bounded = scope.limit(self.agent.concurrency);
  const locks = self.hasPendingCalls ? self.background.locksOf(self.transcript.turnCount) : new LockQueue();
  const running: Promise<void>[] = [];
  for (let index = 0; index < turn.calls.length; index++) {
    if (turn.results[index]) continue;
    const call = new PendingCall(self, bounded, turn.calls[index] as ToolCallPart, index);
    // One at a time, so that locks and limits are handed out in the model's order.
    scope.execution.retain();
    try {
      if (await answerInLoop(self, call, turn, running)) continue;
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

/** Tells the model when little is left, and when this turn is the last that the limits are sure to allow. */
function warnOfLimits({ agent, frame, transcript }: AgentRun, scope: Scope): void {
  const { limiter } = frame;
  const { inputTokens = 0, outputTokens = 0, usd = 0 } = transcript.measured ?? {};
  // A turn costs at least what the one before it did, so after this one there is no room for another.
  // At a limit further out the agent pauses instead, since whatever follows it could not use a hasty report.
  const isLast =
    limiter.ownLeft("turns") < 1 ||
    limiter.ownLeft("tokens") < 2 * (inputTokens + outputTokens) ||
    limiter.ownLeft("usd") < 2 * usd;
  if (isLast) settle(scope, "last", { kind: "notice" }, agent.prompts.lastTurn());
  const scarce = !isLast && limiter.scarcest();
  if (scarce && scarce.share <= LOW)
    settle(
      frame.scope,
      `low/${scarce.key}`,
      { kind: "notice" },
      agent.prompts.runningLow(amountOf(scarce.name, scarce.left)),
    );
}

/** Some servers drop the start of a prompt that is too long, and answer as if nothing had happened. */
function warnIfTruncated(self: AgentRun, { reported, estimated }: PromptSize, { scope, key }: Step): void {
  if (self.isWarned || estimated < 2000 || reported >= estimated / 2) return;
  self.isWarned = true;
  const message = `The model read ${reported} tokens of a prompt of about ${estimated}. If its server drops the rest, raise its limit or set the model's window.`;
  self.frame.emit({ type: "warning", message, ...scope.place(key) });
}

/** A call through `use_tool` is a call of the tool that it names, for the policy and everything else. */
function unwrapCall(part: ReplyPart): ReplyPart {
  if (part.type !== "tool-call" || part.toolName !== USE_TOOL) return part;
  const { name, input = {} } = part.input;
  const given = typeof input === "string" ? parseJson(input) : input;
  const isWellFormed = typeof name === "string" && isObject(given) && name !== USE_TOOL;
  return isWellFormed ? { ...part, toolName: name, input: given as JsonObject, via: USE_TOOL } : part;
}

/** The request for a typed answer alone. Signatures that were made with the tools do not hold without them. */
function forAnswerAlone(usual: ModelRequest, responseSchema: JsonObject): ModelRequest {
  const messages = usual.tools.length > 0 ? usual.messages.map(unsign) : usual.messages;
  return { ...usual, messages, tools: [], responseSchema };
}

/** Takes a reply that is only calls written as text for those calls. */
function withCallsFromText({ content, finishReason }: Reply, tools: Toolset): ReplyPart[] {
  const calls =
    finishReason === "stop" && callsOf(content).length === 0 ? callsInText(textOf(content), tools.names) : [];
  return calls.length > 0 ? [...content.filter((part) => part.type !== "text"), ...calls] : content;
}

/** Gives each call an id that is unique in the thread, and keeps the provider's beside it. */
function withCallIds(content: ReplyPart[], seed: string, earlier: TurnRecord[]): ReplyPart[] {
  const identified: ReplyPart[] = [];
  for (const part of content) {
    if (part.type === "tool-call") {
      const toolCallId = `call_${hash(`${seed} ${identified.length}`, 12)}`;
      identified.push({ ...part, toolCallId, providerCallId: part.toolCallId || undefined });
    } else if (part.type === "tool-result") {
      // A provider that paused its turn gives the result in a later reply than the call.
      const call = [...earlier.slice(-RECENT_TURNS).flatMap(({ reply }) => reply.content), ...identified].findLast(
        (other): other is ToolCallPart => other.type === "tool-call" && other.providerCallId === part.toolCallId,
      );
      identified.push({ ...part, toolCallId: call?.toolCallId ?? part.toolCallId });
    } else identified.push(part);
  }
  return identified;
}
