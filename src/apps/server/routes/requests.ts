import { z } from "zod";
import { REQUEST_KINDS } from "../../../core/runtime/inbox.ts";
import type { Decision } from "../../../index.ts";
import { wordsAround } from "../conversation.ts";
import { requestDetails } from "../request-details.ts";
import { countInbox, decideAs, inboxOf, revokeAs } from "../requests.ts";
import { FLAG, NAME, PAGE, route } from "../route.ts";
import { CALL_OUTCOME, REQUEST } from "./schemas.ts";

/** A decision of any kind. The runtime checks it against the kind of its request. */
export const DECISION = z.strictObject({
  approve: z.boolean().optional(),
  input: z.unknown().optional().describe("With an approval: the arguments to run the call with."),
  always: z.boolean().optional().describe("With an approval of a `grantable` request: also allow later such calls."),
  happened: z.boolean().optional(),
  output: z.unknown().optional(),
  answer: z.unknown().optional(),
  limits: z.record(z.string(), z.union([z.number(), z.string()])).optional(),
  reason: z.string().max(4000).optional(),
  note: z.string().max(4000).optional().describe("For admins to read. No model and no end user gets it."),
  by: z.string().max(200).optional().describe("Ignored if the caller has a userId."),
  roles: z.array(z.string().max(200)).max(100).optional().describe("Ignored unless by is used."),
  revision: z
    .int()
    .optional()
    .describe(
      "The revision of the request that the approver saw, or 0. An approval is refused if the request has been edited since.",
    ),
}) as z.ZodType<Decision>;

const FILTER = z.strictObject({
  search: NAME.optional().describe(
    "Words to search for in the question, the tool, the arguments, the agent, the user or the title.",
  ),
  kind: z.enum(REQUEST_KINDS).optional(),
  agent: NAME.optional(),
  newestFirst: FLAG,
});

export const REQUEST_ROUTES = [
  route({
    at: "GET /v1/requests",
    summary: "List the open requests, the oldest first unless `newestFirst`.",
    query: PAGE.extend(FILTER.shape),
    returns: z.array(REQUEST),
    handle: ({ session, query }) => inboxOf(session, query),
  }),
  route({
    at: "GET /v1/requests/count",
    summary: "Count the open requests that the caller can list.",
    query: FILTER,
    returns: z.object({ count: z.int() }),
    handle: async ({ session, query }) => ({ count: await countInbox(session, query) }),
  }),
  route({
    at: "GET /v1/requests/:id",
    summary: "A request's status, who has decided it, and the outcome of its call.",
    returns: z.looseObject({
      request: REQUEST,
      status: z.enum(["open", "approved", "denied", "answered", "settled", "expired", "closed"]),
      summary: z.string(),
      outcome: CALL_OUTCOME.optional(),
      mayDecide: z.boolean(),
      explanation: z.string().optional().describe("What the model wrote together with the call."),
    }),
    handle: ({ session, id }) => requestDetails(session, id),
  }),
  route({
    at: "GET /v1/requests/:id/conversation",
    summary: "The latest messages of the user and the agent in the thread of an open request.",
    isForStudio: true,
    handle: ({ session, id, request }) => wordsAround(session, id, request.signal),
  }),
  route({
    at: "POST /v1/requests/:id",
    summary: "Decide a request, and continue its run.",
    body: DECISION,
    returns: REQUEST,
    handle: ({ session, id, body }) => decideAs(session, id, body),
  }),
  route({
    at: "DELETE /v1/requests/:id/grant",
    summary: "Revoke the grant that was given on a request.",
    returns: z.object({ revoked: z.boolean() }),
    handle: async ({ session, id }) => ({ revoked: await revokeAs(session, id) }),
  }),
];
