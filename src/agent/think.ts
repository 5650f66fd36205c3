import { unsign } from "../context/rewrite.ts";
import type { TurnRecord } from "../context/transcript.ts";
import type { Scope } from "../engine/scope.ts";
import { type Attempt, Postponed } from "../engine/step.ts";
import { toError, toFailure } from "../journal/errors.ts";
import type { Place } from "../journal/events.ts";
import { isObject, type JsonObject, parseJson } from "../journal/json.ts";
import { hash } from "../journal/text.ts";
import type { ModelEvent } from "../model/client.ts";
import { portable } from "../model/encode.ts";
import { callsOf, type Reply, type ReplyPart, type ToolCallPart, textOf } from "../model/messages.ts";
import type { ModelRequest } from "../model/request.ts";
import { callsInText } from "../model/text-calls.ts";
import type { Asking } from "../tool/tool.ts";
import type { Activation } from "./activation.ts";
import { stepAsking } from "./asking.ts";
import { fit } from "./fit.ts";
import type { Gauge } from "./gauge.ts";
import { USE_TOOL } from "./own-tools.ts";
import { send } from "./send.ts";

/** A prompt whose messages take less than this is not what made it overflow. */
const WORTH_COMPACTING = 1000;

/** Leaves a request without an outcome, because its provider is down and the run is to wait for it. */
class Outage extends Postponed {}

/** Gets the model's reply for one turn into the transcript. */
export async function think(self: Activation, scope: Scope, turn: number): Promise<void> {
  for (;;) {
    try {
      const input = await fit(self, scope).catch((error) => postponeOutage(self, error));
      const options = { kind: "model", meta: { turn }, input, effect: "read", lazy: true } as const;
      const work = (attempt: Attempt, asking: Asking) => request(self, scope, attempt, asking);
      const { error } = await stepAsking({ budget: self.frame.budget, scope }, "model", work, options);
      if (error) throw toError(error);
      return;
    } catch (error) {
      if (error instanceof Outage)
        return scope.block("model", scope.execution.failure(toFailure(error.cause), undefined));
      if (!(error instanceof Postponed)) throw error;
    }
  }
}

function postponeOutage({ frame }: Activation, error: unknown): never {
  throw frame.onOutage === "pause" && Object(error).isOutage ? new Outage("", { cause: error }) : error;
}

/** Postpones itself if the prompt has to be fitted again. */
async function request(self: Activation, scope: Scope, { signal }: Attempt, asking: Asking): Promise<Reply> {
  const { frame, transcript } = self;
  // Committing this step's intent has caught up with other processes, and one may have sent a message.
  if (transcript.steers.length > 0) throw new Postponed();
  const { setup, gauge } = await self.prepare();
  const { instructions, tools, responseSchema } = setup;
  const { messages } = transcript.prompt;
  const usual: ModelRequest = {
    model: self.model,
    instructions,
    tools,
    messages,
    responseSchema: responseSchema ?? undefined,
  };
  const place = scope.place("model");
  let streamed = "";
  const onEvent = (event: ModelEvent) => {
    if (event.type === "text-delta") streamed += event.text;
    else if (event.type === "retry") streamed = "";
  };

  const format = self.agent.output && (await self.format());
  const isFormatting =
    format?.mode === "separate" && (tools.length === 0 || transcript.turns.at(-1)?.corrected === "invalid_output");
  try {
    const variant = isFormatting ? formatting(usual, format.schema) : usual;
    const reply = await send(self, scope, "model", usual, { signal, purpose: "turn", variant, onEvent, asking });
    const parts = isFormatting && tools.length > 0 ? portable(reply.content, true) : recover(self, reply);
    const content = identify(
      parts.map((part) => unwrap(self, part)),
      `${frame.run.runId} ${place.path}`,
      transcript.turns,
    );
    warnIfTruncated(self, gauge, place);
    // Middleware may have answered by itself, from a cache say, and readers of the stream still want the text.
    if (frame.stream && !streamed && textOf(content))
      frame.emit({ type: "text-delta", text: textOf(content), ...place });
    return { ...reply, content };
  } catch (error) {
    if (scope.execution.cancelled && streamed.trim()) scope.note("model", "partial", streamed.toWellFormed());
    const { used, budget } = gauge;
    const mayCompact = budget < Infinity && transcript.ceiling === Infinity && used > WORTH_COMPACTING;
    if (Object(error).code !== "context_overflow" || !mayCompact) postponeOutage(self, error);
    scope.note("model", "overflow", Math.floor(0.7 * used));
    throw new Postponed();
  }
}

/** Some servers drop the start of a prompt that is too long, and answer as if nothing had happened. */
function warnIfTruncated(self: Activation, gauge: Gauge, place: Place): void {
  const { reported = 0, estimated = 0 } = gauge.report ?? {};
  if (self.isWarned || estimated < 2000 || reported >= estimated / 2) return;
  self.isWarned = true;
  const message = `The model read ${reported} tokens of a prompt of about ${estimated}. If its server drops the rest, raise its limit or set the model's window.`;
  self.frame.emit({ type: "warning", message, ...place });
}

/** A call through the catalogue's one door is a call of the tool that it names, for the policy and everything else. */
function unwrap({ agent }: Activation, part: ReplyPart): ReplyPart {
  if (part.type !== "tool-call" || part.toolName !== USE_TOOL || !agent.catalogue) return part;
  const { name, input = {} } = part.input;
  const given = typeof input === "string" ? parseJson(input) : input;
  const isWellFormed = typeof name === "string" && isObject(given) && name !== USE_TOOL;
  return isWellFormed ? { ...part, toolName: name, input: given as JsonObject, via: USE_TOOL } : part;
}

/** The request for a typed answer alone. Signatures that were made with the tools do not hold without them. */
function formatting(usual: ModelRequest, responseSchema: JsonObject): ModelRequest {
  const messages = usual.tools.length > 0 ? usual.messages.map(unsign) : usual.messages;
  return { ...usual, messages, tools: [], responseSchema };
}

/** Takes a reply that is only calls written as text for those calls, if the model's settings ask for that. */
function recover({ model, agent }: Activation, { content, finishReason }: Reply): ReplyPart[] {
  if (!model.settings.recoverCalls || finishReason !== "stop" || callsOf(content).length > 0) return content;
  const calls = callsInText(textOf(content), agent.tools.names);
  return calls.length > 0 ? [...content.filter((part) => part.type !== "text"), ...calls] : content;
}

/** Gives each call an id that is unique in the thread, and keeps the provider's beside it. */
function identify(content: ReplyPart[], seed: string, earlier: TurnRecord[]): ReplyPart[] {
  const identified: ReplyPart[] = [];
  for (const part of content) {
    if (part.type === "tool-call") {
      const toolCallId = `call_${hash(`${seed} ${identified.length}`, 12)}`;
      identified.push({ ...part, toolCallId, providerCallId: part.toolCallId || undefined });
    } else if (part.type === "tool-result") {
      // A provider that paused its turn gives the result in a later reply than the call.
      const call = [...earlier.flatMap(({ reply }) => reply.content), ...identified].findLast(
        (other): other is ToolCallPart => other.type === "tool-call" && other.providerCallId === part.toolCallId,
      );
      identified.push({ ...part, toolCallId: call?.toolCallId ?? part.toolCallId });
    } else identified.push(part);
  }
  return identified;
}
