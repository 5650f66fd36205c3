import { differences } from "../context/request.ts";
import { unsign } from "../context/rewrite.ts";
import type { TurnRecord } from "../context/transcript.ts";
import type { Scope } from "../engine/scope.ts";
import type { Attempt } from "../engine/step.ts";
import { StepwellError, toError } from "../journal/errors.ts";
import type { JsonObject } from "../journal/json.ts";
import { hash } from "../journal/text.ts";
import type { ModelEvent } from "../model/client.ts";
import { portable } from "../model/encode.ts";
import { callsOf, type Reply, type ReplyPart, type ToolCallPart, textOf } from "../model/messages.ts";
import type { ModelRequest } from "../model/request.ts";
import { callsInText } from "../model/text-calls.ts";
import type { Activation } from "./activation.ts";
import { openBill } from "./meter.ts";

/** Gets the model's reply for one turn into the transcript. */
export async function think(self: Activation, scope: Scope, turn: number): Promise<void> {
  const options = { kind: "model", meta: { turn }, effect: "read", lazy: true } as const;
  const { error } = await self.frame.budget.step(
    scope,
    "model",
    (attempt) => request(self, scope, turn, attempt),
    options,
  );
  if (error) throw toError(error);
}

async function request(self: Activation, scope: Scope, turn: number, { signal }: Attempt): Promise<Reply> {
  const { agent, frame, transcript } = self;
  const { instructions, tools, responseSchema } = await self.setup();
  const place = scope.place("model");
  // Only here is every message known: committing this step's intent has caught up with other processes.
  if (transcript.steers.length > 0) scope.settle("model/steer", { kind: "steer" }, { value: transcript.steers.length });
  const usual: ModelRequest = {
    model: self.model,
    instructions,
    tools,
    messages: transcript.prompt,
    responseSchema: responseSchema ?? undefined,
  };
  let streamed = "";
  const emit = (event: ModelEvent) => {
    if (event.type === "text-delta") streamed += event.text;
    else if (event.type === "retry") streamed = "";
    frame.emit(Object.assign(event, place));
  };

  const send = async (request: ModelRequest): Promise<Reply> => {
    const changes = differences(usual, request);
    if (changes) scope.note("model", "request", changes);
    const client = await self.client(request.model);
    const open = () =>
      openBill({ scope, budget: frame.budget, signal }, client, request, changes ? undefined : transcript.measured);
    return client.call(request, { signal, stream: frame.stream, emit, open, now: scope.execution.host.now });
  };
  const chain = agent.middleware.reduceRight((next, middleware): typeof send => {
    if (!middleware.wrapModel) return next;
    const ctx = { ...frame.run, signal, turn };
    // Each gets its own list, so that none can change the transcript by pushing to it.
    return async (given) => {
      const own = { ...given, messages: [...given.messages] };
      return middleware.wrapModel?.(own, (changed = own) => next(changed), ctx) as Promise<Reply>;
    };
  }, send);

  const format = await self.format();
  const isFormatting =
    format?.mode === "separate" && (tools.length === 0 || transcript.turns.at(-1)?.corrected === "invalid_output");
  try {
    const reply = checked(await chain(isFormatting ? formatting(usual, format.schema) : usual));
    const parts = isFormatting && tools.length > 0 ? portable(reply.content, true) : recover(self, reply);
    const content = identify(parts, `${frame.run.runId} ${place.path}`, transcript.turns);
    const [size, most] = [transcript.measured?.inputTokens ?? 0, agent.context?.budget ?? Infinity];
    if (size > most)
      emit({ type: "warning", message: `The prompt has ${size} tokens, and the context budget is ${most}.` });
    // Middleware may have answered by itself, from a cache say, and readers of the stream still want the text.
    if (frame.stream && !streamed && textOf(content)) emit({ type: "text-delta", text: textOf(content) });
    return { ...reply, content };
  } catch (error) {
    if (scope.execution.cancelled && streamed.trim()) scope.note("model", "partial", streamed.toWellFormed());
    throw error;
  }
}

/** The request for a typed answer alone. Signatures that were made with the tools do not hold without them. */
function formatting(usual: ModelRequest, responseSchema: JsonObject): ModelRequest {
  const messages = usual.tools.length > 0 ? usual.messages.map(unsign) : usual.messages;
  return { ...usual, messages, tools: [], responseSchema };
}

function checked(reply: Reply): Reply {
  if (Array.isArray(reply?.content) && reply.finishReason) return reply;
  throw new StepwellError(
    "middleware_invalid",
    "wrapModel must return a reply: that of next(), or { content, finishReason }.",
    { value: reply },
  );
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
  for (const [index, part] of content.entries()) {
    if (part.type === "tool-call") {
      const toolCallId = `call_${hash(`${seed} ${index}`, 12)}`;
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
