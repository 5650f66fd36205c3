import { ToolError } from "../../../index.ts";
import { invalidOption, messageOf } from "../../../util/errors.ts";
import { readUpTo } from "../../../util/http/download.ts";
import { isObject, parseJson } from "../../../util/json.ts";
import { checkOptions } from "../../../util/options.ts";
import { clip, isHttpUrl } from "../../../util/text.ts";

/** A search engine. Implement this type to use an engine that is not built in. */
export type SearchEngine = (
  query: string,
  options: { limit: number; signal: AbortSignal },
) => Promise<{ title: string; url: string; snippet: string }[]>;

const MAX_BYTES = 2 ** 21;

/** A SearXNG server of yours, with `json` among its `search.formats`. */
export function searxng(options: { url: string; headers?: Record<string, string> }): SearchEngine {
  checkOptions(options, ["url", "headers"], "searxng()");
  const base = endpoint(options.url, "searxng()");
  return (q, { signal }) => {
    const url = `${base}?${new URLSearchParams({ q, format: "json" })}`;
    return results("SearXNG", url, { headers: options.headers, signal }, 'Is "json" among its search.formats?');
  };
}

/** Tavily's search. The key is `TAVILY_API_KEY` by default. */
export function tavily(options: { apiKey?: string; url?: string } = {}): SearchEngine {
  checkOptions(options, ["apiKey", "url"], "tavily()");
  const { apiKey = process.env.TAVILY_API_KEY?.trim() } = options;
  const url = endpoint(options.url ?? "https://api.tavily.com", "tavily()");
  if (!apiKey || /[^!-~]/.test(apiKey))
    throw invalidOption("tavily() needs a key. Set TAVILY_API_KEY, or give it apiKey.");
  const headers = { authorization: `Bearer ${apiKey}`, "content-type": "application/json" };
  return (query, { limit, signal }) =>
    results(
      "Tavily",
      url,
      { method: "POST", headers, body: JSON.stringify({ query, max_results: limit }), signal },
      "Check the key.",
    );
}

function endpoint(url: string, owner: string): string {
  if (!isHttpUrl(url)) throw invalidOption(`The url of ${owner} must start with http:// or https://.`);
  return `${url.replace(/(\/search)?\/?$/, "")}/search`;
}

/** Both engines answer with `{ results: [{ title, url, content }] }`. */
async function results(name: string, url: string, request: RequestInit, ifRefused: string): ReturnType<SearchEngine> {
  const { ok, status, body } = await fetch(url, { ...request, redirect: "error" }).catch((error) => {
    throw new ToolError(`${name} cannot be reached (${messageOf(error.cause ?? error)}).`);
  });
  const json = parseJson((await readUpTo(body, MAX_BYTES)).bytes.toString());
  const results = isObject(json) ? json.results : undefined;
  if (!ok)
    throw new ToolError(
      `${name} answered with the status ${status}. ${status === 401 || status === 403 ? ifRefused : ""}`.trim(),
    );
  if (!Array.isArray(results)) throw new ToolError(`${name} did not answer with results.`);
  // SearXNG answers 200 even if its engines are blocked, and the model would conclude that there is nothing to find.
  const failed = isObject(json) && Array.isArray(json.unresponsive_engines) ? json.unresponsive_engines : [];
  if (results.length === 0 && failed.length > 0) {
    const reasons = clip(failed.map((engine) => [engine].flat().join(": ")).join("; "), 300);
    throw new ToolError(`${name} has no results, and these engines failed, so there may be some: ${reasons}.`);
  }
  return results.flatMap((result) => {
    if (!isObject(result)) return [];
    const { title, url, content } = result;
    return typeof url === "string" ? { title: String(title ?? ""), url, snippet: String(content ?? "") } : [];
  });
}
