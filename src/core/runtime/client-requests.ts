// Requests of the kind "client_tool": the results that they take, and the inbox without them.

import { asText, toJson } from "../../util/json.ts";
import type { Request } from "../journal/events.ts";
import { wordsOf } from "../journal/indexes.ts";
import { findRun, type RequestQuery, type Store } from "../journal/store.ts";
import { isUrl } from "../model/messages.ts";
import { toCallResult } from "../thread/results.ts";

/** The most that a client's result may take as JSON, in bytes. */
const MAX_BYTES = 256 * 1024;
/** How many requests a search reads at a time. */
const SEARCH_PAGE = 200;

/** Why a client's result may not be stored, if it may not. The run checks it against the tool's own schema. */
export async function problemWithResult(given: unknown): Promise<string | undefined> {
  const result = toJson(given);
  if (Buffer.byteLength(JSON.stringify(result) ?? "") > MAX_BYTES)
    return `A client's result may have ${MAX_BYTES} bytes as JSON.`;
  // A provider or this process would fetch the address.
  const { shown } = await Promise.resolve(toCallResult(result)).catch(() => ({ shown: undefined }));
  const hasAddress = shown?.type === "content" && shown.value.some((part) => part.type === "file" && isUrl(part.data));
  return hasAddress ? "A file in a client's result must be base64 or a data URL." : undefined;
}

/** A page of the open requests that wait for a person. Each word of `search` must be in the request, or in its run's input, agent or ids. */
export async function requestsForPeople(
  store: Store,
  { search = "", ...query }: RequestQuery & { limit: number; search?: string },
): Promise<Request[]> {
  const words = search.toLowerCase().split(/\s+/).filter(Boolean);
  const limit = words.length > 0 ? Math.max(query.limit, SEARCH_PAGE) : query.limit;
  const found: Request[] = [];
  for (let { after } = query; ; ) {
    const page = await store.requests({ ...query, limit, after, open: true });
    for (const request of page)
      if (request.kind !== "client_tool" && (words.length === 0 || (await hasWords(store, request, words))))
        found.push(request);
    if (page.length < limit || found.length >= query.limit) return found.slice(0, query.limit);
    after = page.at(-1)?.id;
  }
}

async function hasWords(
  store: Store,
  { id, runId, question, tool, input }: Request,
  words: string[],
): Promise<boolean> {
  const run = await findRun(store, runId);
  const text = [id, question, tool, asText(input), ...(run ? wordsOf(run) : [])].join("\n").toLowerCase();
  return words.every((word) => text.includes(word));
}
