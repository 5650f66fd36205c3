import type { LanguageModelV3CallOptions } from "@ai-sdk/provider";
import type { ProviderOptions } from "./messages.ts";

type Options = Pick<LanguageModelV3CallOptions, "prompt" | "tools" | "providerOptions">;
type Markable = { providerOptions?: object };

const isMarked = ({ providerOptions = {} }: Markable) =>
  Object.values(providerOptions).some((own) => own.cacheControl ?? own.cache_control ?? own.cachePoint);

/**
 * Places three of Anthropic's four cache marks. The one after the instructions outlives a compaction. The one where
 * the last request ended is for a turn of many calls, as a mark looks back only 20 blocks. A user's own marks are left alone.
 */
export function withCacheMarks<T extends Options>(options: T, mark: ProviderOptions): T {
  const { prompt, tools = [] } = options;
  const parts = (message: Options["prompt"][number]) => (Array.isArray(message.content) ? message.content : []);
  const hasOwn = prompt.some((message) => isMarked(message) || parts(message).some(isMarked));
  if (hasOwn || isMarked(options) || (tools as Markable[]).some(isMarked)) return options;

  const marked = <Item extends Markable>(item: Item): Item => {
    const merged = Object.entries(mark).map(([name, own]) => [name, { ...Object(item.providerOptions)[name], ...own }]);
    return { ...item, providerOptions: { ...item.providerOptions, ...Object.fromEntries(merged) } };
  };
  const hasSystem = prompt[0]?.role === "system";
  const places = [hasSystem ? 0 : -1, prompt.findLastIndex(({ role }) => role === "assistant") - 1, prompt.length - 1];
  const lastTool = hasSystem ? -1 : tools.findLastIndex(({ type }) => type === "function");
  return {
    ...options,
    prompt: prompt.map((message, index) => (places.includes(index) ? marked(message) : message)),
    tools: options.tools?.map((tool, index) => (index === lastTool ? marked(tool as Markable) : tool)),
  };
}
