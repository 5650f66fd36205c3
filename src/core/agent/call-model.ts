// The first phase of a turn: one request to the model.

import { StepwellError, toError, toFailure } from "../../util/errors.ts";
import { hash } from "../../util/hash.ts";
import type { JsonObject } from "../../util/json.ts";
import { isObject, parseJson } from "../../util/json.ts";
import type { PromptSize } from "../context/estimator.ts";
import { fitPrompt } from "../context/fit.ts";
import { repairPrompt } from "../context/repair.ts";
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
import { unsign } from "../thread/cuts.ts";
import { note, settle } from "../thread/records.ts";
import { RECENT_TURNS } from "../thread/transcript.ts";
import type { TurnRecord } from "../thread/turn.ts";
import type { Asking } from "../tool/tool.ts";
import type { Toolset } from "../tool/toolset.ts";
import type { AgentRun } from "./agent-run.ts";
import { hearOfCalls } from "./background-news.ts";
import { onInput } from "./hooks.ts";
import { USE_TOOL } from "./own-tools.ts";

/** The model is told when this share of a limit is left. */
const LOW = 0.2;

/** Fits the prompt, asks the model, and returns the new turn as the transcript has it. There is none once an operator has the thread. */
export async function callModel(self: AgentRun, scope: Scope, turn: number): Promise<TurnRecord | undefined> {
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
const isTakenOver = ({ isRoot, frame }: AgentRun) => isRoot && frame.scope.execution.journal.state.isTakenOver;

const pausesFor = ({ frame }: AgentRun, error: unknown) =>
  frame.onOutage === "pause" && error instanceof StepwellError && error.isOutage;

/** The work of a turn's model step. It postpones the step if the prompt has to be fitted again. */
async function request(self: AgentRun, step: Step, asking: Asking): Promise<Reply> {
  const { frame, transcript, agent, model } = self;
  const { scope, path } = step;
  // Committing this step's intent has caught up with other processes, and one may have sent a message or taken the thread.
  if (transcript.steers.length > 0 || isTakenOver(self)) throw step.postpone({ type: "replan" });
  const { setup, estimator, model: used } = await self.prepare();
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
    else if (used.settings.recoverCalls) parts = withRealNames(withCallsFromText(reply, agent.tools), tools);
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
  const message = `The model read ${reported} tokens of a prompt of about ${estimated}. Its server may be truncating the prompt. Raise the server's context limit, or set the model's window.`;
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
