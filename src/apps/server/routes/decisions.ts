import { z } from "zod";
import { listDecisions } from "../../../core/runtime/audit.ts";
import { FLAG, NAME, PAGE, route } from "../route.ts";
import { CALL_OUTCOME } from "./schemas.ts";

const text = z.string();

const DECISION_RECORD = z.looseObject({
  id: text,
  requestId: text,
  runId: text,
  kind: text,
  tool: text.optional(),
  input: z.unknown().optional().describe("The arguments before any edit."),
  by: text.optional(),
  at: z.number(),
  decision: z.looseObject({ approve: z.boolean().optional(), input: z.unknown().optional() }),
  outcome: CALL_OUTCOME.optional(),
  isErased: z.literal(true).optional(),
});

export const DECISION_ROUTES = [
  route({
    at: "GET /v1/decisions",
    summary:
      "The audit trail, the oldest first unless `newestFirst`: who has decided what, and what became of the call.",
    isForAdmins: true,
    query: PAGE.extend({
      search: NAME.optional(),
      newestFirst: FLAG,
      since: z
        .union(
          [
            z.iso.datetime({ offset: true }),
            z.iso.date(),
            z
              .string()
              .regex(/^\d{10,15}$/)
              .transform(Number),
          ],
          {
            error: "Give an ISO date, an ISO time with an offset, or milliseconds since 1970",
          },
        )
        .optional(),
    }),
    returns: z.array(DECISION_RECORD),
    handle: ({ session, query }) => listDecisions(session.store, query),
  }),
];
