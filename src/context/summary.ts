import { asText } from "../journal/json.ts";
import { type ReplyPart, textOf, userText } from "../model/messages.ts";
import type { ModelRequest } from "../model/request.ts";
import type { Prompt } from "./prompt.ts";
import { prompts } from "./prompts.ts";
import { abridge, fairShare, tokensIn } from "./tokens.ts";

/** What a summariser is to read, as the journal keeps it. The text itself can be rebuilt from that. */
export type Brief = {
  instructions: string;
  /** The messages before this position. */
  end: number;
  /** The most tokens for all of it, and for the tools' results within it. */
  tokens: number;
  results: number;
};

/** The request for a summary. It has no tools, so that it cannot act. */
export const summaryRequest = (prompt: Prompt, brief: Brief): Omit<ModelRequest, "model"> => ({
  instructions: brief.instructions,
  messages: [userText(prompts.toSummarise(digest(prompt, brief)))],
  tools: [],
});

/** Old messages as plain text, with no reasoning, so that no signed block is ever sent altered. */
function digest(prompt: Prompt, { end, tokens, results }: Brief): string {
  const lines: { label: string; text: string; isResult?: boolean }[] = [];
  let earlier = "";
  for (const [position, message] of prompt.messages.slice(0, end).entries()) {
    const source = prompt.slots[position]?.source;
    if (source === "summary") earlier = abridge(textOf(message.content), tokens / 3);
    else if (source === "user") lines.push({ label: "User", text: textOf(message.content) });
    else if (source === "model") lines.push({ label: "Assistant", text: message.content.flatMap(said).join("\n") });
    else if (message.role === "tool") {
      for (const [part, { handle, text }] of prompt.pieces(position).entries()) {
        const outcome = message.content[part]?.output.type.startsWith("error") ? "Error" : "Result";
        lines.push({ label: `${outcome} (${handle})`, text, isResult: true });
      }
    }
  }

  const sized = lines.map((line) => ({ ...line, size: tokensIn(line.text, tokens) }));
  const forResult = fairShare(
    sized.flatMap(({ isResult, size }) => (isResult ? size : [])),
    results,
  );
  const wanted = sized.map(({ isResult, size }) => (isResult ? Math.min(size, forResult) : size));
  const share = fairShare(wanted, tokens - tokensIn(earlier) - 8 * lines.length);
  const shown = sized.map(
    ({ label, text }, n) => `${label}: ${abridge(text, Math.max(12, Math.min(wanted[n] ?? 0, share)))}`,
  );
  return abridge([earlier, ...shown].filter(Boolean).join("\n\n"), tokens);
}

/** What a part of a reply says or does, as text. */
export function said(part: ReplyPart): string[] {
  if (part.type === "tool-call") return [`Calls ${part.toolName} ${asText(part.input)}`];
  return part.type === "text" && part.text.trim() ? [part.text] : [];
}
