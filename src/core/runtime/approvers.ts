// Counts the approvals of a request that has a rule: several people, or a role.

import { StepwellError } from "../../util/errors.ts";
import { canonical } from "../../util/json.ts";
import type { NewEvent, Request, StoredDecision } from "../journal/events.ts";
import type { RunState } from "../journal/state.ts";
import { subjectOf } from "../thread/call-outcome.ts";

/** Refuses a decision by someone who does not count under a request's rule. `requesters` are the run's user and whoever has started it. */
export function checkApprover(
  { role }: Request,
  { approve, happened, by }: StoredDecision,
  roles: readonly string[],
  requesters: readonly (string | undefined)[],
): void {
  const refuse = (code: string, why: string) => new StepwellError(code, `${why} The request is still open.`);
  if (!by?.trim())
    throw refuse(
      "invalid_decision",
      'This request has an approval rule, so the decision must name its approver in "by".',
    );
  if (role !== undefined && !roles.includes(role))
    throw refuse("not_allowed", `Deciding this request requires the role "${role}".`);
  if ((approve || happened === false) && requesters.includes(by))
    throw refuse("not_allowed", "Nobody can approve their own request.");
}

/**
 * The events for one approval of an open request. The last one decides it. `asked` is the request as it was opened, and
 * `headingOf` gives the words for edited arguments.
 */
export function countApproval(
  request: Request,
  asked: Request,
  decision: StoredDecision,
  headingOf: () => Pick<Request, "question" | "description">,
): NewEvent[] {
  const { id: requestId, path, approvers = 1, revision = 0 } = request;
  const by = decision.by as string;
  const input = decision.input ?? request.input;
  // Those who have approved so far saw other arguments.
  const isEdit = canonical(input) !== canonical(request.input);
  const earlier = isEdit ? [] : (request.approvedBy ?? []);
  if (earlier.includes(by)) return [];
  const approvedBy = [...earlier, by];
  if (approvedBy.length >= approvers) {
    const edited = canonical(input) === canonical(asked.input) ? undefined : input;
    return [{ type: "decided", path, requestId, decision: { ...decision, input: edited, approvedBy } }];
  }
  const changes = isEdit && { input, preview: undefined, revision: revision + 1, ...headingOf() };
  return [
    { type: "approved", path, decision, request: { ...request, ...changes, approvedBy, approvals: approvedBy.length } },
  ];
}

/** The last approval under a rule of the call that a doubt is about. To say that the call did not happen makes it run again. */
export const ruledApprovalOf = ({ steps }: RunState, doubt: Request): Request | undefined =>
  [...steps.values()]
    .flatMap(({ request }) => (request?.kind === "approval" && request.approvers !== undefined ? request : []))
    .findLast((request) => subjectOf(request) === subjectOf(doubt));
