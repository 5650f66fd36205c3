// Lists and searches the open requests.

import { textsIn } from "../../util/json.ts";
import { foldText } from "../../util/search/fold.ts";
import type { Request } from "../journal/events.ts";
import type { RunSummary } from "../journal/indexes.ts";
import type { RequestQuery, Store } from "../journal/store.ts";

/** Which open requests to list. Every given condition must hold. */
export interface InboxFilter {
  tenantId?: string;
  /**
   * Words, in any order and any case. Each must be in the request's question, tool or arguments, in its run's agent, user
   * or title, or begin the id of the request, its run or its thread.
   */
  search?: string;
  kind?: Request["kind"];
  /** The agent or workflow of the run. */
  agent?: string;
  newestFirst?: boolean;
  /** The id of the last one of the page before. */
  after?: string;
  /** Default 100. */
  limit?: number;
}

/** The kinds of request. */
export const REQUEST_KINDS = [
  "approval",
  "in_doubt",
  "question",
  "limit",
  "blocked",
  "client_tool",
  "escalation",
] as const satisfies Request["kind"][];

type Query = Omit<InboxFilter, "tenantId"> & Pick<RequestQuery, "tenantId" | "userId">;

/** How many requests are read at a time. */
const PAGE = 200;
/** A shorter word, such as an amount, would begin some random id by chance. */
const MIN_ID_PREFIX = 6;

/** Every open request that meets a query, with its run. `limit` is how many the caller expects to take. */
export async function* openRequests(
  store: Store,
  { search = "", kind, agent, ...query }: Query,
): AsyncGenerator<{ request: Request; run: RunSummary }> {
  const words = foldText(search).split(/\s+/).filter(Boolean);
  for (let { after, limit = PAGE } = query; ; limit = PAGE) {
    const page = await store.requests({ ...query, open: true, after, limit });
    const ofKind = page.filter((request) => kind === undefined || request.kind === kind);
    const found = ofKind.length > 0 ? await store.runs({ ids: ofKind.map(({ runId }) => runId), agent }) : [];
    const runs = new Map(found.map((run) => [run.id, run]));
    for (const request of ofKind) {
      const run = runs.get(request.runId);
      if (run && matches(request, run, words)) yield { request, run };
    }
    if (page.length < limit) return;
    after = page.at(-1)?.id;
  }
}

/** A page of the open requests that wait for a person. */
export async function requestsForPeople(store: Store, query: Query & { limit: number }): Promise<Request[]> {
  const found: Request[] = [];
  for await (const { request } of openRequests(store, query))
    if (request.kind !== "client_tool" && found.push(request) >= query.limit) break;
  return found;
}

/** It reads only what everyone who sees the request is shown, and so not who has approved. */
function matches({ id, question, description, tool, input }: Request, run: RunSummary, words: string[]): boolean {
  if (words.length === 0) return true;
  const text = foldText(textsIn([question, description, tool, input, run.agent, run.userId, run.title]).join("\n"));
  const ids = [id, run.id, run.threadId].map(foldText);
  const isId = (word: string) =>
    ids.some((each) => (word.length < MIN_ID_PREFIX ? each === word : each.startsWith(word)));
  return words.every((word) => text.includes(word) || isId(word));
}
