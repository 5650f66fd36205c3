import { z } from "zod";
import type { Entry, Memory } from "../../../features/memory/index.ts";
import { StepwellError } from "../../../util/errors.ts";
import { isApprover, mayApprove, maySee } from "../access.ts";
import { notFound } from "../errors.ts";
import { FLAG, NAME, PAGE, route } from "../route.ts";
import type { Session } from "../session.ts";

const OWNER = { userId: NAME.optional() };

function memoryOf({ service }: Session): Memory {
  if (service.parts.memory) return service.parts.memory;
  throw new StepwellError("memory_missing", "This server has no memory. Give it one, as in createServer({ memory }).");
}

/** An entry of the caller's own or, for an admin, anyone's. With `isReview`, an approver gets anyone's rule that waits. */
async function entryOf(session: Session, named: string | undefined, id: string, isReview = false): Promise<Entry> {
  const { caller } = session;
  const isReviewer = isReview && isApprover(caller);
  const userId = (isReviewer ? named : session.userOf(named)) ?? caller.userId;
  if (userId === undefined) throw new StepwellError("invalid_query", "Give the userId of the entry's owner.");
  const [entry] = await memoryOf(session).list({ tenantId: session.tenantId ?? null, userId, id });
  if (entry && (entry.pending || maySee(caller, entry))) return entry;
  throw notFound("entry", id);
}

export const MEMORY_ROUTES = [
  route({
    at: "GET /v1/memory",
    summary: "List what is remembered, the newest first. An approver may list every user's rules that are `pending`.",
    query: PAGE.extend({
      ...OWNER,
      kind: z.enum(["semantic", "episodic", "procedural"]).optional(),
      pending: FLAG,
      words: NAME.optional().describe("Only entries that contain all of these words."),
      search: NAME.optional().describe(
        "For one user, returns one page of what an agent would recall. Otherwise works like `words`.",
      ),
    }),
    async handle({ session, query: { userId: named, words, search, ...query } }) {
      const [memory, { tenantId, caller }] = [memoryOf(session), session];
      const userId = query.pending && isApprover(caller) ? named : session.userOf(named);
      const browse = (changes: object) =>
        memory.browse({ ...query, tenantId, allTenants: true, userId, search: words ?? search, ...changes });
      if (search === undefined || userId === undefined || query.pending) return browse({});
      const { kind, limit } = query;
      const tenants =
        tenantId === undefined ? (await memory.owners()).filter((owner) => owner.userId === userId) : [{ tenantId }];
      const recalled = await Promise.all(
        tenants.map(({ tenantId = null }) => memory.recall({ tenantId, userId, query: search, kind, limit })),
      );
      // No agent recalls a rule that waits for review.
      return [...(await browse({ pending: true })), ...recalled.flat().sort((a, b) => b.score - a.score)].slice(
        0,
        limit,
      );
    },
  }),
  route({
    at: "DELETE /v1/memory/:id",
    summary: "Forget an entry. Only an admin may remove an approved rule.",
    query: z.strictObject(OWNER),
    async handle({ session, id, query }) {
      const { tenantId = null, userId, kind, pending } = await entryOf(session, query.userId, id);
      if (kind === "procedural" && !pending && !session.caller.admin)
        throw new StepwellError("not_allowed", "Only an admin may remove an approved rule.");
      return { deleted: (await memoryOf(session).forget({ tenantId, userId, id })) > 0 };
    },
  }),
  route({
    at: "POST /v1/memory/:id",
    summary: "Review a rule or an example, in the version that was read. Requires the right to approve.",
    query: z.strictObject(OWNER),
    body: z.strictObject({ approve: z.boolean(), version: z.int() }),
    async handle({ session, id, query, body }) {
      const { tenantId, userId } = await entryOf(session, query.userId, id, true);
      if (!mayApprove(session.caller, { tenantId, userId }))
        throw new StepwellError("not_allowed", "You need the right to approve to review an entry.");
      await memoryOf(session).review({ tenantId: tenantId ?? null, userId, id, ...body });
      return { approved: body.approve };
    },
  }),
];
