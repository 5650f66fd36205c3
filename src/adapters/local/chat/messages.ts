import type { LanguageModelV3Message, LanguageModelV3Prompt, LanguageModelV3ToolResultOutput } from "@ai-sdk/provider";
import { stateInReceipt } from "../../../core/call/prompts.ts";
import * as prompts from "../prompts.ts";
import type { Message, Outcome } from "../types.ts";
import type { Request, Tool } from "./request.ts";
import { escapeMarkers, spacedJson } from "./text.ts";

/** The fixed text of a call, around its name and its arguments. Each piece ends where a token of the model's ends. */
export const CALL = {
  open: "<tool_call>",
  name: '\n{"name": "',
  input: ' "arguments":',
  end: "}\n",
  close: "</tool_call>",
};

type Part = Exclude<LanguageModelV3Message["content"], string>[number];

/** How many characters of the request are repeated after each batch of results. */
const REMINDER_LENGTH = 400;

/** Writes a prompt out as plain messages. Each depends only on those before it, so a longer prompt extends a shorter. */
export function toMessages(request: Request): Message[] {
  const { prompt } = request;
  const start = prompt.findIndex(({ role }) => role !== "system");
  const instructions = prompt.slice(0, start < 0 ? undefined : start).map(({ content }) => content);
  const messages: Message[] = [{ role: "system", text: systemText(instructions.join("\n\n"), request) }];
  const hasTools = request.tools.length > 0;
  let task = "";
  let afterResults = false;
  let pending: string | undefined;
  for (const message of prompt.slice(instructions.length)) {
    const parts: Part[] = message.role === "system" ? [{ type: "text", text: message.content }] : message.content;
    let text = parts.map(partText).filter(Boolean).join("\n");
    if (!text) continue;
    // A message after a receipt is a new request. Any other in the middle of a tool loop adds to the request.
    if (message.role === "user" && pending !== undefined) {
      messages.push({ role: "assistant", text: answerText(prompts.pendingAnswer(pending), request) });
      afterResults = false;
    }
    pending = undefined;
    if (message.role === "user") task = afterResults ? `${task}\n${text}` : text;
    if (message.role === "tool" && hasTools) {
      const outcomes = parts.flatMap((part) => (part.type === "tool-result" ? outcome(part.output) : []));
      const worst = outcomes.find((kind) => kind !== "result") ?? "result";
      if (worst === "pending") pending = stateInReceipt(text);
      text += prompts.nextStep(shorten(task), worst, request.answerTool);
    }
    const isAnswer = message.role === "assistant" && !parts.some(({ type }) => type === "tool-call");
    if (isAnswer && hasTools) text = answerText(text, request);
    afterResults = message.role === "tool" || (afterResults && message.role !== "assistant");

    const role = message.role === "assistant" ? "assistant" : "user";
    const last = messages.at(-1);
    if (last?.role === role) last.text += `\n\n${text}`;
    else messages.push({ role, text });
  }
  return messages;
}

/** Whether the prompt holds a file or an image, which the model is only told about. */
export function hasAttachments(prompt: LanguageModelV3Prompt): boolean {
  const holdsFile = (output: LanguageModelV3ToolResultOutput) =>
    output.type === "content" && output.value.some(({ type }) => type !== "text");
  return prompt.some(
    ({ role, content }) =>
      role !== "system" &&
      content.some((part) => part.type === "file" || (part.type === "tool-result" && holdsFile(part.output))),
  );
}

/** Classifies a tool result. Many tools return errors as values, so the text is checked too. */
export function outcome(output: LanguageModelV3ToolResultOutput): Outcome {
  const text = outputText(output).trim();
  if (stateInReceipt(text) !== undefined) return "pending";
  if (/^(?:Error:|\{\s*"error": ?["{])/.test(text)) return "error";
  return /^(?:\[\]|\{"\w+": ?\[\]\}|No [^,;]{1,60}|.{0,60}[Nn]ot found\.?)$/.test(text) ? "nothing" : "result";
}

/** A tool's result as the model reads it. */
export function outputText(output: LanguageModelV3ToolResultOutput): string {
  switch (output.type) {
    case "text":
      return output.value;
    case "json":
      return spacedJson(output.value);
    case "error-text":
      return prompts.failure(output.value);
    case "error-json":
      return prompts.failure(spacedJson(output.value));
    case "execution-denied":
      return prompts.denial(output.reason);
    case "content":
      return output.value
        .map((item) => (item.type === "text" ? item.text : prompts.attachment(label(item))))
        .join("\n");
  }
}

function systemText(given: string, { tools, output, answerTool }: Request): string {
  const instructions = escapeMarkers(given.trim()) || prompts.DEFAULT_INSTRUCTIONS;
  if (tools.length === 0) {
    return output
      ? `${instructions}\n\n${prompts.jsonSection(escapeMarkers(spacedJson(compactSchema(output))))}`
      : instructions;
  }
  const { parameter, description } = prompts.ANSWER;
  const answer: Omit<Tool, "isReadOnly"> = {
    name: answerTool,
    description,
    inputSchema: { type: "object", properties: { [parameter]: output ?? { type: "string" } }, required: [parameter] },
  };
  const definitions = [...tools, answer].map(({ name, description, inputSchema }) =>
    escapeMarkers(spacedJson({ name, description, parameters: compactSchema(inputSchema) })),
  );
  return `${instructions}\n\n${prompts.toolsSection(definitions, answerTool)}`;
}

/** Drops keywords that only validators need, because every prompt token is slow on a CPU. */
function compactSchema(schema: unknown): unknown {
  return JSON.parse(JSON.stringify(schema), function (this: { format?: unknown }, key, value) {
    const noise =
      (key === "$schema" && typeof value === "string") ||
      (key === "additionalProperties" && value === false) ||
      (key === "pattern" && typeof this.format === "string") ||
      (/^m(in|ax)imum$/.test(key) && Math.abs(value) === Number.MAX_SAFE_INTEGER);
    return noise ? undefined : value;
  });
}

function partText(part: Part): string {
  switch (part.type) {
    case "text":
      return escapeMarkers(part.text);
    case "file":
      return escapeMarkers(prompts.attachment(label(part)));
    case "tool-call":
      return callText(part.toolName, part.input ?? {});
    case "tool-result":
      return `<tool_response>\n${escapeMarkers(outputText(part.output))}\n</tool_response>`;
    default:
      return "";
  }
}

function callText(name: string, input: unknown): string {
  return `${CALL.open}\n${escapeMarkers(spacedJson({ name, arguments: input }))}\n${CALL.close}`;
}

/** An earlier answer goes back as the call that the model wrote, which is what the KV cache holds. */
function answerText(text: string, request: Request): string {
  let answer: unknown = text;
  try {
    if (request.output) answer = JSON.parse(text);
  } catch {
    // An answer from before the output was typed stays text.
  }
  return callText(request.answerTool, { [prompts.ANSWER.parameter]: answer });
}

function label(file: { type: string; filename?: string; mediaType?: string }): string {
  return file.filename ?? file.mediaType ?? file.type;
}

function shorten(text: string): string {
  if (text.length <= REMINDER_LENGTH) return text;
  return `${text.slice(0, REMINDER_LENGTH / 2)} … ${text.slice(-REMINDER_LENGTH / 2)}`.toWellFormed();
}
