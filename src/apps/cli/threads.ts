// What an operator does to a thread.

import { readHeader, type Store } from "../../core/journal/store.ts";
import { createRuntime, type Runtime } from "../../index.ts";
import { currentUser } from "./decisions.ts";
import { EXIT, type Flags, nextCommand, quote } from "./flags.ts";
import { resolveId, withExistingStore } from "./launch.ts";
import { oneLine, say } from "./terminal.ts";

/** `stepwell takeover`. */
export function takeOver([thread = ""]: string[], flags: Flags): Promise<number> {
  return act(flags, async (runtime, by) => {
    await runtime.takeOver(thread, { by });
    say("You have taken over the thread. Its messages are stored, and no model answers them.");
    for (const line of operatorCommands(thread, flags)) say(line);
  });
}

/** `stepwell post`. */
export function post([thread = "", ...words]: string[], flags: Flags): Promise<number> {
  return act(flags, async (runtime, by) => {
    await runtime.post(thread, words.join(" "), { by });
    say("The message was added to the thread.");
  });
}

/** `stepwell handback`. */
export function handBack([thread = ""]: string[], flags: Flags): Promise<number> {
  return act(flags, async (runtime, by) => {
    await runtime.handBack(thread, { by });
    say("The agent answers the next message.");
  });
}

/** The commands for an operator who has a thread. */
export function operatorCommands(threadId: string, flags: Flags): string[] {
  const thread = oneLine(quote(threadId), 2100);
  return [`runs --thread ${thread}`, `post ${thread} <message>`, `handback ${thread}`].map(
    (words) => `  ${nextCommand(words, flags)}`,
  );
}

function act(flags: Flags, work: (runtime: Runtime, by: string | undefined) => Promise<void>): Promise<number> {
  return withRuntime(flags, (runtime) => work(runtime, flags.by ?? currentUser()));
}

function withRuntime(flags: Flags, work: (runtime: Runtime, store: Store) => Promise<void>): Promise<number> {
  return withExistingStore(flags, async (store) => {
    const runtime = await createRuntime({ store });
    await work(runtime, store).finally(() => runtime.close());
    return EXIT.done;
  });
}

/** `stepwell rewind`. */
export function rewind([prefix = ""]: string[], flags: Flags): Promise<number> {
  return withRuntime(flags, async (runtime, store) => {
    const before = await resolveId(store, "run", prefix);
    const { threadId } = await readHeader(store, before);
    await runtime.rewind(threadId, { before });
    say(
      `Run ${before} and all later runs were removed from the thread ${oneLine(threadId, 100)}. No write was undone.`,
    );
  });
}
