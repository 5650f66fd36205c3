// A person's message or click. Each is stored before its webhook is answered, and a repeat of it changes nothing.

import { LRUCache } from "lru-cache";
import { codeOf } from "../../util/errors.ts";
import { rateLimiter } from "../server/access.ts";
import { submitMessage } from "../server/protocols/chat.ts";
import { eventsOfRun } from "../server/request-state.ts";
import { decidable, decideAs } from "../server/requests.ts";
import type { Service } from "../server/service.ts";
import { type NamedCaller, readNamedCaller, refusalOf, sessionOf } from "./callers.ts";
import { cardOf, updateCards } from "./cards.ts";
import type { ChatContext } from "./context.ts";
import type { Person, Place } from "./platform.ts";
import { decisionOf, isForApprovers } from "./request-view.ts";

/** A message that a person has written. */
export interface Written {
  id: string;
  from: Person;
  place: Place;
  /** The conversation in which the person has one thread. */
  scope: string;
  text: string;
  hasFiles: boolean;
  /** It is a direct message, or mentions the bot. */
  isAddressed: boolean;
}

/** A click on one of a card's buttons. */
export interface Click {
  from: Person;
  place: Place;
  isApproval: boolean;
  value: string;
}

/** Turns messages into runs and clicks into decisions. An error that it throws asks the platform to send the webhook again. */
export class Inbound {
  readonly #context: ChatContext;
  readonly #service: Service;
  readonly #count: (caller: string) => void;
  /** The messages whose writer has been told something, since a platform may send one message twice. */
  readonly #told = new LRUCache<string, true>({ max: 1000 });

  constructor(context: ChatContext, service: Service) {
    this.#context = context;
    this.#service = service;
    this.#count = rateLimiter(service.parts.capacity.requestsPerMinute);
  }

  async onMessage(message: Written): Promise<void> {
    const { id, from, place, scope, isAddressed } = message;
    const address = JSON.stringify([place.workspace, scope, from.userId]);
    if (!isAddressed && !(await this.#context.tables.hasThread(address))) return;
    const notice = await this.#submit(message, address);
    if (notice === undefined || this.#told.has(`${address} ${id}`)) return;
    this.#told.set(`${address} ${id}`, true);
    this.#tell(place, from, notice);
  }

  async onClick(click: Click): Promise<void> {
    const caller = await this.#identify(click.from);
    const notice = caller
      ? await this.#decide(caller, click).catch((error) => refusalOf(error))
      : "You may not decide this request.";
    if (notice !== undefined) this.#tell(click.place, click.from, notice);
  }

  /** Resolves to what the writer should be told, if anything. */
  async #submit({ id, from, place, text, hasFiles, isAddressed }: Written, address: string) {
    const { tables, options } = this.#context;
    const caller = await this.#identify(from);
    if (!caller) return isAddressed ? "You may not use this app." : undefined;
    const notice = hasFiles ? "This app cannot read attachments. Paste their text in a message." : undefined;
    if (!text.trim()) return notice ?? (isAddressed ? "Write your message after the app's name." : undefined);
    // An admin writes as any other user.
    const { tenantId, userId, data } = caller;
    const session = sessionOf(this.#service, { tenantId, userId, data });
    try {
      this.#count(JSON.stringify([tenantId, userId]));
      const threadId = await tables.threadAt(address, caller, place);
      await submitMessage(session, { agent: options.agent, threadId, messageId: id, parts: [{ type: "text", text }] });
      return notice;
    } catch (error) {
      // The server may have room when the platform tries again.
      if (codeOf(error) === "too_many_runs") throw error;
      return refusalOf(error);
    }
  }

  /** Resolves to what the caller should be told, unless the card says it. */
  async #decide(caller: NamedCaller, { value, isApproval }: Click): Promise<string | undefined> {
    const context = this.#context;
    this.#count(JSON.stringify([caller.tenantId, caller.userId]));
    const [, requestId = "", revision] = /^([\w-]{1,100}) (\d{1,9})$/.exec(value) ?? [];
    const session = sessionOf(this.#service, caller);
    const { request } = await decidable(session, requestId);
    const card = isForApprovers(request) && cardOf(context, await eventsOfRun(session.store, request.runId), requestId);
    if (!card) return "You may not decide this request.";
    try {
      if (!card.choices.deny) return `The request is no longer open. ${card.status}`;
      if (isApproval && Number(revision) !== card.revision)
        return "The request has been edited since you saw it. Nothing was changed.";
      if (isApproval && !card.choices.approve) return "The card does not show all of the request. Nothing was changed.";
      if (isApproval && request.approvedBy?.includes(caller.userId)) return "You have already approved this request.";
      const { alreadyDecided } = await decideAs(session, requestId, decisionOf(request, isApproval, Number(revision)));
      return alreadyDecided && `The request was already ${alreadyDecided}.`;
    } finally {
      // The outbox would do this a few seconds later.
      context.later((signal) => updateCards(context, request.runId, signal));
    }
  }

  /** A hook that throws denies. */
  async #identify(person: Person): Promise<NamedCaller | undefined> {
    try {
      const found = await this.#context.options.identify(person);
      return found ? readNamedCaller(found, "identify()") : undefined;
    } catch (error) {
      this.#context.onError(error);
      return undefined;
    }
  }

  #tell(place: Place, to: Person, text: string): void {
    this.#context.later(() => this.#context.platform.tell(place, to, text));
  }
}
