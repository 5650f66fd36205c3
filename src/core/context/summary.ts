import { asText } from "../../util/json.ts";
import type { ReplyPart } from "../model/messages.ts";
import { textOf, userText } from "../model/messages.ts";
import type { ModelRequest } from "../model/model.ts";
import type { Prompt } from "../thread/prompt.ts";
import { linesOf } from "../thread/prompt.ts";
import { transcriptPrompts } from "../thread/prompts.ts";
import { abridge, fairShare, tokensIn } from "../thread/tokens.ts";
import type { SummaryInput } from "../thread/values.ts";

/** The request for a summary. It has no tools, so that it cannot act. */
export const summaryRequest = (prompt: Prompt, brief: SummaryInput): Omit<ModelRequest, "model"> => ({
  instructions: brief.instructions,
  messages: [userText(transcriptPrompts.toSummarise(digest(prompt, brief)))],
  tools: [],
});

/** Old messages as plain text, with no reasoning, so that no signed block is ever sent altered. */
function digest(prompt: Prompt, { end, tokens, results }: SummaryInput): string {
  const lines: { label: string; text: string; isResult?: boolean }[] = [];
  let earlier = "";
  let excerpted = prompt.excerpts.sentences;
  for (const [position, message] of prompt.messages.slice(0, end).entries()) {
    const source = prompt.slots[position]?.source;
    if (source === "summary") earlier = abridge(textOf(message.content), tokens / 3);
    else if (source === "excerpts") {
      const before = prompt.slots.slice(position).find((slot) => slot.source === "user")?.index ?? Infinity;
      for (const text of linesOf(excerpted.filter(({ index }) => index < before))) lines.push({ label: "User", text });
      excerpted = excerpted.filter(({ index }) => index >= before);
    } else if (source === "user") lines.push({ label: "User", text: textOf(message.content) });
    else if (source === "report") lines.push({ label: "Result", text: textOf(message.content), isResult: true });
    else if (source === "model")
      lines.push({ label: "Assistant", text: message.content.flatMap(describePart).join("\n") });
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
export function describePart(part: ReplyPart): string[] {
  if (part.type === "tool-call") return [`Calls ${part.toolName} ${asText(part.input)}`];
  return part.type === "text" && part.text.trim() ? [part.text] : [];
}
