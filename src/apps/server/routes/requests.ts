import { z } from "zod";
import type { Decision } from "../../../index.ts";
import { decideAs, inboxOf } from "../requests.ts";
import { PAGE, route } from "../route.ts";
import { REQUEST } from "./schemas.ts";

/** A decision of any kind. The runtime checks it against the kind of its request. */
export const DECISION = z.strictObject({
  approve: z.boolean().optional(),
  input: z.unknown().optional().describe("With an approval: the arguments to run the call with."),
  happened: z.boolean().optional(),
  output: z.unknown().optional(),
  answer: z.unknown().optional(),
  limits: z.record(z.string(), z.union([z.number(), z.string()])).optional(),
  reason: z.string().max(4000).optional(),
  note: z.string().max(4000).optional().describe("For admins to read. No model and no end user gets it."),
  by: z.string().max(200).optional().describe("Heeded only from a caller who has no userId."),
  roles: z.array(z.string().max(200)).max(100).optional().describe("Heeded only together with by."),
  revision: z.int().optional().describe("The request's, or 0. An approval is refused if it has been edited since."),
}) as z.ZodType<Decision>;

export const REQUEST_ROUTES = [
  route({
    at: "GET /v1/requests",
    summary: "List the open requests, the oldest first.",
    query: PAGE,
    returns: z.array(REQUEST),
    handle: ({ session, query }) => inboxOf(session, query),
  }),
  route({
    at: "POST /v1/requests/:id",
    summary: "Decide a request, and continue its run.",
    body: DECISION,
    returns: REQUEST,
    handle: ({ session, id, body }) => decideAs(session, id, body),
  }),
];
