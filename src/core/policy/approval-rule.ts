// Who has to approve a call, where one person's yes is not enough.

import { invalidOption } from "../../util/errors.ts";
import { checkOptions } from "../../util/options.ts";
import type { ApprovalRule } from "../journal/events.ts";
import type { Tool, ToolContext } from "../tool/tool.ts";

const MAX_APPROVERS = 20;

/** A rule with its default. One that cannot be read throws, so that a misspelt rule does not pass for a plain approval. */
export function checkRule(rule: ApprovalRule): ApprovalRule {
  checkOptions(rule, ["approvers", "role"], "an approval rule");
  const { approvers = 1, role } = rule;
  if (!Number.isInteger(approvers) || approvers < 1 || approvers > MAX_APPROVERS)
    throw invalidOption(
      `In an approval rule, "approvers" must be a whole number from 1 to ${MAX_APPROVERS}.`,
      approvers,
    );
  if (role !== undefined && (typeof role !== "string" || role === ""))
    throw invalidOption('In an approval rule, "role" must be a string that is not empty.', role);
  return { approvers, role };
}

/** What a tool's `needsApproval` says of some arguments. */
export async function approvalFor(
  { needsApproval }: Tool,
  input: unknown,
  context: () => ToolContext,
): Promise<boolean | ApprovalRule> {
  const needed = typeof needsApproval === "function" ? await needsApproval(input, context()) : needsApproval;
  // Any other value is a yes or a no, as the result of `text.match()` is.
  const isRule = typeof needed === "object" && needed !== null && Object.getPrototypeOf(needed) === Object.prototype;
  return isRule ? checkRule(needed) : Boolean(needed);
}

/** The rule of a request, unless it is a plain approval. */
export const ruleOf = ({ approvers, role }: ApprovalRule = {}): ApprovalRule | undefined =>
  approvers === undefined ? undefined : { approvers, role };

/** Whether an approval under one rule is also enough for another. */
export const satisfies = (held: ApprovalRule | undefined, { approvers = 1, role }: ApprovalRule): boolean =>
  (held?.approvers ?? 0) >= approvers && (role === undefined || role === held?.role);
