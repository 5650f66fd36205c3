import type { LanguageModelV3Content, LanguageModelV3FinishReason, LanguageModelV3StreamPart } from "@ai-sdk/provider";
import { type Parsed, parse, type Setting } from "./parse.ts";

/** The end of a text is held back, because it may be the start of a label. */
const HELD = 32;

/** What a reply's text comes to, as a provider's content. */
export function contentOf({ thought, answer, call }: Parsed): LanguageModelV3Content[] {
  const content: LanguageModelV3Content[] = thought ? [{ type: "reasoning", text: thought }] : [];
  if (answer) content.push({ type: "text", text: answer });
  if (call) content.push({ type: "tool-call", toolCallId: "", ...call });
  return content;
}

/** A normal stop after an action is a stop for that call. */
export const finishFor = (reason: LanguageModelV3FinishReason, { call }: Parsed): LanguageModelV3FinishReason =>
  call && reason.unified === "stop" ? { ...reason, unified: "tool-calls" } : reason;

/** Turns streamed text into reasoning, an answer and a call, and passes each on as soon as it is sure what it is. */
export function parsing(setting: Setting): TransformStream<LanguageModelV3StreamPart, LanguageModelV3StreamPart> {
  const sent = { reasoning: "", text: "" };
  let [text, parsedAt] = ["", 0];
  return new TransformStream({
    transform(part, controller) {
      const send = (type: keyof typeof sent, whole = "") => {
        if (whole.length <= sent[type].length || !whole.startsWith(sent[type])) return;
        if (!sent[type]) controller.enqueue({ type: `${type}-start`, id: "react" });
        controller.enqueue({ type: `${type}-delta`, id: "react", delta: whole.slice(sent[type].length) });
        sent[type] = whole;
      };
      const settled = (whole = "") => whole.slice(0, Math.max(0, whole.length - HELD)).replace(/[\ud800-\udbff]$/, "");

      if (part.type === "text-delta") {
        text += part.delta;
        // Text that is held back is still a sign of life.
        controller.enqueue({ type: "tool-input-end", id: "react" });
        // A long text is parsed less often, which keeps the time linear.
        if (text.length - parsedAt < text.length / 100) return;
        parsedAt = text.length;
        const { thought, answer, isAnswering } = parse(text, setting);
        send("reasoning", isAnswering ? thought : settled(thought));
        if (isAnswering) send("text", settled(answer));
      } else if (part.type === "finish") {
        const parsed = parse(text, setting);
        send("reasoning", parsed.thought);
        send("text", parsed.answer);
        for (const type of ["reasoning", "text"] as const)
          if (sent[type]) controller.enqueue({ type: `${type}-end`, id: "react" });
        if (parsed.call) controller.enqueue({ type: "tool-call", toolCallId: "", ...parsed.call });
        controller.enqueue({ ...part, finishReason: finishFor(part.finishReason, parsed) });
      } else if (part.type !== "text-start" && part.type !== "text-end") controller.enqueue(part);
    },
  });
}
