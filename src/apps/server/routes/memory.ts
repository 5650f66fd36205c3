import { z } from "zod";
import type { Entry, Memory } from "../../../features/memory/index.ts";
import { StepwellError } from "../../../util/errors.ts";
import { mayApprove } from "../access.ts";
import { notFound } from "../errors.ts";
import { NAME, PAGE, route } from "../route.ts";
import type { Session } from "../session.ts";

/** An admin who names no user is shown this many users' entries. */
const MAX_USERS = 200;
const OWNER = { userId: NAME.optional() };

function memoryOf({ service }: Session): Memory {
  if (service.parts.memory) return service.parts.memory;
  throw new StepwellError("memory_missing", "This server has no memory. Give it one, as in createServer({ memory }).");
}

async function entryOf(session: Session, named: string | undefined, id: string): Promise<Entry> {
  const userId = session.userOf(named) ?? session.caller.userId;
  if (userId === undefined) throw new StepwellError("invalid_query", "Name whose entry it is, with userId.");
  const [entry] = await memoryOf(session).list({ tenantId: session.tenantId ?? null, userId, id });
  if (entry) return entry;
  throw notFound("entry", id);
}

/** Those with one user id, or all, of whom the caller may read. */
async function ownersFor(
  session: Session,
  userId: string | undefined,
): Promise<{ tenantId: string | null; userId: string }[]> {
  const [{ tenantId }, memory] = [session, memoryOf(session)];
  if (tenantId !== undefined)
    return (userId === undefined ? await memory.users({ tenantId }) : [userId]).map((userId) => ({ tenantId, userId }));
  return (await memory.owners()).flatMap((owner) =>
    (userId ?? owner.userId) === owner.userId ? { tenantId: null, ...owner } : [],
  );
}

export const MEMORY_ROUTES = [
  route({
    at: "GET /v1/memory",
    summary: "List what is remembered, the newest first, or search it. Paging takes a userId.",
    query: PAGE.extend({ ...OWNER, search: NAME.optional() }),
    async handle({ session, query: { userId: named, search, limit, after } }) {
      const memory = memoryOf(session);
      const found = (await ownersFor(session, session.userOf(named)))
        .slice(0, MAX_USERS)
        .map(
          (owner): Promise<(Entry & { score?: number })[]> =>
            search ? memory.recall({ ...owner, query: search, limit }) : memory.list({ ...owner, limit, after }),
        );
      return (await Promise.all(found))
        .flat()
        .sort((a, b) => (b.score ?? b.savedAt) - (a.score ?? a.savedAt))
        .slice(0, limit);
    },
  }),
  route({
    at: "DELETE /v1/memory/:id",
    summary: "Forget an entry. Removing a rule that is in force takes an admin.",
    query: z.strictObject(OWNER),
    async handle({ session, id, query }) {
      const { tenantId = null, userId, kind, pending } = await entryOf(session, query.userId, id);
      if (kind === "procedural" && !pending && !session.caller.admin)
        throw new StepwellError("not_allowed", "Only an admin may remove a rule that is in force.");
      return { deleted: (await memoryOf(session).forget({ tenantId, userId, id })) > 0 };
    },
  }),
  route({
    at: "POST /v1/memory/:id",
    summary: "Review a rule or an example, in the version that was read. It takes the right to approve.",
    query: z.strictObject(OWNER),
    body: z.strictObject({ approve: z.boolean(), version: z.int() }),
    async handle({ session, id, query, body }) {
      const { tenantId, userId } = await entryOf(session, query.userId, id);
      if (!mayApprove(session.caller, { tenantId, userId }))
        throw new StepwellError("not_allowed", "Reviewing takes the right to approve.");
      await memoryOf(session).review({ tenantId: tenantId ?? null, userId, id, ...body });
      return { approved: body.approve };
    },
  }),
];
