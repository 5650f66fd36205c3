import type { LanguageModelV3, LanguageModelV3CallOptions } from "@ai-sdk/provider";
import { type AgentOptions, type Model, model } from "../../index.ts";
import { reactPrompts } from "../prompts.ts";
import { checkOptions, invalidOption, withPrompts } from "../support.ts";
import { parse, type Setting } from "./parse.ts";
import { asTextOnly, type Style, toolsOf } from "./prompt.ts";
import { contentOf, finishFor, parsing } from "./stream.ts";

/** How a model thinks and acts in text. */
export interface ReactOptions {
  /** Thought, Action and Observation (the default), or Observe, Think and Act. */
  style?: Style;
  prompts?: Partial<typeof reactPrompts>;
}

/** Gives any model tools by way of plain text. Its thoughts become reasoning, and its actions ordinary calls. */
export function react(source: NonNullable<AgentOptions["model"]>, options: ReactOptions = {}): Model {
  checkOptions(options, ["style", "prompts"], "react()");
  const { style = "react" } = options;
  if (style !== "react" && style !== "observe-think-act")
    throw invalidOption('The style of react() is "react" or "observe-think-act".', style);
  const [inner, prompts] = [model(source), withPrompts(reactPrompts, options.prompts, "react()")];

  function settingOf(call: LanguageModelV3CallOptions): Setting | undefined {
    const tools = toolsOf(call);
    const followsResult = call.prompt.at(-1)?.role === "tool";
    // With no tools and no calls to go by, the model is not told of the labels.
    const isPlain = tools.length === 0 && !call.prompt.some(({ role }) => role === "tool");
    return isPlain ? undefined : { tools, observes: style !== "react", followsResult };
  }

  function wrap(provider: LanguageModelV3): LanguageModelV3 & { window?: number } {
    // It keeps its names, and with them its price and its provider's rules.
    const { specificationVersion, provider: name, modelId, supportedUrls, window } = Object(provider);
    return {
      specificationVersion,
      provider: name,
      modelId,
      supportedUrls,
      window,
      async doGenerate(call) {
        const [result, setting] = [await provider.doGenerate(asTextOnly(call, style, prompts)), settingOf(call)];
        if (!setting) return result;
        const parsed = parse(result.content.map((part) => (part.type === "text" ? part.text : "")).join(""), setting);
        const content = [...result.content.filter(({ type }) => type !== "text"), ...contentOf(parsed)];
        return { ...result, content, finishReason: finishFor(result.finishReason, parsed) };
      },
      async doStream(call) {
        const [result, setting] = [await provider.doStream(asTextOnly(call, style, prompts)), settingOf(call)];
        return setting ? { ...result, stream: result.stream.pipeThrough(parsing(setting)) } : result;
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
