// A schedule spends money with nobody there, and its id is shared by all of a tenant's users, so schedules are for admins.
// Other callers list and remove the reminders of their own conversations.

import { z } from "zod";
import type { ScheduleQuery } from "../../../core/journal/schedules.ts";
import { type Schedule, schedulePage } from "../../../core/runtime/schedules/schedule.ts";
import { filteredPage } from "../../../util/pages.ts";
import { safeFailure } from "../../../util/safe-error.ts";
import { hasWords } from "../../../util/search/fold.ts";
import { notFound } from "../errors.ts";
import { acceptInput } from "../input.ts";
import { NAME, PAGE, route } from "../route.ts";
import type { Session } from "../session.ts";

const [text, number] = [z.string(), z.number()];

const SCHEDULE = z.looseObject({
  id: text,
  agent: text,
  input: z.unknown().optional(),
  cron: text.optional(),
  timeZone: text.optional(),
  at: number.optional(),
  nextAt: number.optional(),
  threadId: text.optional(),
  tenantId: text.optional(),
  userId: text.optional(),
  lastRunId: text.optional(),
  setBy: text.optional().describe("For a reminder: the run that set it."),
  error: z.looseObject({ code: text, message: text }).optional(),
  createdAt: number,
});

/** The schedules that meet a query and that the caller may see. */
async function visible(session: Session, query: ScheduleQuery): Promise<Schedule[]> {
  const { admin } = session.caller;
  const allowed = { ...query, userId: session.userOf(query.userId), setBy: admin ? undefined : (true as const) };
  const found = await schedulePage(session.store, allowed);
  return admin
    ? found
    : found.map((each) => ({ ...each, data: undefined, error: each.error && safeFailure(each.error) }));
}

export const SCHEDULE_ROUTES = [
  route({
    at: "POST /v1/schedules",
    summary: "Add a schedule with a `cron` or an `at`, or replace the one that has its id.",
    isForAdmins: true,
    body: z.strictObject({
      id: NAME.optional(),
      agent: NAME.optional(),
      input: z.unknown().optional(),
      cron: text.optional(),
      timeZone: NAME.optional().describe("The time zone of the cron expression. Default UTC."),
      at: z.union([text, number]).optional().describe("ISO 8601 with an offset, or milliseconds since 1970."),
      threadId: NAME.optional(),
      userId: NAME.optional(),
      ifBusy: z.enum(["queue", "background", "supersede", "reject"]).optional(),
      untrusted: z.boolean().optional(),
      data: z.unknown().optional(),
    }),
    returns: SCHEDULE,
    async handle({ session, body: { agent: name, input, ...options } }) {
      const { runtime, launch } = session.service.parts;
      const agent = session.agent(name);
      const owner = await session.ownerFor(options);
      return runtime.schedule(agent, acceptInput(agent, input), { ...options, ...owner, launch });
    },
  }),
  route({
    at: "GET /v1/schedules",
    summary: "List schedules and reminders, by id. A caller who is not an admin gets their own reminders.",
    query: PAGE.extend({
      agent: NAME.optional(),
      threadId: NAME.optional(),
      userId: NAME.optional(),
      search: NAME.optional(),
    }),
    returns: z.array(SCHEDULE),
    handle({ session, query: { agent, search, ...query } }) {
      const load = (page: Pick<ScheduleQuery, "after" | "limit">) =>
        visible(session, { ...query, ...page, agents: agent === undefined ? undefined : [agent] });
      const matches = ({ id, agent, userId, input }: Schedule) => hasWords([id, agent, userId, input], search ?? "");
      return search === undefined ? load(query) : filteredPage(load, matches, query);
    },
  }),
  route({
    at: "DELETE /v1/schedules/:id",
    summary: "Remove a schedule, or one of the caller's reminders. A run that it has already started continues.",
    async handle({ session, id }) {
      const tenantId = session.tenantId ?? undefined;
      if ((await visible(session, { id, tenantId: tenantId ?? null, withFinished: true })).length === 0)
        throw notFound("schedule", id);
      return { deleted: await session.service.parts.runtime.unschedule(id, { tenantId }) };
    },
  }),
];
