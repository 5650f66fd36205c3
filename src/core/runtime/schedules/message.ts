// What a schedule stores of its input. Like any message, it passes the agent's `onInput` hooks first.

import { StepwellError, toError } from "../../../util/errors.ts";
import type { Definition } from "../../call/definition.ts";
import { subjectsOf } from "../../journal/indexes.ts";
import type { ScheduledMessage, StoredSchedule } from "../../journal/schedules.ts";
import type { CallOptions, RuntimeContext } from "../context.ts";
import { screen } from "../screen.ts";

/** Whose message it is. */
export type Addressee = Pick<StoredSchedule, "agent" | "threadId" | "tenantId" | "userId">;

/** A message as it may be stored. Throws if a hook blocks it or fails. One that has been screened stays as it is. */
export async function screened(
  context: RuntimeContext,
  definition: Definition,
  { agent, threadId, tenantId, userId }: Addressee,
  message: ScheduledMessage,
  caller: Pick<CallOptions, "deps" | "signal"> = {},
): Promise<ScheduledMessage> {
  const { host } = context;
  const { input, data } = message;
  if (!definition.screen || input === undefined || message.screened) return message;
  // No run exists yet, so the hooks are told ids that none will have.
  const recipient = {
    agent,
    threadId: threadId ?? host.id(),
    tenantId,
    userId,
    data,
    runId: host.id(),
    createdAt: host.now(),
  };
  const { fields, error } = await screen(context, definition.screen, input, recipient, {
    ...caller,
    notifications: [],
  });
  if (error) throw toError(error);
  // A hook can take long, and a schedule must not bring back a thread or a user that was deleted meanwhile.
  const subjects = subjectsOf({ threadId, tenantId, userId });
  if (host.now() > recipient.createdAt && (await context.store.wasErased(subjects, recipient.createdAt)))
    throw new StepwellError(
      "thread_not_found",
      "Its thread or its user was deleted while the input was being checked.",
    );
  const block = fields.screened.find(({ block }) => block !== undefined)?.block;
  if (block !== undefined) throw new StepwellError("blocked", `The input is not allowed. ${block}`);
  return { ...message, input: fields.input, screened: fields.screened, secrets: fields.secrets };
}
