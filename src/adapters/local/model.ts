import { randomUUID } from "node:crypto";
import type {
  LanguageModelV3Content,
  LanguageModelV3FinishReason,
  LanguageModelV3GenerateResult,
  LanguageModelV3StreamPart,
  LanguageModelV3StreamResult,
  SharedV3Warning,
} from "@ai-sdk/provider";
import { StepwellError } from "../../util/errors.ts";
import { hasAttachments, toMessages } from "./chat/messages.ts";
import { writeReply } from "./chat/reply.ts";
import { type Request, readRequest } from "./chat/request.ts";
import { LlamaDecoder } from "./engine/decoder.ts";
import { type Loaded, type Target, withModel } from "./engine/load.ts";
import { type LocalCallOptions, Truncated } from "./types.ts";

type Emit = (part: LanguageModelV3StreamPart) => void;

const TEXT_ID = "text";

/** Answers a call with the whole reply. */
export async function generate(target: Target, call: LocalCallOptions): Promise<LanguageModelV3GenerateResult> {
  return respond(target, call, () => {});
}

/** Answers a call with a stream. It resolves once the prompt is read, so whatever fails before that is a rejection. */
export function stream(target: Target, call: LocalCallOptions): Promise<LanguageModelV3StreamResult> {
  const cancelled = new AbortController();
  const abortSignal = call.abortSignal ? AbortSignal.any([call.abortSignal, cancelled.signal]) : cancelled.signal;
  return new Promise((resolve, reject) => {
    const parts = new ReadableStream<LanguageModelV3StreamPart>({
      // There is no backpressure, because a stalled reader must not block the calls queued behind this one.
      start(controller) {
        const emit: Emit = (part) => {
          abortSignal.throwIfAborted();
          controller.enqueue(part);
          resolve({ stream: parts });
        };
        respond(target, { ...call, abortSignal }, emit)
          .then(({ usage, finishReason }) => {
            emit({ type: "finish", usage, finishReason });
            controller.close();
          })
          .catch((error) => {
            controller.error(error);
            reject(error);
          });
      },
      cancel: (reason) => cancelled.abort(reason),
    });
  });
}

function respond(target: Target, call: LocalCallOptions, emit: Emit): Promise<LanguageModelV3GenerateResult> {
  const request = readRequest(call);
  return withModel(target, call, async (loaded) => {
    try {
      return await run(loaded, call, request, emit);
    } catch (error) {
      if (error instanceof StepwellError || call.abortSignal?.aborted) throw error;
      const reason = error instanceof Error ? error.message : error;
      throw new StepwellError(
        "engine_failed",
        `${target.source.id} could not reply (${reason}). Check the schemas of the call, or try another model.`,
        { cause: error },
      );
    }
  });
}

async function run(
  loaded: Loaded,
  call: LocalCallOptions,
  request: Request,
  emit: Emit,
): Promise<LanguageModelV3GenerateResult> {
  const messages = toMessages(request);
  const prompt = loaded.template.render(messages);
  if (prompt.length >= loaded.window) {
    throw new StepwellError(
      "context_overflow",
      `The prompt has ${prompt.length} tokens, and the model's window holds ${loaded.window}. Shorten it, or set a larger window.`,
      { value: prompt.length },
    );
  }
  const decoder = new LlamaDecoder(loaded, prompt, call);
  await decoder.prefill(loaded.template.render(messages.slice(0, 1)));
  const warnings = warningsFor(loaded, call, request);
  emit({ type: "stream-start", warnings });

  let text = "";
  const calls: LanguageModelV3Content[] = [];
  let cut: Truncated | undefined;
  try {
    for await (const item of writeReply(decoder, request)) {
      if (typeof item !== "string") {
        calls.push({ type: "tool-call", toolCallId: newCallId(), toolName: item.name, input: item.input });
      } else if (item) {
        if (!text) emit({ type: "text-start", id: TEXT_ID });
        emit({ type: "text-delta", id: TEXT_ID, delta: item });
        text += item;
      }
    }
  } catch (error) {
    if (!(error instanceof Truncated)) throw error;
    cut = error;
  }
  if (text) emit({ type: "text-end", id: TEXT_ID });
  for (const part of calls) if (part.type === "tool-call") emit(part);

  const finishReason: LanguageModelV3FinishReason = cut
    ? { unified: "length", raw: cut.reason }
    : { unified: calls.length > 0 ? "tool-calls" : "stop", raw: undefined };
  return {
    content: text ? [{ type: "text", text }, ...calls] : calls,
    finishReason,
    warnings,
    usage: {
      inputTokens: {
        total: prompt.length,
        noCache: prompt.length - decoder.reused,
        cacheRead: decoder.reused,
        cacheWrite: 0,
      },
      outputTokens: { total: decoder.written, text: decoder.written, reasoning: 0 },
    },
  };
}

function warningsFor(loaded: Loaded, call: LocalCallOptions, request: Request): SharedV3Warning[] {
  const warnings = [...request.warnings];
  if (hasAttachments(call.prompt)) {
    warnings.push({
      type: "unsupported",
      feature: "files",
      details: "A local model cannot read files. It receives only the file's name.",
    });
  }
  if (request.tools.length > 0 && !loaded.template.supportsTools) {
    const details = "Tools are offered in SmolLM3's format. Calls will be well formed, but may be poorly chosen.";
    warnings.push({ type: "compatibility", feature: "tools", details });
  }
  return warnings;
}

const newCallId = () => `call_${randomUUID().slice(-12)}`;
