// What has become of the call or the step that a person has decided about.

import { tookEffect } from "../../util/json.ts";
import { stepInDoubt } from "../engine/in-doubt.ts";
import { type AuditEntry, type CallOutcome, decidedId, entryId, isDecision } from "../journal/audit.ts";
import { isOver, isStubbedWrite, type JournalEvent, type Request } from "../journal/events.ts";

/** The path of the call or the step that a request is about, if any. */
export function subjectOf({ kind, tool, path }: Pick<Request, "kind" | "tool" | "path">): string | undefined {
  if (kind === "in_doubt") return stepInDoubt(path);
  if (kind !== "approval") return undefined;
  if (tool === undefined) return /^(.+)\/approval$/.exec(path)?.[1];
  const [, scope, index] = /^(|.*\/)(?:approval|call)\/(\d+)(?:\/.*)?$/.exec(path) ?? [];
  return index && `${scope}call/${index}`;
}

/** The outcome for an entry of the audit trail, if it is about a call or a step. `events` are its run's. */
export function outcomeAfter(events: readonly JournalEvent[], entry: AuditEntry): CallOutcome | undefined {
  const path = entry.details && subjectOf({ ...entry.facts, ...entry.details });
  if (path === undefined) return undefined;
  if (isReplaced(events, entry)) return "not-run";
  let outcome: CallOutcome = "pending";
  let [hasStarted, isWrite, isEnded] = [false, false, false];
  for (const event of events) {
    if (event.type === "run-started" || event.type === "run-ended") isEnded = "status" in event && isOver(event.status);
    if (event.type === "settled" || event.type === "decided") {
      const { happened } = event.decision;
      // After "no", a run that is not over makes another attempt.
      if (happened !== undefined && stepInDoubt(event.path) === path)
        [outcome, hasStarted] = happened ? ["succeeded", true] : ["pending", false];
    } else if (event.type === "asked" && event.request.kind === "in_doubt") {
      if (stepInDoubt(event.path) === path) outcome = "in-doubt";
    } else if (!("path" in event) || event.path !== path) continue;
    if (isStubbedWrite(event)) return "not-run";
    if (event.type === "started") [outcome, hasStarted, isWrite] = ["pending", true, event.effect === "write"];
    else if (event.type === "abandoned") hasStarted = false;
    else if (event.type === "ended" && tookEffect(event.error))
      outcome = event.fulfils && !hasStarted ? "repeat" : "succeeded";
    else if (event.type === "ended") outcome = event.error?.unsure ? "in-doubt" : hasStarted ? "failed" : "not-run";
  }
  if (outcome !== "pending") return outcome;
  if (!hasStarted) return isEnded || entry.facts.decision.approve === false ? "not-run" : "pending";
  return isEnded ? (isWrite ? "in-doubt" : "failed") : "pending";
}

/** Whether a later approver has edited the arguments that an entry approves. */
function isReplaced(events: readonly JournalEvent[], { id, facts }: AuditEntry): boolean {
  const position = events.findIndex((event, index) => isDecision(event) && entryId(decidedId(event), index) === id);
  const own = events[position];
  if (!own || !isDecision(own)) return false;
  const revision = own.type === "approved" ? (own.request.revision ?? 0) : Infinity;
  return events.slice(position + 1).some((later) => {
    if (!isDecision(later)) return false;
    if (decidedId(later) !== facts.requestId)
      return later.path.startsWith(`${own.path}/again`) && later.decision.input !== undefined;
    return later.type === "approved" && (later.request.revision ?? 0) > revision;
  });
}
