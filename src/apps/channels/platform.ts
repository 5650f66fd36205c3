// What differs between chat platforms. Threads, rights, cards and deliveries are the same for all.

import type { Adapter, Message } from "chat";
import type { ListedRun, Request } from "../../index.ts";
import type { Caller } from "../server/access.ts";
import type { RequestView } from "./request-view.ts";

/** Somewhere to post. `conversation` is the Chat SDK's id of a thread or a channel, and `workspace` chooses the bot's token. */
export interface Place {
  workspace: string;
  conversation: string;
}

/** Someone who has written or clicked. Their own workspace may be another than that of the place. */
export interface Person {
  workspaceId: string;
  userId: string;
}

/** What a post shows. A platform must show all of its text literally. */
export type Content = { text: string } | { card: RequestView };

/** A chat platform. */
export interface Platform {
  /** Verifies and parses its webhooks. */
  adapter: Adapter;
  /** The most characters of one reply, and of a card's arguments or question. */
  maxText: number;
  /** A person's new message, or nothing for any other event. */
  readMessage(message: Message, workspace: string): Promise<{ from: Person; text: string } | undefined>;
  /** Who has clicked. */
  readClick(raw: unknown, workspace: string): Person;
  /** Resolves to the id of the message, which carries the `mark`. */
  post(place: Place, content: Content, mark: string): Promise<string>;
  /** The id of the message with a mark, if the platform shows one since that time. */
  find(place: Place, mark: string, since: number): Promise<string | undefined>;
  /** Does nothing if the message is gone. */
  update(place: Place, messageId: string, content: Content): Promise<void>;
  /** Shows a text to one person only. */
  tell(place: Place, to: Person, text: string): Promise<void>;
}

/** What a platform gets from its channel. */
export interface PlatformHost {
  /** Names the workspace of the webhook that is being handled. The webhook fails if `work` does. */
  onWorkspace(workspace: string, work: Promise<unknown>): void;
  /** Aborts when the server closes. */
  signal: AbortSignal;
}

/** A chat platform with the application's settings for it. */
export interface ChatOptions {
  name: string;
  agent: string | undefined;
  open(host: PlatformHost): Promise<Platform>;
  identify(person: Person): Promise<Caller | null | undefined>;
  /** Where a request's card goes, if anywhere. */
  approvals(request: Request, run: ListedRun): Promise<Place | undefined>;
}

/** The ids of a card's two buttons. */
export const BUTTONS = { approve: "stepwell-approve", deny: "stepwell-deny" };

/** What a card's buttons carry. */
export const buttonValue = ({ id, revision }: RequestView): string => `${id} ${revision}`;
