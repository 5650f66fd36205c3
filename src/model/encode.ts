import type { LanguageModelV3Message } from "@ai-sdk/provider";
import { StepwellError } from "../journal/errors.ts";
import { hash } from "../journal/text.ts";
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
} from "./messages.ts";
import type { LanguageModel } from "./model.ts";
import { prompts } from "./prompts.ts";
import { originOf, type Rules, rulesFor } from "./rules.ts";

type Version = LanguageModel["specificationVersion"];

/**
 * Turns messages into one model's prompt. It remembers what it has encoded, so a turn costs only its new
 * messages, and each prompt extends the one before it exactly.
 */
export class Encoder {
  readonly #version: Version;
  readonly #origin: string;
  readonly #rules: Rules;
  #seen: Message[] = [];
  #prompt: { role: Message["role"]; content: object[] }[] = [];
  /** The id that the provider is told, by ours. */
  #ids = new Map<string, string>();
  #taken = new Set<string>();
  #unanswered: ToolCallPart[] = [];
  /** The calls that the provider has begun to run and not finished, by the id that it is told. */
  #running = new Set<string>();

  constructor(provider: LanguageModel) {
    this.#version = provider.specificationVersion;
    this.#origin = originOf(provider);
    this.#rules = rulesFor(provider);
  }

  encode(instructions: string, messages: readonly Message[]): LanguageModelV3Message[] {
    if (this.#seen.some((message, index) => message !== messages[index])) this.#reset();
    for (const message of messages.slice(this.#seen.length)) {
      const calls = this.#unanswered;
      this.#checkPairs(message);
      this.#add(message, calls);
      this.#seen.push(message);
    }
    this.#checkPairs(undefined);
    const system: object[] = instructions.trim() ? [{ role: "system", content: instructions }] : [];
    return system.concat(this.#prompt) as LanguageModelV3Message[];
  }

  #reset(): void {
    this.#seen = [];
    this.#prompt = [];
    this.#ids = new Map();
    this.#taken = new Set();
    this.#unanswered = [];
    this.#running = new Set();
  }

  /** The last line of defence: a provider answers an unpaired call with 400 for the rest of the thread's life. */
  #checkPairs(next: Message | undefined): void {
    const asked = this.#unanswered.map((call) => call.toolCallId).join();
    const answered = next?.role === "tool" ? next.content.map((result) => result.toolCallId).join() : "";
    this.#unanswered = next?.role === "assistant" ? callsOf(next.content) : [];
    if (asked === answered) return;
    this.#reset();
    const message = `The calls [${asked}] are followed by the results [${answered}]. Middleware must keep them paired.`;
    throw new StepwellError("unpaired_call", message);
  }

  #add(message: Message, calls: ToolCallPart[] = []): void {
    const { role, providerOptions } = message;
    const push = (content: object[]) =>
      this.#prompt.push({ role, content, ...(providerOptions && { providerOptions }) });
    if (message.role === "tool") {
      const files: (TextPart | FilePart)[] = [];
      const results = message.content.map((part, index) => ({ ...part, toolName: calls[index]?.via ?? part.toolName }));
      push(results.map((part) => this.#result(this.#rules.filesInResults ? part : moveFiles(part, files))));
      if (files.length > 0) this.#add({ role: "user", content: files });
    } else if (message.role === "user") {
      this.#dropRunning();
      if (this.#rules.needsBridge && this.#prompt.at(-1)?.role === "tool")
        this.#prompt.push({ role: "assistant", content: [{ type: "text", text: prompts.bridge }] });
      const content = message.content.flatMap((part) => this.#part(part));
      push(content.length > 0 ? content : [{ type: "text", text: prompts.emptyMessage }]);
    } else {
      const parts = message.origin === this.#origin ? message.content : portable(message.content, false);
      const signed = this.#rules.chatCompletions ? signCalls(parts, this.#rules.standInSignature) : parts;
      const content = signed.flatMap((part) => this.#part(part));
      if (saysSomething(content)) push(content);
    }
  }

  /** Once the user speaks, the provider will not finish its own calls, and refuses a history with half of one. */
  #dropRunning(): void {
    if (this.#running.size === 0) return;
    this.#prompt = this.#prompt.flatMap((message) => {
      const content = message.content.filter((part) => !this.#running.has(Object(part).toolCallId));
      return saysSomething(content) ? [{ ...message, content }] : [];
    });
    this.#running.clear();
  }

  #part(part: ReplyPart): object[] {
    const isProviders = part.type === "tool-result" || (part.type === "tool-call" && part.providerExecuted);
    if (isProviders && this.#version === "v3" && part.toolName === this.#rules.garbledInV3) return [];
    switch (part.type) {
      case "text":
        return part.text.trim() ? [{ ...part }] : [];
      case "reasoning":
        return part.text || part.providerOptions ? [{ ...part }] : [];
      case "file":
        return [{ ...part, data: fileData(part.data, this.#version) }];
      case "tool-call": {
        const { providerCallId: _id, unparsed: _text, via, ...call } = part;
        const input = via ? { name: part.toolName, input: part.input } : part.input;
        return [{ ...call, toolCallId: this.#name(part), toolName: legalName(via ?? part.toolName), input }];
      }
      case "tool-result":
        return [this.#result(part)];
      case "foreign":
        return [{ ...part.part, providerOptions: part.providerOptions }];
      default:
        return [];
    }
  }

  #result(part: ToolResultPart): object {
    const toolCallId = this.#ids.get(part.toolCallId) ?? part.toolCallId;
    this.#running.delete(toolCallId);
    return {
      ...part,
      toolCallId,
      toolName: legalName(part.toolName),
      output: encodeOutput(part.output, this.#version),
    };
  }

  #name({ toolCallId, providerCallId = toolCallId, providerExecuted }: ToolCallPart): string {
    const usable = providerExecuted || (this.#rules.callId.test(providerCallId) && !this.#taken.has(providerCallId));
    // Nine letters and digits suit every provider.
    const id = usable ? providerCallId : hash(toolCallId, 9);
    this.#ids.set(toolCallId, id);
    this.#taken.add(id);
    if (providerExecuted) this.#running.add(id);
    return id;
  }
}

/** Thinking with nothing after it is no message to most providers. */
const saysSomething = (content: object[]): boolean => content.some((part) => Object(part).type !== "reasoning");

/** The compatible package files Gemini's signature under the server's name, and reads it back only from "google". */
function signCalls(parts: readonly ReplyPart[], standIn: string | undefined): ReplyPart[] {
  const [first] = callsOf(parts);
  return parts.map((part) => {
    if (part.type !== "tool-call") return part;
    const own = Object.values(part.providerOptions ?? {}).find((data) => data.thoughtSignature)?.thoughtSignature;
    const thoughtSignature = own ?? (part === first ? standIn : undefined);
    if (!thoughtSignature) return part;
    const google = { ...part.providerOptions?.google, thoughtSignature };
    return { ...part, providerOptions: { ...part.providerOptions, google } };
  });
}

/** A reply without what is bound to one model or one exact prompt. Its own model can keep its unsigned thinking. */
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
