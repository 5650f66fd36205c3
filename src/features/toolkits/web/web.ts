import { type Tool, ToolError, tool } from "../../../index.ts";
import { type Duration, toMillis } from "../../../util/duration.ts";
import { invalidOption } from "../../../util/errors.ts";
import { checkAllow } from "../../../util/http/address.ts";
import { checkOptions } from "../../../util/options.ts";
import { clip } from "../../../util/text.ts";
import type { Page } from "./page.ts";
import { partOf } from "./parts.ts";
import type { SearchEngine } from "./search.ts";

/** What the web tools may reach. */
export interface WebOptions {
  /** Adds the tool `web_search`. */
  search?: SearchEngine;
  /** Hosts, addresses and ranges that may be fetched though they are not public, each with a port or without. */
  allow?: readonly string[];
  /** For a download or a search, and as long again for converting a page. Default 20 seconds. */
  timeout?: Duration;
}

const RESULTS = 5;
/** How many pages are kept, so that reading the next part does not fetch a page again. */
const CACHED_PAGES = 8;
const WEB_TOOL = { effect: "read", risk: "low", untrusted: true, egress: true, resultTokens: 8000 } as const;

/** Tools that fetch a page as Markdown, and search the web. */
export function web(options: WebOptions = {}): Record<string, Tool> {
  checkOptions(options, ["search", "allow", "timeout"], "web()");
  const { search, allow = [] } = options;
  const timeout = Math.min(toMillis(options.timeout ?? "20s", "The timeout of web()"), 2 ** 30);
  checkAllow(allow);
  if (search !== undefined && typeof search !== "function")
    throw invalidOption("The search option of web() must be searxng(…), tavily(…) or a function.");
  const cache = new Map<string, Page>();

  const fetchPage = tool({
    description:
      "Read the main content of a web page or a PDF. A long one comes in parts. With whole, get sidebars and menus too.",
    inputSchema: {
      type: "object",
      properties: {
        url: { type: "string", maxLength: 8000 },
        part: { type: "integer", minimum: 0 },
        whole: { type: "boolean" },
      },
      required: ["url"],
    },
    ...WEB_TOOL,
    async execute({ url, part = 1, whole = false }, { threadId, signal }) {
      const key = JSON.stringify([threadId, url, whole]);
      const page =
        (part > 1 && cache.get(key)) ||
        (await (await import("./page.ts")).readPage(url, { allow, time: timeout, whole }, signal));
      cache.delete(key);
      cache.set(key, page);
      if (cache.size > CACHED_PAGES) cache.delete(cache.keys().next().value as string);
      const heading = [
        page.title && `# ${clip(page.title, 300)}`,
        `Source: ${page.url}`,
        page.isCut && "(Only its start could be fetched.)",
      ];
      return `${heading.filter(Boolean).join("\n")}\n\n${partOf(page.text || "(It has no text. It may need a browser.)", part)}`;
    },
  });
  if (!search) return { fetch_page: fetchPage };

  const webSearch = tool({
    description: "Search the web.",
    inputSchema: {
      type: "object",
      properties: { query: { type: "string", minLength: 1, maxLength: 400 } },
      required: ["query"],
    },
    ...WEB_TOOL,
    timeout,
    async execute({ query }, { signal }) {
      const found = await search(query, { limit: RESULTS, signal });
      if (!Array.isArray(found)) throw new ToolError("The search engine gave no list of results.");
      return found.slice(0, RESULTS).map(({ title, url, snippet }) => ({
        title: clip(title, 200),
        url: clip(url, 2000),
        snippet: clip(snippet, 500),
      }));
    },
  });
  return { fetch_page: fetchPage, web_search: webSearch };
}
