import type {
  LanguageModelV3,
  LanguageModelV3CallOptions,
  LanguageModelV3Content,
  LanguageModelV3FinishReason,
  LanguageModelV3StreamPart,
} from "@ai-sdk/provider";
import { type AgentOptions, type Model, model } from "../../../index.ts";
import { invalidOption } from "../../../util/errors.ts";
import { checkOptions, withPrompts } from "../../../util/options.ts";
import { reactPrompts } from "../prompts.ts";
import { type ParseContext, type Parsed, parse } from "./parse.ts";
import { asTextOnly, type Style, toolsOf } from "./prompt.ts";

/** How a model thinks and acts in text. */
export interface ReactOptions {
  /** Thought, Action and Observation (the default), or Observe, Think and Act. */
  style?: Style;
  prompts?: Partial<typeof reactPrompts>;
}

type Wrapped = LanguageModelV3 & { window?: number; config?: unknown };

/** Gives any model tools by way of plain text. Its thoughts become reasoning, and its actions ordinary calls. */
export function react(source: NonNullable<AgentOptions["model"]>, options: ReactOptions = {}): Model {
  checkOptions(options, ["style", "prompts"], "react()");
  const { style = "react" } = options;
  if (style !== "react" && style !== "observe-think-act")
    throw invalidOption('The style of react() must be "react" or "observe-think-act".', style);
  const [inner, prompts] = [model(source), withPrompts(reactPrompts, options.prompts, "react()")];

  function contextOf(call: LanguageModelV3CallOptions): ParseContext | undefined {
    const tools = toolsOf(call);
    const followsResult = call.prompt.at(-1)?.role === "tool";
    // Without tools or earlier calls, the prompt does not mention the labels.
    const isPlain = tools.length === 0 && !call.prompt.some(({ role }) => role === "tool");
    return isPlain ? undefined : { tools, observes: style !== "react", followsResult };
  }

  function wrap(provider: Wrapped): Wrapped {
    // The wrapper keeps the provider, the model id and the endpoint, and with them its price and its provider's rules.
    const { specificationVersion, provider: name, modelId, supportedUrls, window, config } = provider;
    return {
      specificationVersion,
      provider: name,
      modelId,
      supportedUrls,
      window,
      config,
      async doGenerate(call) {
        const [result, context] = [await provider.doGenerate(asTextOnly(call, style, prompts)), contextOf(call)];
        if (!context) return result;
        const parsed = parse(result.content.map((part) => (part.type === "text" ? part.text : "")).join(""), context);
        const content = [...result.content.filter(({ type }) => type !== "text"), ...contentOf(parsed)];
        return { ...result, content, finishReason: finishFor(result.finishReason, parsed) };
      },
      async doStream(call) {
        const [result, context] = [await provider.doStream(asTextOnly(call, style, prompts)), contextOf(call)];
        return context ? { ...result, stream: result.stream.pipeThrough(parsing(context)) } : result;
      },
    };
  }

  return {
    name: inner.name,
    settings: inner.settings,
    load: async () => wrap((await inner.load()) as LanguageModelV3),
    with: (settings) => react(inner.with(settings), options),
  };
}

/** The end of a text is held back, because it may be the start of a label. */
const HOLD_BACK = 32;

/** A parsed reply as a provider's content. */
export function contentOf({ thought, answer, call }: Parsed): LanguageModelV3Content[] {
  const content: LanguageModelV3Content[] = thought ? [{ type: "reasoning", text: thought }] : [];
  if (answer) content.push({ type: "text", text: answer });
  if (call) content.push({ type: "tool-call", toolCallId: "", ...call });
  return content;
}

/** A normal stop after an action is a stop for that call. */
const finishFor = (reason: LanguageModelV3FinishReason, { call }: Parsed): LanguageModelV3FinishReason =>
  call && reason.unified === "stop" ? { ...reason, unified: "tool-calls" } : reason;

/** Turns streamed text into reasoning, an answer and a call, and passes each on as soon as its kind is certain. */
export function parsing(context: ParseContext): TransformStream<LanguageModelV3StreamPart, LanguageModelV3StreamPart> {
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
      const settled = (whole = "") =>
        whole.slice(0, Math.max(0, whole.length - HOLD_BACK)).replace(/[\ud800-\udbff]$/, "");

      if (part.type === "text-delta") {
        text += part.delta;
        // Text that is held back still resets the timeout between chunks.
        controller.enqueue({ type: "tool-input-end", id: "react" });
        // A long text is parsed less often, which keeps the time linear.
        if (text.length - parsedAt < text.length / 100) return;
        parsedAt = text.length;
        const { thought, answer, isAnswering } = parse(text, context);
        send("reasoning", isAnswering ? thought : settled(thought));
        if (isAnswering) send("text", settled(answer));
      } else if (part.type === "finish") {
        const parsed = parse(text, context);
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
