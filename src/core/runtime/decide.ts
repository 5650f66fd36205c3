import { StepwellError } from "../../util/errors.ts";
import type { Json } from "../../util/json.ts";
import { canonical, isObject, toJson } from "../../util/json.ts";
import { didYouMean } from "../../util/suggest.ts";
import { clip } from "../../util/text.ts";
import { approversOf, descriptionOf, redescribed } from "../call/approval.ts";
import { familyOf } from "../call/definition.ts";
import { stepInDoubt } from "../engine/in-doubt.ts";
import { isConfirmed } from "../engine/once.ts";
import type { NewEvent, Request, StoredDecision } from "../journal/events.ts";
import { isOver } from "../journal/events.ts";
import { foldRun, Journal } from "../journal/journal.ts";
import { findRequest } from "../journal/store.ts";
import { checkTenantId } from "../journal/tenants.ts";
import { isBudgetRequest } from "../limits/budget-request.ts";
import type { Limits } from "../limits/limits.ts";
import { toCaps, UNLIMITED } from "../limits/limits.ts";
import { loadRun } from "../thread/checkpoint.ts";
import { isFileData } from "../thread/files.ts";
import { StoredRun } from "../thread/run.ts";
import { describeDecision } from "../thread/spans.ts";
import { checkInput } from "../tool/input.ts";
import { validatorFor } from "../tool/schema.ts";
import { checkApprover, countApproval, ruledApprovalOf } from "./approvers.ts";
import { cancel } from "./cancel.ts";
import { problemWithResult } from "./client-requests.ts";
import type { RuntimeContext } from "./context.ts";
import { openJournal, summaryOf } from "./context.ts";
import { expectWorker } from "./hand-over.ts";
import { screenAnswer } from "./screen-answer.ts";
import { handBack, takeOver, takeoverOf } from "./takeover.ts";
import { tenantStore } from "./tenant-store.ts";

/** A person's reply to a request. */
export type Decision = {
  by?: string;
  /** The tenant of `by`. A request of another tenant is then not found. */
  tenantId?: string;
  /** The roles of `by`, for a request that needs one. */
  roles?: readonly string[];
  /** The request's `revision` as the person saw it. If the request has been edited since, an approval is refused. */
  revision?: number;
  reason?: string;
  /** A private remark for the journal. Unlike `reason`, no model and no end user gets it. */
  note?: string;
} & ( // With `always`, it also approves the later calls in the thread that the request's `grantable` describes. // An approval. `approve: false` also declines a question or a limit, and `true` doubles a limit or tries a budget again.
  | { approve: boolean; input?: unknown; always?: boolean }
  // A call in doubt.
  | { happened: boolean; output?: unknown }
  | { answer: unknown }
  // New totals.
  | { limits: Limits; approve?: true }
);

const SHAPES: Record<Request["kind"], string> = {
  approval: "{ approve: true or false, input?, reason? }",
  in_doubt: "{ happened: true or false, output? }",
  question: "{ answer } or { approve: false }",
  client_tool: "{ answer } with the result, or { approve: false, reason } with an error",
  limit: "{ limits } or { approve: false }",
  escalation: "{ approve: true } to take the thread over, or { approve: false } to leave it to the agent",
  blocked: "{ approve: true } to try again, or { approve: false } to cancel the run",
};

/** A request after a decision. `alreadyDecided` says who has made the same decision first, if someone else has. */
export type Decided = Request & { alreadyDecided?: string };

/** Records a decision. The first one wins: the same again is harmless, and any other is a conflict. */
export async function decide(context: RuntimeContext, requestId: string, given: Decision): Promise<Decided> {
  checkTenantId(given?.tenantId);
  const request =
    typeof requestId === "string" && (await findRequest(tenantStore(context.store, given?.tenantId), requestId));
  if (!request)
    throw new StepwellError("request_not_found", `There is no request "${requestId}" in this store.`, {
      value: requestId,
    });
  const decision = await screenAnswer(context, request, await read(request, given));
  const description = decision.input === undefined ? undefined : await checkEdit(context, request, decision.input);
  if (request.kind === "blocked") return unblock(context, request, decision);
  const { runId, path, expiresAt = Number.POSITIVE_INFINITY } = request;
  const { store, host } = context;
  const loaded = await loadRun(store, runId);
  // A checkpoint leaves out the requests that have been decided.
  const mayRunAgain = decision.happened === false && decision.by !== undefined;
  const state =
    loaded.steps.has(path) && !mayRunAgain ? loaded : await foldRun(store, new StoredRun(runId), isFileData);
  const journal = new Journal(state, { store, now: () => host.now() });
  const claimed =
    decision.happened === false && state.requests.has(requestId)
      ? state.steps.get(stepInDoubt(path))?.claimed
      : undefined;
  if (claimed && (await isConfirmed(store, claimed, runId, stepInDoubt(path))))
    throw conflict(requestId, "is about a write that did happen, as another call with the same once key has confirmed");
  const ruled = mayRunAgain ? ruledApprovalOf(state, request) : request;
  if (ruled?.approvers !== undefined) {
    const { userId, requestedBy, threadId } = state.header;
    checkApprover(ruled, decision, given.roles ?? [], [userId ?? (await store.thread(threadId))?.owner, requestedBy]);
  }
  let refusal: string | undefined;
  let alreadyDecided: string | undefined;
  let recorded = decision;
  // Flushed, so that a power cut cannot take back what a person was told is settled.
  await journal.transact(({ requests, steps, status }) => {
    const step = steps.get(path);
    const open = requests.get(requestId) as Request | undefined;
    const first = step?.request?.id === requestId ? (step.outcome?.value as StoredDecision | undefined) : undefined;
    if (first && !first.expired) {
      recorded = first;
      const isOwn = approversOf(first).includes(decision.by as string);
      // The last of several approvers may have approved another's edit.
      const input = decision.input ?? (isOwn && first.approvedBy ? first.input : undefined);
      if (substanceOf(first) !== substanceOf({ ...decision, input }) || (decision.always && !first.always))
        refusal = `was already decided differently: ${told(first)}`;
      else if (!isRepeat(first, decision)) alreadyDecided = told(first);
    } else if (first || (open && expiresAt <= context.host.now())) refusal = "has expired";
    else if (!open) refusal = `is no longer open (its run is ${status})`;
    else if (decision.approve && (given.revision ?? open.revision ?? 0) !== (open.revision ?? 0))
      refusal = `has been edited by ${open.approvedBy?.[0]} since you saw it`;
    else if (decision.approve && open.approvers !== undefined)
      return countApproval(open, step?.request as Request, decision, () => redescribed(open, description));
    else {
      // That a write has happened must outlive its run, as its `once` key does.
      const fulfils = decision.happened ? steps.get(stepInDoubt(path))?.claimed : undefined;
      const event: NewEvent = { type: isOver(status) ? "settled" : "decided", path, requestId, decision, fulfils };
      // The budget may have room by the time that the run is resumed, and the denial must hold then too.
      return isBudgetRequest(open) && !decision.approve ? [event, { type: "cancel-requested" }] : [event];
    }
    return [];
  }, true);
  if (refusal) throw conflict(requestId, refusal);
  const decided = { ...request, ...(alreadyDecided !== undefined && { alreadyDecided }) };
  if (request.kind === "escalation") {
    await answerEscalation(context, request, state.header.threadId, recorded);
    return decided;
  }
  context.executions.refresh(runId);
  expectWorker(context, runId);
  const stillOpen = state.requests.get(requestId) as Request | undefined;
  const approvedBy = (state.steps.get(path)?.outcome?.value as StoredDecision | undefined)?.approvedBy;
  return stillOpen ?? { ...decided, ...(approvedBy && { approvedBy, approvals: approvedBy.length }) };
}

/** Whether a decision comes from someone who has made the first. People who give no name can differ only in their words. */
const isRepeat = (first: StoredDecision, { by, reason, note }: StoredDecision): boolean =>
  by === undefined
    ? first.by === undefined && first.reason === reason && first.note === note
    : approversOf(first).includes(by);

/** A decision in words, for someone who has come second. Its note is private. */
const told = (decision: StoredDecision) => clip(describeDecision({ ...decision, note: undefined }), 500);

/** A repeat of the decision finishes what a crash has cut short. It does not undo what operators have done since. */
async function answerEscalation(
  context: RuntimeContext,
  request: Request,
  threadId: string,
  { approve, by }: StoredDecision,
): Promise<void> {
  const { status, since } = (await takeoverOf(context.store, threadId)) ?? {};
  if (status === "escalated" && since === request.createdAt)
    await (approve ? takeOver : handBack)(context, threadId, { by });
}

const conflict = (requestId: string, why: string) =>
  new StepwellError("decision_conflict", `Request ${requestId} ${why}. Nothing was changed.`, { value: requestId });

/** Makes a run that has paused with an error due, or cancels it. */
async function unblock(context: RuntimeContext, request: Request, decision: StoredDecision): Promise<Decided> {
  const { id: requestId, runId, path } = request;
  const journal = await openJournal(context, runId);
  let isOpen = false;
  await journal.transact(({ status, blocked }) => {
    isOpen = status === "paused" && blocked?.request?.id === requestId;
    const settled: NewEvent = { type: "settled", path, requestId, decision };
    return isOpen ? [settled, ...(decision.approve ? [] : [{ type: "cancel-requested" } as const])] : [];
  }, true);
  const { status } = journal.state;
  if (!isOpen) {
    const first = (await context.store.read(runId)).findLast(
      (event) => event.type === "settled" && event.requestId === requestId,
    );
    if (first?.type === "settled" && first.decision.approve === decision.approve)
      return isRepeat(first.decision, decision) ? request : { ...request, alreadyDecided: told(first.decision) };
    throw conflict(
      requestId,
      first?.type === "settled"
        ? `was already decided differently: ${told(first.decision)}`
        : `is no longer open (its run is ${status})`,
    );
  }
  if (decision.approve) expectWorker(context, runId);
  else await cancel(context, runId);
  return request;
}

/** Refuses edited arguments that do not fit. Without the tool's code it knows only the JSON Schema, and the run checks the rest. Returns the tool's sentence about them, if it can tell. */
async function checkEdit(context: RuntimeContext, request: Request, input: Json): Promise<string | undefined> {
  const { runId, path, schema, tool = "" } = request;
  const definition =
    /(^|\/)approval\/\d+(\/again)*$/.test(path) && context.agents.get((await summaryOf(context, runId)).agent);
  const entries = (definition ? familyOf(definition) : []).flatMap((each) => each.contents().tools.get(tool) ?? []);
  const results = await Promise.all(entries.map(({ validator }) => checkInput(validator, input)));
  const described = schema && (await validatorFor(schema, "the edit").check(input)).problems;
  // Several agents may have a tool of that name.
  const refusals = results.flatMap((result) => ("problems" in result ? [result.problems] : []));
  const problems = described || (refusals.length === results.length && refusals[0]);
  const [entry, result] = [entries[0], results[0]];
  const isKnown = entry && entries.every(({ tool }) => tool === entry.tool) && result && "value" in result;
  if (!problems) return isKnown ? descriptionOf(entry, result.value) : undefined;
  const message = `The edit does not fit: ${problems.join("; ").replace(/\.$/, "")}. Give all of the call's arguments. The request is still open.`;
  throw new StepwellError("invalid_decision", message);
}

const FIELDS = [
  "approve",
  "always",
  "input",
  "happened",
  "output",
  "answer",
  "limits",
  "reason",
  "note",
  "by",
  "tenantId",
  "roles",
  "revision",
  "key",
];

const substanceOf = ({ approve, input, happened, output, answer, limits }: StoredDecision) =>
  canonical(toJson({ approve, input, happened, output, answer, limits }));

async function read(request: Request, given: Decision): Promise<StoredDecision> {
  const { kind, schema, limit } = request;
  const refuse = (problem: string) =>
    new StepwellError("invalid_decision", `${problem} The request is still open.`, { value: given });
  const { approve, always, input, happened, output, answer, limits, reason, note, by, key } = (given ?? {}) as Record<
    keyof StoredDecision,
    unknown
  >;
  // A misspelt `input` would approve the call unedited.
  const unknown = Object.keys(isObject(given) ? given : {}).find((field) => !FIELDS.includes(field));
  if (unknown !== undefined) throw refuse(`A decision has no field "${unknown}".${didYouMean(unknown, FIELDS)}`);
  if (![by, reason, note].every((text) => text === undefined || typeof text === "string"))
    throw refuse("A decision's by, reason and note must be strings.");
  const { roles = [], revision = 0 } = given ?? {};
  if (!Array.isArray(roles) || !roles.every((role) => typeof role === "string") || !Number.isInteger(revision))
    throw refuse("A decision's roles must be a list of strings, and its revision a whole number.");
  const signed = (decision: object) => toJson({ ...decision, reason, note, by, key }) as StoredDecision;

  if (always !== undefined && always !== false) {
    if (always !== true || approve !== true || input !== undefined)
      throw refuse("A grant is given with { approve: true, always: true }, and without edited input.");
    if (!request.grantable) throw refuse('This request needs a decision each time, so "always" is not possible.');
    return signed({ approve, always });
  }
  if (kind === "in_doubt" && typeof happened === "boolean")
    return signed({ happened, output: happened ? output : undefined });
  if (kind !== "in_doubt" && approve === false) return signed({ approve });
  if ((kind === "blocked" || kind === "escalation") && approve === true) return signed({ approve });
  if (kind === "approval" && approve === true) {
    if (input !== undefined && !isObject(input))
      throw refuse("Edited input must be an object with all of the call's arguments.");
    return signed({ approve, input });
  }
  if (kind === "question" && answer !== undefined) {
    const problems = schema && (await validatorFor(schema, "the answer").check(answer)).problems;
    if (problems)
      throw refuse(`The answer does not fit the question's schema: ${problems.join("; ").replace(/\.$/, "")}.`);
    return signed({ answer });
  }
  if (kind === "client_tool" && answer !== undefined) {
    const problem = await problemWithResult(answer);
    if (problem) throw refuse(problem);
    return signed({ answer });
  }
  if (isBudgetRequest(request)) {
    if (approve === true && limits === undefined) return signed({ approve });
    throw refuse(
      "A decision cannot raise a budget. Raise it in the runtime's budgets function and give { approve: true } to try again, or give { approve: false } to cancel the run.",
    );
  }
  if (kind === "limit" && limit && (isObject(limits) || approve === true)) {
    const caps: Record<string, number> = limits ? toCaps(limits) : { [limit.name]: Math.min(2 * limit.max, UNLIMITED) };
    if ((caps[limit.name] ?? 0) > limit.max) return signed({ limits: caps });
    throw refuse(`New limits are totals, so "${limit.name}" must be more than ${limit.max}.`);
  }
  throw refuse(`A request of the kind "${kind}" is decided with ${SHAPES[kind]}.`);
}
