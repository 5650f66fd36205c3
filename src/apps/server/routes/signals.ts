import { z } from "zod";
import { NAME, route } from "../route.ts";

export const SIGNAL_ROUTES = [
  route({
    at: "POST /v1/signals",
    summary: "Send a signal, and continue the run that waits for it. Requires the right to send signals.",
    isForSenders: true,
    body: z.strictObject({
      name: NAME,
      payload: z.unknown().optional(),
      key: NAME.optional().describe("A second signal with the same name and key is a repeat, and is dropped."),
      keepFor: z
        .union([z.number(), z.string()])
        .optional()
        .describe(
          'How long the signal is kept if no run waits for it: milliseconds, or text such as "7d", the default.',
        ),
      userId: NAME.optional().describe("Deleting this user also deletes the signal, if it is still buffered."),
      threadId: NAME.optional().describe("Deleting this thread also deletes the signal, if it is still buffered."),
    }),
    returns: z.looseObject({ status: z.enum(["delivered", "kept", "repeat"]), runId: z.string().optional() }),
    handle: ({ session, body: { name, payload, ...options } }) => session.signal(name, payload, options),
  }),
];
