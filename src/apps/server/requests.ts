// Which requests a caller sees, and which they may decide.

import { isOver } from "../../core/journal/events.ts";
import type { RunSummary } from "../../core/journal/indexes.ts";
import { findRequest, findRun, readHeader } from "../../core/journal/store.ts";
import type { Decided } from "../../core/runtime/decide.ts";
import { type InboxFilter, openRequests } from "../../core/runtime/inbox.ts";
import { toListed } from "../../core/thread/run.ts";
import type { Decision, Request } from "../../index.ts";
import { codeOf, StepwellError } from "../../util/errors.ts";
import { toJson } from "../../util/json.ts";
import { isApprover, isOwner, mayApprove, mayOperate, maySee } from "./access.ts";
import { safeRequest } from "./end-user.ts";
import { notFound } from "./errors.ts";
import type { Session } from "./session.ts";

/** A request, with the details of its run that an approver needs. */
export type InboxItem = Request & { run: Pick<RunSummary, "agent" | "title" | "tenantId" | "userId" | "threadId"> };

/** Whether a request is put to the run's user, who needs no right to answer it. */
const isForUser = ({ kind }: Request) => kind === "question" || kind === "client_tool";

/** Whether a caller is told who has decided. */
export const seesApprovers = ({ caller }: Session): boolean => caller.admin === true || isApprover(caller);

/** What an approver is told of a request's run. */
export const aboutRun = ({ agent, title, tenantId, userId, threadId }: RunSummary): InboxItem["run"] => ({
  ...{ agent, title, tenantId, userId, threadId },
});

type InboxQuery = Omit<InboxFilter, "tenantId">;

/** The caller's inbox. An approver sees everyone's requests, but for questions, which are put to the user. */
async function* listed(session: Session, query: InboxQuery): AsyncGenerator<InboxItem> {
  const { store, caller } = session;
  const ofUser = isApprover(caller) ? undefined : session.userOf(undefined);
  for await (const { request, run } of openRequests(store, { ...query, userId: ofUser })) {
    if (!(await maySeeRequest(session, request, run))) continue;
    if (!maySee(caller, run) && !(await canDecide(session, request, run))) continue;
    if (request.kind === "client_tool" && caller.userId === undefined) continue;
    if (!isApprover(caller) && (await session.visibilityOf(run.threadId)) !== "listed") continue;
    yield { ...(seesApprovers(session) ? request : safeRequest(request)), run: aboutRun(run) };
  }
}

/** A page of the caller's inbox. */
export async function inboxOf(session: Session, query: InboxQuery & { limit: number }): Promise<InboxItem[]> {
  const items: InboxItem[] = [];
  for await (const item of listed(session, query)) if (items.push(item) === query.limit) break;
  return items;
}

/** How many requests the pages of the caller's inbox hold. */
export async function countInbox(session: Session, query: InboxQuery): Promise<number> {
  let count = 0;
  for await (const _ of listed(session, query)) count++;
  return count;
}

/** A request and its run, if the caller's inbox has it or has had it. */
export async function readable(session: Session, requestId: string): Promise<{ request: Request; run: RunSummary }> {
  const request = await findRequest(session.store, requestId);
  const run = request && (await runOf(session, request));
  if (request && run && (maySee(session.caller, run) || (await canDecide(session, request, run))))
    return { request, run };
  throw notFound("request", requestId);
}

/**
 * A request and its run, if the caller may decide it. The run's user may answer a question or a call on the client. Other
 * decisions need the right to approve.
 */
export async function decidable(session: Session, requestId: string): Promise<{ request: Request; run: RunSummary }> {
  const request = await findRequest(session.store, requestId);
  const run = request && (await runOf(session, request));
  if (!request || !run) throw notFound("request", requestId);
  // Whoever can see one of these may decide it.
  const isOpenToReaders = isForUser(request) || request.kind === "escalation";
  if (!isOpenToReaders && !(await hasRight(session, run)))
    throw new StepwellError("not_allowed", "You need the right to approve to decide this request.");
  if (!isForUser(request) && !(await canDecide(session, request, run)))
    throw new StepwellError("not_allowed", "You may not decide this request.");
  return { request, run };
}

/** A run is also the own of an admin who has started it in another's name, and of the user in whose thread it is. */
async function hasRight({ caller, store }: Session, run: RunSummary): Promise<boolean> {
  if (caller.approves !== "others" || caller.userId === undefined) return mayApprove(caller, run);
  const userId = run.userId ?? (await store.thread(run.threadId))?.owner;
  const { requestedBy } = await readHeader(store, run.id, () => true);
  return mayApprove(caller, { ...run, userId }) && requestedBy !== caller.userId;
}

/** Records a decision and resumes the run. */
export async function decideAs(
  session: Session,
  requestId: string,
  decision: Decision & { key?: string },
): Promise<Decided> {
  const { service, caller } = session;
  const { runtime, hub, threads, isScheduled } = service.parts;
  const { request, run } = await decidable(session, requestId);
  // An edit must not get past a limit on what this person may approve.
  const edit = "input" in decision ? toJson(decision.input) : undefined;
  if (edit !== undefined && !(await canDecide(session, { ...request, input: edit }, run)))
    throw new StepwellError("not_allowed", "You may not approve the call with these arguments.");
  // Nor must a grant, under which the arguments that it does not match can be anything.
  if ("always" in decision && decision.always && request.grantable?.match && service.parts.canDecide)
    throw new StepwellError("not_allowed", "This server checks each call's arguments, so approve one call at a time.");
  // Only the app itself, which has no userId, can speak for someone else.
  const { by, roles } =
    caller.userId === undefined && caller.admin ? decision : { by: caller.userId, roles: caller.roles };
  const decided = await runtime.decide(requestId, { ...decision, by, roles, tenantId: run.tenantId }).catch((error) => {
    if (codeOf(error) !== "decision_conflict" || seesApprovers(session)) throw error;
    throw new StepwellError("decision_conflict", "The request is no longer open. Nothing was changed.");
  });
  hub.wake(run.id);
  threads.wake(run.threadId);
  // If this server cannot resume the run now, a worker will.
  if (!isOver(run.status) && !isScheduled) service.resume(run.id, { retry: false }).catch(() => {});
  return seesApprovers(session)
    ? decided
    : { ...safeRequest(decided), alreadyDecided: decided.alreadyDecided && "decided" };
}

/** Revokes a grant. That only takes a permission away, so anyone who can read its request may do it. */
export async function revokeAs(session: Session, requestId: string): Promise<boolean> {
  const { run } = await readable(session, requestId);
  return session.service.parts.runtime.revokeGrant(requestId, { by: session.caller.userId, tenantId: run.tenantId });
}

/** A hook that throws denies. */
async function canDecide({ service: { parts }, caller }: Session, request: Request, run: RunSummary): Promise<boolean> {
  const { canDecide: hook, onError } = parts;
  try {
    return !hook || (await hook({ caller, request, run: toListed(run) })) === true;
  } catch (error) {
    onError(error);
    return false;
  }
}

/** The run of a request, if the caller may see the request. */
async function runOf(session: Session, request: Request): Promise<RunSummary | undefined> {
  const run = await findRun(session.store, request.runId);
  return run && (await maySeeRequest(session, request, run)) ? run : undefined;
}

async function maySeeRequest(session: Session, { kind }: Request, run: RunSummary): Promise<boolean> {
  const { caller } = session;
  // The error of a blocked run is for those who run the agent, not for its user.
  if (kind === "blocked" && !seesApprovers(session)) return false;
  if (kind === "escalation") return mayOperate(caller, run);
  // A caller without a userId is the app itself, which may relay its user's client.
  if (kind === "client_tool" && caller.userId !== undefined && !isOwner(caller, run)) return false;
  if (isApprover(caller) && kind !== "question") return true;
  return maySee(caller, run) && (await session.visibilityOf(run.threadId)) !== "hidden";
}
