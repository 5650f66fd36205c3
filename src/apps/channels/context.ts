import type { Store } from "../../core/journal/store.ts";
import type { Lock } from "./lock.ts";
import type { ChatOptions, Platform } from "./platform.ts";
import type { ChannelTables, Post } from "./tables.ts";

/** What the parts of one chat channel share. */
export interface ChatContext {
  options: ChatOptions;
  platform: Platform;
  store: Store;
  tables: ChannelTables;
  lock: Lock;
  /** Does some work that no webhook waits for, and reports its failure. */
  later(work: (signal: AbortSignal) => Promise<unknown>): void;
  onError(error: unknown): void;
}

/** The id of a post's message. If an attempt was cut short, the platform is asked whether it has arrived. */
export const messageIdOf = async ({ platform }: ChatContext, post: Post): Promise<string | undefined> =>
  post.message ?? platform.find(post, post.mark, post.at);
