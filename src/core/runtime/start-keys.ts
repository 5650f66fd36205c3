// Finds the run of a message that comes again under the same `key`.

import { StepwellError } from "../../util/errors.ts";
import type { Definition } from "../call/definition.ts";
import type { EventOf, RunHeader } from "../journal/events.ts";
import type { RunSummary } from "../journal/indexes.ts";
import { findRun, readHeader } from "../journal/store.ts";
import type { RuntimeContext } from "./context.ts";
import { inputHashOf, isSameInput } from "./input-hash.ts";

/** A message that may have come before. */
export interface KeyedMessage {
  definition: Definition;
  /** Its input as the caller gave it. */
  given: unknown;
  header: RunHeader;
}

/** The run that a message with this key has started. */
export async function findByKey({ store }: RuntimeContext, message: KeyedMessage): Promise<RunSummary | undefined> {
  const { name, aliases } = message.definition;
  const { key, tenantId = null, userId } = message.header;
  for (const agent of key === undefined ? [] : [name, ...aliases]) {
    const run = (await store.runs({ agent, key, tenantId, userId })).find((run) => run.userId === userId);
    if (!run) continue;
    checkSameInput(await readHeader(store, run.id), message);
    return run;
  }
  return undefined;
}

/** The run that a message with this key has steered. */
export async function findSteered({ store }: RuntimeContext, message: KeyedMessage): Promise<RunSummary | undefined> {
  const { threadId, agent, key, tenantId, userId } = message.header;
  const runId = key === undefined ? undefined : await store.steeredRun(threadId, key);
  const run = runId === undefined ? undefined : await findRun(store, runId);
  if (run?.agent !== agent || run.tenantId !== tenantId || (userId !== undefined && run.userId !== userId))
    return undefined;
  for (const event of await store.read(run.id))
    if (event.type === "steered" && event.key === key) checkSameInput(event, message);
  return run;
}

/** A repeat must not pass for the first message and be dropped. */
function checkSameInput(
  first: EventOf<"run-created" | "steered">,
  { definition, given, header: { key } }: KeyedMessage,
): void {
  // Format version 1 has no hash. It has the input itself, unless a schema or the import of messages may have changed that.
  const isText = typeof given === "string" && typeof first.input === "string" && !definition.input;
  const inputHash =
    first.inputHash ?? (isText || definition.kind === "workflow" ? inputHashOf(first.input) : undefined);
  if (isSameInput({ ...first, inputHash }, given)) return;
  const text = `The key "${key}" has been used with other input. Give each message its own key.`;
  throw new StepwellError("key_conflict", text, { value: key });
}
