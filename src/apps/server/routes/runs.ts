import { z } from "zod";
import { isOver } from "../../../core/journal/events.ts";
import { indexedAs } from "../../../core/journal/indexes.ts";
import { Position } from "../../../core/runtime/watch/position.ts";
import { statusesShownAs } from "../../../core/thread/status.ts";
import type { Run } from "../../../index.ts";
import { eventsOf } from "../events.ts";
import { type Call, FLAG, NAME, PAGE, route } from "../route.ts";
import { frame } from "../sse.ts";
import { RUN, STATUS, SUMMARY } from "./schemas.ts";

const WAIT = z.strictObject({ wait: FLAG.describe("Answer only once the run has paused or ended.") });

/** Responds with the run's current state or, if the client asked to wait, its state once it has paused or ended. */
async function answer(
  { session, query, request }: Call<unknown, { wait?: boolean }>,
  runId: string,
): Promise<Run | Response> {
  return query.wait
    ? session.waitForRun(runId, request.signal)
    : Response.json(await session.run(runId), { status: 202 });
}

export const RUN_ROUTES = [
  route({
    at: "POST /v1/runs",
    summary: "Start a run. It continues even if the client disconnects.",
    query: WAIT,
    body: z.strictObject({
      agent: NAME.optional(),
      input: z.unknown().optional(),
      threadId: NAME.optional(),
      key: NAME.optional().describe(
        "An idempotency key: the same key returns the same run. The Idempotency-Key header works too.",
      ),
      ifBusy: z.enum(["queue", "background", "steer", "supersede", "reject"]).optional(),
      untrusted: z.boolean().optional(),
      userId: NAME.optional().describe("For admins."),
      data: z.unknown().optional().describe("For admins."),
    }),
    returns: RUN,
    handle: async (call) =>
      answer(
        call,
        await call.session.start({ key: call.request.headers.get("idempotency-key") ?? undefined, ...call.body }),
      ),
  }),
  route({
    at: "GET /v1/runs",
    summary: "List runs, the newest first.",
    query: PAGE.extend({
      agent: NAME.optional(),
      threadId: NAME.optional(),
      userId: NAME.optional(),
      status: STATUS.optional(),
      displayStatus: z
        .enum([...STATUS.options, "incomplete", "interrupted"])
        .optional()
        .describe(
          "The status as `stepwell runs` shows it: an incomplete run does not count as done, nor an interrupted run as running.",
        ),
      origin: z.enum(["live", "fork", "eval"]).optional().describe("Live use, forks, or the trials of evals."),
      search: NAME.optional(),
    }),
    returns: z.array(SUMMARY),
    async handle({ session, query: { status, ...query } }) {
      const statuses = status ? [status] : query.displayStatus && statusesShownAs(query.displayStatus);
      const runs = await session.runs({ ...query, status: statuses && indexedAs(statuses), newestFirst: true });
      return query.threadId === undefined ? runs : session.markDropped(runs);
    },
  }),
  route({
    at: "GET /v1/runs/:id",
    summary: "The current state of a run.",
    returns: RUN,
    handle: ({ session, id }) => session.run(id),
  }),
  route({
    at: "GET /v1/runs/:id/events",
    summary: "A run's events, from its start or from Last-Event-ID, until it pauses or ends.",
    query: z.strictObject({
      after: z.string().max(10_000).optional().describe("An alternative to the Last-Event-ID header."),
      throughPauses: FLAG,
    }),
    returns: "events",
    async handle({ session, id, query, request, sse }) {
      const { service } = session;
      const { status } = await session.summary(id);
      const after = request.headers.get("last-event-id") || query.after;
      const position = new Position(id, after);
      // A 204 stops a browser's EventSource from reconnecting for ever.
      const count =
        after && isOver(status) && (await session.store.read(id)).flatMap((stored) => eventsOf(stored, id)).length;
      if (count && Number.parseInt(String(after), 10) >= count) return new Response(null, { status: 204 });
      return sse(async function* (signal) {
        for await (const batch of session.events(id, { position, signal, throughPauses: query.throughPauses }))
          yield batch.map((each) => frame(each.event, each.id));
        // This comment lets the client tell a finished stream from a broken connection.
        if (!service.isClosed) yield { comment: "end" };
      });
    },
  }),
  route({
    at: "POST /v1/runs/:id/cancel",
    summary: "End a run.",
    returns: RUN,
    handle: ({ session, id }) => session.cancel(id),
  }),
  route({
    at: "POST /v1/runs/:id/resume",
    summary: "Try a failed or blocked run again from its last step.",
    query: WAIT,
    returns: RUN,
    handle: async (call) => answer(call, await call.session.resume(call.id)),
  }),
  route({
    at: "POST /v1/runs/:id/fork",
    summary: "Fork a run from one of its turns into a new thread. Only an admin may change more than the input.",
    query: WAIT,
    body: z.strictObject({
      turn: z.union([z.int().min(1), z.string().max(5000)]).optional(),
      input: z.unknown().optional(),
      instructions: z.string().optional(),
      model: NAME.optional(),
      results: z.record(z.string(), z.unknown()).optional(),
      liveWrites: z.boolean().optional(),
    }),
    returns: RUN,
    handle: async (call) => answer(call, await call.session.fork(call.id, call.body)),
  }),
];
