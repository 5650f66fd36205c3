// Webhooks through the Chat SDK, which verifies, parses and routes them.

import { AsyncLocalStorage } from "node:async_hooks";
import type * as Sdk from "chat";
import { importPeer } from "../../util/files/package.ts";
import type { Inbound } from "./inbound.ts";
import { BUTTONS, type Platform, type PlatformHost } from "./platform.ts";

/** The SDK's errors reach `onError` through the webhook that caused them. */
export const SILENT: Sdk.Logger = { child: () => SILENT, debug() {}, info() {}, warn() {}, error() {} };

const nothing = async () => {};

/**
 * The SDK's state, which keeps nothing. The SDK marks an event as seen before its handler runs, so with a state it would drop
 * the retry of a message that a crash had lost. Start keys and leases in the store do the work of its marks and locks.
 */
const NO_STATE: Sdk.StateAdapter = {
  ...{ connect: nothing, disconnect: nothing, set: nothing, delete: nothing, appendToList: nothing },
  ...{ subscribe: nothing, unsubscribe: nothing, releaseLock: nothing, forceReleaseLock: nothing },
  get: async () => null,
  getList: async () => [],
  setIfNotExists: async () => true,
  isSubscribed: async () => false,
  acquireLock: async () => null,
  extendLock: async () => false,
  enqueue: async () => 0,
  dequeue: async () => null,
  queueDepth: async () => 0,
};

/** One platform's webhooks. */
export class Webhooks {
  readonly #current = new AsyncLocalStorage<{ workspace?: string; tasks: Promise<unknown>[] }>();
  #chat: Sdk.Chat | undefined;

  readonly onWorkspace: PlatformHost["onWorkspace"] = (workspace, work) => {
    const webhook = this.#current.getStore();
    if (webhook) Object.assign(webhook, { workspace }).tasks.push(work);
  };

  /** Loads the SDK, and has it pass on a platform's messages and clicks. */
  async open(platform: Platform, inbound: Promise<Inbound>): Promise<void> {
    const { Chat } = await importPeer<typeof Sdk>("chat", "A chat channel");
    const { adapter } = platform;
    const chat = new Chat({
      userName: adapter.userName,
      adapters: { adapter },
      state: NO_STATE,
      concurrency: "concurrent",
      logger: SILENT,
    });
    const onMessage = (isAddressed: boolean) => async (thread: Sdk.Thread, message: Sdk.Message) => {
      const { workspace } = this.#current.getStore() ?? {};
      const { isBot, isSystem } = message.author;
      if (workspace === undefined || isBot || isSystem) return;
      const read = await platform.readMessage(message, workspace);
      if (!read) return;
      await (await inbound).onMessage({
        ...read,
        id: message.id,
        place: { workspace, conversation: thread.id },
        // An answer in a direct message may or may not be written under the question.
        scope: thread.isDM ? thread.channelId : thread.id,
        hasFiles: message.attachments.length > 0,
        isAddressed,
      });
    };
    chat.onDirectMessage(onMessage(true));
    chat.onNewMention(onMessage(true));
    chat.onNewMessage(/^/, onMessage(false));
    chat.onAction(Object.values(BUTTONS), async ({ actionId, value = "", threadId, raw }) => {
      const { workspace } = this.#current.getStore() ?? {};
      if (workspace === undefined || !threadId) return;
      await (await inbound).onClick({
        from: platform.readClick(raw, workspace),
        place: { workspace, conversation: adapter.channelIdFromThreadId(threadId) },
        isApproval: actionId === BUTTONS.approve,
        value,
      });
    });
    this.#chat = chat;
  }

  /** Resolves once all that a webhook asks for is stored, and rejects if something is not. */
  async handle(request: Request): Promise<Response> {
    const tasks: Promise<unknown>[] = [];
    const waitUntil = (task: Promise<unknown>) => {
      tasks.push(task);
      // It may fail before it is awaited.
      task.catch(() => {});
    };
    const response = await this.#current.run({ tasks }, () =>
      this.#chat?.webhooks.adapter?.(request, { waitUntil, propagateHandlerErrors: true }),
    );
    await Promise.all(tasks);
    return response as Response;
  }
}
