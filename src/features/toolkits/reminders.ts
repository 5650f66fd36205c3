import { type Reminder, type Tool, ToolError, tool } from "../../index.ts";

const shown = ({ id, text, at }: Reminder) => ({ id, at: new Date(at).toISOString(), text });

/** Their results repeat the model's own words, which must not ground an argument. */
const SHARED = { computed: true, lock: "reminders" } as const;

/** Tools with which an agent sets, lists and cancels reminders on its own thread. Spread them into its `tools`. */
export const reminders: Record<"set_reminder" | "list_reminders" | "cancel_reminder", Tool> = {
  set_reminder: tool({
    description:
      'Set a reminder for yourself. When it is due, you get its text in this conversation and can act or write to the user. Give either "in" or "at".',
    inputSchema: {
      type: "object",
      properties: {
        text: { type: "string", minLength: 1, maxLength: 4000, description: "What you are to do then." },
        in: { type: "string", description: 'A delay, such as "20m", "3h" or "2d".' },
        at: { type: "string", description: 'A time with its offset, such as "2030-01-31T08:00:00+01:00".' },
      },
      required: ["text"],
    },
    effect: "idempotent",
    undoneByRewind: true,
    ...SHARED,
    async execute({ text, in: delay, at }, { reminders }) {
      // A model may fill in the field that it does not use with nothing.
      return shown(await reminders.set({ text, in: delay || undefined, at: at || undefined }));
    },
  }),
  list_reminders: tool({
    description: "List the reminders of this conversation that are still to come.",
    effect: "read",
    ...SHARED,
    // A sealed sub-agent may have set one, after reading what the rest of the thread has not.
    untrusted: (listed: { untrusted?: true }[]) => listed.some(({ untrusted }) => untrusted),
    execute: async (_input, { reminders }) =>
      (await reminders.list()).map((each) => ({ ...shown(each), untrusted: each.untrusted || undefined })),
  }),
  cancel_reminder: tool({
    description: "Cancel a reminder by its id.",
    inputSchema: { type: "object", properties: { id: { type: "string" } }, required: ["id"] },
    effect: "idempotent",
    ...SHARED,
    async execute({ id }, { reminders }) {
      if (await reminders.cancel(id)) return "Cancelled.";
      throw new ToolError("No reminder with that id is still to come. list_reminders has the ids.");
    },
  }),
};
