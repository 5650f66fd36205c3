import type { LanguageModelV3CallOptions as CallOptions } from "@ai-sdk/provider";
import { StepwellError } from "../../util/errors.ts";
import { hash } from "../../util/hash.ts";
import { withCacheMarks } from "./cache-marks.ts";
import {
  callsOf,
  type FilePart,
  isUrl,
  type Message,
  type ReplyPart,
  type TextPart,
  type ToolCallPart,
  type ToolOutput,
  type ToolResultPart,
  userText,
} from "./messages.ts";
import { CALL_SETTINGS, type LanguageModel, type ModelRequest, type ModelSettings } from "./model.ts";
import { PromptPrefix } from "./prefix.ts";
import { originOf, type Rules } from "./rules.ts";
import { SchemaEncoder } from "./schemas/encoder.ts";

type Version = LanguageModel["specificationVersion"];

/** The fields of a provider's message part that the encoder reads back. */
interface EncodedPart {
  type?: unknown;
  toolCallId?: string;
  [field: string]: unknown;
}

/** Placeholder texts, for where a provider would refuse empty or missing content. */
const prompts = {
  emptyResult: "(no output)",
  emptyMessage: "(empty message)",
  bridge: "I have the results.",
  opening: "(The conversation begins.)",
  filesFollow: "(The files are in the next message.)",
  filesOf: (tool: string) => `Files from ${tool}:`,
  fileWritten: (mediaType: string) => `(a file of type ${mediaType})`,
};

/**
 * Turns requests into one provider's call options. It remembers the messages that it has encoded, so a turn costs
 * only its new messages, and each prompt extends the previous prompt exactly.
 */
export class Encoder {
  /** Set for a model whose thinking is bound to its prompt. */
  readonly prefix: PromptPrefix | undefined;
  readonly schemas: SchemaEncoder;
  readonly #version: Version;
  readonly #origin: string;
  readonly #rules: Rules;
  readonly #settings: ModelSettings;
  /** The call options that are the same in every request. */
  readonly #constant: Record<string, unknown> = {};
  #seen: Message[] = [];
  #prompt: { role: Message["role"]; content: EncodedPart[]; providerOptions?: object }[] = [];
  /** Maps Stepwell's call ids to the ids that are sent to the provider. */
  readonly #ids = new Map<string, string>();
  readonly #sentIds = new Set<string>();
  /** The sent ids of provider-executed calls that have no result yet. */
  readonly #running = new Set<string>();
  /** The calls of the latest message, which the next message must answer. */
  #unanswered: ToolCallPart[] = [];

  constructor(provider: LanguageModel, rules: Rules, settings: ModelSettings) {
    this.schemas = new SchemaEncoder(provider);
    this.#version = provider.specificationVersion;
    this.#origin = originOf(provider);
    this.#rules = rules;
    this.#settings = settings;
    this.prefix = rules.bindsThinking ? new PromptPrefix() : undefined;
    for (const name of CALL_SETTINGS) if (settings[name] !== undefined) this.#constant[name] = settings[name];
  }

  /** Everything that the provider is called with, except the abort signal. */
  encode(request: ModelRequest): CallOptions {
    const { messages, toolChoice } = request;
    const { instructions, tools, responseFormat, providerOptions: loose } = this.schemas.encode(request);
    // Anthropic's package leaves the tools out if none may be called.
    if (this.prefix?.begin(instructions, toolChoice?.type === "none" ? [] : tools)) this.#reset();
    this.#catchUp(messages);
    const system: object[] = instructions.trim() ? [{ role: "system", content: instructions }] : [];
    const options = { ...this.#constant, prompt: system.concat(this.#prompt) } as CallOptions;
    if (tools.length > 0) {
      options.tools = tools as CallOptions["tools"];
      options.toolChoice = toolChoice ?? { type: "auto" };
    }
    if (responseFormat) options.responseFormat = responseFormat;

    const [defaults, own] = [this.#rules.providerOptions, this.#settings.providerOptions];
    if (defaults || loose || own) options.providerOptions = mergeOptions(defaults, loose, own);
    return this.#settings.cache === false ? options : withCacheMarks(options, this.#rules);
  }

  /** Encodes the new messages. If an earlier message has changed, as after a compaction, it starts again. */
  #catchUp(messages: readonly Message[]): void {
    let index = 0;
    while (index < this.#seen.length && this.#seen[index] === messages[index]) index++;
    if (index < this.#seen.length) this.#reset();
    for (index = this.#seen.length; index < messages.length; index++) {
      const message = messages[index] as Message;
      this.#checkAnswered(message.role === "tool" ? message.content : []);
      this.#add(message);
      this.#unanswered = message.role === "assistant" ? callsOf(message.content) : [];
      this.#seen.push(message);
    }
    this.#checkAnswered([]);
  }

  #reset(): void {
    this.#seen = [];
    this.#prompt = [];
    this.#unanswered = [];
    this.#ids.clear();
    this.#sentIds.clear();
    this.#running.clear();
    this.prefix?.reset();
  }

  /** A provider would answer a call without a result with status 400, for the rest of the thread's life. */
  #checkAnswered(results: readonly ToolResultPart[]): void {
    const calls = this.#unanswered;
    let paired = 0;
    while (paired < calls.length && calls[paired]?.toolCallId === results[paired]?.toolCallId) paired++;
    if (paired === calls.length && paired === results.length) return;
    this.#reset();
    const [asked, answered] = [calls, results].map((parts) => parts.map((part) => part.toolCallId));
    const message = `The calls [${asked}] are followed by the results [${answered}]. Middleware must keep them paired.`;
    throw new StepwellError("unpaired_call", message);
  }

  #add(message: Message): void {
    const { role } = message;
    let { providerOptions } = message;
    const rules = this.#rules;
    const content: EncodedPart[] = [];
    const movedFiles: (TextPart | FilePart)[] = [];
    if (message.role === "tool") {
      for (const part of message.content) {
        const via = this.#unanswered[content.length]?.via;
        const result = via === undefined ? part : { ...part, toolName: via };
        content.push(this.#encodeResult(rules.filesInResults ? result : moveFiles(result, movedFiles)));
      }
    } else if (message.role === "user") {
      if (this.#running.size > 0) this.#dropRunning();
      if (rules.needsBridge && this.#prompt.at(-1)?.role === "tool")
        this.#prompt.push({ role: "assistant", content: [{ type: "text", text: prompts.bridge }] });
      for (const part of message.content) this.#addPart(part, content);
      if (content.length === 0) content.push({ type: "text", text: prompts.emptyMessage });
    } else {
      if (rules.beginsWithUser && this.#prompt.length === 0) this.#add(userText(prompts.opening));
      let parts = message.origin === this.#origin ? message.content : portable(message.content, false);
      if (this.prefix) parts = this.prefix.withValidThinking(parts);
      const details = parts.find(isReasoning)?.providerOptions?.openaiCompatible;
      // The compatible package sends a message's options, and not those of its reasoning.
      if (details) providerOptions = { ...providerOptions, openaiCompatible: details };
      else if (rules.chatCompletions) parts = signCalls(parts, rules.placeholderSignature);
      for (const part of parts) this.#addPart(part, content);
      if (content.every(isReasoning)) return;
    }
    this.#prompt.push(providerOptions ? { role, content, providerOptions } : { role, content });
    this.prefix?.add(role, content);
    if (movedFiles.length > 0) this.#add({ role: "user", content: movedFiles });
  }

  /** After a user message the provider does not finish its own calls, and it refuses a call without a result. */
  #dropRunning(): void {
    this.#prompt = this.#prompt.flatMap((message) => {
      const content = message.content.filter(
        ({ toolCallId }) => toolCallId === undefined || !this.#running.has(toolCallId),
      );
      return content.every(isReasoning) ? [] : [{ ...message, content }];
    });
    this.#running.clear();
  }

  #addPart(part: ReplyPart, content: EncodedPart[]): void {
    const isProviderExecuted = part.type === "tool-result" || (part.type === "tool-call" && part.providerExecuted);
    if (isProviderExecuted && this.#version === "v3" && part.toolName === this.#rules.garbledInV3) return;
    switch (part.type) {
      case "text":
        if (part.text.trim()) content.push(part.file ? { type: "text", text: part.text } : { ...part });
        break;
      case "reasoning":
        if (part.text || part.providerOptions) content.push({ ...part });
        break;
      case "file":
        content.push({ ...part, data: fileData(part.data, this.#version) });
        break;
      case "tool-call":
        content.push(this.#encodeCall(part));
        break;
      case "tool-result":
        content.push(this.#encodeResult(part));
        break;
      case "foreign":
        content.push({ ...part.part, providerOptions: part.providerOptions });
    }
  }

  #encodeCall(part: ToolCallPart): EncodedPart {
    const { toolCallId, providerCallId = toolCallId, providerExecuted, providerOptions, toolName, input, via } = part;
    const isUsable =
      providerExecuted || (this.#rules.callId.test(providerCallId) && !this.#sentIds.has(providerCallId));
    // Nine letters and digits suit every provider.
    const id = isUsable ? providerCallId : hash(toolCallId, 9);
    this.#ids.set(toolCallId, id);
    this.#sentIds.add(id);
    if (providerExecuted) this.#running.add(id);
    const call: EncodedPart = {
      type: "tool-call",
      toolCallId: id,
      toolName: legalName(via ?? toolName),
      input: via ? { name: toolName, input } : this.schemas.encodeInput(toolName, input),
    };
    if (providerExecuted !== undefined) call.providerExecuted = providerExecuted;
    if (providerOptions) call.providerOptions = providerOptions;
    return call;
  }

  #encodeResult(part: ToolResultPart): EncodedPart {
    const toolCallId = this.#ids.get(part.toolCallId) ?? part.toolCallId;
    this.#running.delete(toolCallId);
    return {
      ...part,
      toolCallId,
      toolName: legalName(part.toolName),
      output: encodeOutput(part.output, this.#version),
    };
  }
}

/** Most providers refuse a message that holds only reasoning. */
const isReasoning = <Part extends { type?: unknown }>(part: Part): part is Part & { type: "reasoning" } =>
  part.type === "reasoning";

/** Merges provider options. Later layers override earlier ones. */
function mergeOptions(...layers: ModelSettings["providerOptions"][]): CallOptions["providerOptions"] {
  const merged: Record<string, object> = {};
  for (const layer of layers)
    for (const [name, values] of Object.entries(layer ?? {})) merged[name] = { ...merged[name], ...values };
  return merged as CallOptions["providerOptions"];
}

/** The compatible package stores Gemini's signature under the server's name, and reads it back only from "google". */
function signCalls(parts: readonly ReplyPart[], placeholder: string | undefined): ReplyPart[] {
  const [first] = callsOf(parts);
  return parts.map((part) => {
    if (part.type !== "tool-call") return part;
    const own = Object.values(part.providerOptions ?? {}).find((data) => data.thoughtSignature)?.thoughtSignature;
    const thoughtSignature = own ?? (part === first ? placeholder : undefined);
    if (!thoughtSignature) return part;
    const google = { ...part.providerOptions?.google, thoughtSignature };
    return { ...part, providerOptions: { ...part.providerOptions, google } };
  });
}

/** A reply without the data that is bound to one model or one exact prompt. `keepThinking` keeps unsigned reasoning. */
export function portable(parts: readonly ReplyPart[], keepThinking: boolean): ReplyPart[] {
  return parts.flatMap((part): ReplyPart[] => {
    if (part.type === "reasoning") return keepThinking && !part.providerOptions ? [part] : [];
    if (part.type === "text") return [{ type: "text", text: part.text }];
    if (part.type === "file") return [{ type: "text", text: prompts.fileWritten(part.mediaType) }];
    if (part.type !== "tool-call" || part.providerExecuted) return [];
    const { providerOptions: _, ...call } = part;
    return [call];
  });
}

/** A tool's result in the shape of one version of the specification, and never empty. */
export function encodeOutput(output: ToolOutput, version: Version): object {
  if (output.type !== "content") {
    const isEmpty = typeof output.value === "string" && !output.value.trim();
    return isEmpty ? { type: output.type.replace("json", "text"), value: prompts.emptyResult } : output;
  }
  const parts = output.value.filter((part) => part.type === "file" || part.text.trim());
  if (parts.length === 0) return { type: "text", value: prompts.emptyResult };
  const value = parts.map((part) => {
    if (part.type === "text") return part;
    if (version === "v4") return { ...part, data: fileData(part.data, version) };
    const { data, ...rest } = part;
    const kind = part.mediaType.startsWith("image/") ? "image" : "file";
    return isUrl(data) ? { ...rest, type: `${kind}-url`, url: data } : { ...rest, type: `${kind}-data`, data };
  });
  return { type: "content", value };
}

function fileData(data: string, version: Version): unknown {
  if (version === "v3") return isUrl(data) ? new URL(data) : data;
  return isUrl(data) ? { type: "url", url: new URL(data) } : { type: "data", data };
}

function moveFiles(result: ToolResultPart, moved: (TextPart | FilePart)[]): ToolResultPart {
  if (result.output.type !== "content") return result;
  const files = result.output.value.filter((part) => part.type === "file");
  const texts = result.output.value.flatMap((part) => (part.type === "text" ? [part.text] : []));
  if (files.length > 0) {
    moved.push({ type: "text", text: prompts.filesOf(result.toolName) }, ...files);
    texts.push(prompts.filesFollow);
  }
  return { ...result, output: { type: "text", value: texts.join("\n") } };
}

/** A model can invent a name that its own provider would refuse to read back. */
const legalName = (name: string): string => name.replace(/[^\w-]/g, "_").slice(0, 64) || "unnamed";
