// Requests of the kind "client_tool": the results that they take, and the inbox without them.

import { toJson } from "../../util/json.ts";
import type { Request } from "../journal/events.ts";
import type { RequestQuery, Store } from "../journal/store.ts";
import { isUrl } from "../model/messages.ts";
import { toCallResult } from "../thread/results.ts";

/** The most that a client's result may take as JSON, in bytes. */
const MAX_BYTES = 256 * 1024;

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

/** A page of the open requests that wait for a person. */
export async function requestsForPeople(store: Store, query: RequestQuery & { limit: number }): Promise<Request[]> {
  const found: Request[] = [];
  for (let { after } = query; ; ) {
    const page = await store.requests({ ...query, after, open: true });
    found.push(...page.filter(({ kind }) => kind !== "client_tool"));
    if (page.length < query.limit || found.length >= query.limit) return found.slice(0, query.limit);
    after = page.at(-1)?.id;
  }
}
