// `ctx.reminders`: schedules of a single time, which a tool sets on its own thread.

import { toMillis } from "../../../util/duration.ts";
import { codeOf, messageOf, ToolError } from "../../../util/errors.ts";
import { hash } from "../../../util/hash.ts";
import { checkOptions } from "../../../util/options.ts";
import type { Definition, ReminderSetter } from "../../call/definition.ts";
import type { RunHeader } from "../../journal/events.ts";
import type { ScheduledMessage, StoredSchedule } from "../../journal/schedules.ts";
import type { RunState } from "../../journal/state.ts";
import { readHeader, type Store } from "../../journal/store.ts";
import type { Reminder, Reminders } from "../../tool/reminders.ts";
import type { RuntimeContext } from "../context.ts";
import type { IfBusy } from "../start-options.ts";
import { screened } from "./message.ts";
import { reminderHeading } from "./prompts.ts";
import { findSchedule, removeSchedules, saveSchedule } from "./rows.ts";
import { REMINDER_PREFIX } from "./schedule.ts";
import { readTime } from "./timing.ts";

/** What a reminder does if its thread has a run that is not over. */
const IF_BUSY: IfBusy = "background";

const MAX_TEXT = 4000;
const MAX_DELAY = 3660 * 86_400_000;
/** A reminder's run may set another. Without an end to that, an agent could spend for ever with nobody asking. */
const MAX_IN_A_ROW = 100;

/** The reminders of a run's thread, for one attempt at a call. */
export function remindersFor(
  context: RuntimeContext,
  definition: Definition,
  run: RunState,
  { attempt, isTainted, deps }: ReminderSetter,
): Reminders {
  const { store, host } = context;
  const { threadId, tenantId, userId, data, launch, hasDeps, needs, requestedBy } = run.header;
  const own = { threadId, tenantId: tenantId ?? null, setBy: true } as const;
  let count = 0;

  async function refuseUnlessLive(): Promise<void> {
    if (context.mode === "transient")
      throw new Error("This run is kept nowhere, so it has no reminders. Use createRuntime().");
    // A replay, a dry run and an eval have a store of their own, which nobody sweeps.
    if (!context.interceptor && (await store.thread(threadId))?.origin !== "live")
      throw new Error("This thread is a copy of another, so it has no reminders.");
  }

  async function set(request: Parameters<Reminders["set"]>[0]): Promise<Reminder> {
    const id = REMINDER_PREFIX + hash(`${run.id} ${attempt.idempotencyKey} ${count++}`, 16);
    await refuseUnlessLive();
    const earlier = await findSchedule(store, { id, tenantId });
    if (earlier) return { ...toReminder(earlier), text: String(earlier.message.input ?? request.text) };
    const { text, at } = readRequest(request, host.now());
    const depth = (await depthOf(store, run.header)) + 1;
    if (depth > MAX_IN_A_ROW) throw new Error(`At most ${MAX_IN_A_ROW} reminders may each be set by the one before.`);
    // An agent reads any text. A workflow may have a schema that takes none.
    if (definition.kind === "workflow") await definition.accept(text, host.id);
    const addressee = { agent: definition.name, threadId, tenantId, userId };
    const given = { input: text, data, launch, hasDeps, needs, requestedBy, untrusted: isTainted() || undefined };
    const message = await screened(context, definition, addressee, given, { deps, signal: attempt.signal });
    attempt.signal.throwIfAborted();
    const fields = { id, generation: "0", ...addressee, timing: { at }, message, nextAt: at, dueAt: at };
    const created = { ...fields, setBy: run.id, depth, createdAt: host.now() };
    return toReminder(await saveSchedule(context, { id, tenantId }, (old) => old ?? created));
  }

  return {
    set: (request) => set(request).catch(toToolError),
    list: async () => (await store.schedules(own)).map(toReminder).sort((a, b) => a.at - b.at),
    async cancel(id) {
      const isPending = typeof id === "string" && (await store.schedules({ ...own, id })).length > 0;
      return isPending && removeSchedules(store, { ...own, id });
    },
  };
}

/** How many reminders in a row have led to a run. A run that reports continues the count of the run that made the call. */
const depthOf = async (store: Store, { schedule, reportFor }: RunHeader): Promise<number> =>
  reportFor === undefined ? (schedule?.depth ?? 0) : depthOf(store, await readHeader(store, reportFor));

function readRequest(request: Parameters<Reminders["set"]>[0], now: number): { text: string; at: number } {
  checkOptions(request, ["text", "at", "in"], "a reminder");
  const { text, in: delay } = request;
  if (typeof text !== "string" || !text.trim() || text.length > MAX_TEXT)
    throw new Error(`A reminder's text has 1 to ${MAX_TEXT} characters.`);
  if ((delay === undefined) === (request.at === undefined)) throw new Error('Give a reminder either "in" or "at".');
  const at = delay === undefined ? readTime(request.at) : Math.ceil(now + toMillis(delay, 'A reminder\'s "in"'));
  if (at >= now && at <= now + MAX_DELAY) return { text: text.toWellFormed(), at };
  throw new Error(`A reminder's time is within the next ten years. It is now ${new Date(now).toISOString()}.`);
}

/** Only a store's error leaves open whether the reminder was set. */
function toToolError(error: unknown): never {
  const code = codeOf(error);
  throw code?.startsWith("store_") ? error : new ToolError(messageOf(error), { code, cause: error });
}

const toReminder = ({ id, timing, message }: StoredSchedule): Reminder => ({
  id,
  text: String(message.input),
  at: Number(timing.at),
  untrusted: message.untrusted === true,
});

/** The message that starts a reminder's run. Its heading is added only now, so that no guard can have changed it. */
export function reminderMessage(message: ScheduledMessage, setAt: number): ScheduledMessage {
  const heading = reminderHeading(setAt);
  const secrets = message.secrets?.map((mark) =>
    mark.keys[0] === "input" ? { ...mark, start: mark.start + heading.length } : mark,
  );
  return { ...message, input: heading + String(message.input), secrets, ifBusy: IF_BUSY };
}
