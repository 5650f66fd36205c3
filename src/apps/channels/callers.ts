// What a chat and a link share: the session of a person, and the words for a refusal.

import { codeOf, invalidOption, messageOf, type StepwellError } from "../../util/errors.ts";
import { type Caller, readCaller, tenantFilter } from "../server/access.ts";
import { messageForCaller, statusOf } from "../server/errors.ts";
import type { Service } from "../server/service.ts";
import { Session } from "../server/session.ts";

/** A caller who is a person, so that their threads have an owner and their decisions a name. */
export type NamedCaller = Caller & { userId: string };

/** A caller from the application's code, checked. `source` names that code in an error. */
export function readNamedCaller(given: Caller, source: string): NamedCaller {
  if (typeof given?.userId !== "string" || !given.userId)
    throw invalidOption(`${source} must return a caller with a userId.`);
  try {
    return readCaller(given) as NamedCaller;
  } catch (error) {
    throw invalidOption(messageOf(error).replace("authenticate()", source));
  }
}

/** The session of a caller, with the same rights as over the HTTP API. */
export const sessionOf = (service: Service, caller: Caller): Session =>
  new Session(service, caller, tenantFilter(caller, undefined));

/** What to tell a caller of an error that is about what they have sent. Any other error is thrown again. */
export function refusalOf(error: unknown): string {
  if ((statusOf(error) ?? 500) >= 500) throw error;
  // Whether another tenant has such a request is not for them to learn.
  if (codeOf(error) === "request_not_found") return "You may not decide this request.";
  return messageForCaller(error as StepwellError);
}
