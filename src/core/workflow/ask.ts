import type { Duration } from "../../util/duration.ts";
import { toMillis } from "../../util/duration.ts";
import { invalidOption, StepwellError } from "../../util/errors.ts";
import type { Json } from "../../util/json.ts";
import { isObject, toJson } from "../../util/json.ts";
import { checkOptions } from "../../util/options.ts";
import { approversOf } from "../call/approval.ts";
import type { Scope } from "../engine/scope.ts";
import type { ApprovalRule } from "../journal/events.ts";
import { checkRule } from "../policy/approval-rule.ts";
import type { Parsed, Schema } from "../tool/schema.ts";
import { validatorFor } from "../tool/schema.ts";

/** What to ask a person. */
export interface AskOptions<S extends Schema = Schema> {
  question: string;
  /** The schema that the answer must match. */
  schema?: S;
  /** After this long the answer is `default`. Without a `default`, `ask` throws. */
  timeout?: Duration;
  default?: Parsed<S>;
}

/** An answer is only held to JSON Schema when it is given. If the schema's own code refuses it, the question is put again. */
export async function askUntilValid(scope: Scope, key: string, options: AskOptions): Promise<unknown> {
  const { execution } = scope;
  checkOptions(options, ["question", "schema", "timeout", "default"], `the ask "${key}"`);
  const { question, timeout } = options;
  if (typeof question !== "string") throw invalidOption(`The ask "${key}" needs { question }.`, options);
  const validator = options.schema && validatorFor(options.schema, `the answer to "${key}"`);
  const described = validator?.json();
  const request = {
    kind: "question",
    schema: described instanceof Promise ? await execution.hold(described) : described,
    timeout: timeout === undefined ? undefined : toMillis(timeout, `The timeout of "${key}"`),
    onExpiry: options.default === undefined ? undefined : { answer: toJson(options.default) },
  } as const;

  for (let round = 1, hint = ""; ; round++) {
    const asked = { ...request, question: (question + hint).toWellFormed() };
    const { answer, reason, expired } = await scope.ask(round === 1 ? key : `${key}/${round}`, asked);
    const copy = toJson(answer);
    const checked = validator && answer !== undefined ? await execution.hold(validator.check(copy)) : { value: copy };
    if (answer !== undefined && !checked.problems) return checked.value;
    if (expired) throw new StepwellError("expired", `Nobody answered "${question}" in time.`);
    if (!checked.problems)
      throw new StepwellError("declined", `"${question}" was declined.${reason ? ` Reason: ${reason}` : ""}`);
    hint = ` (The last answer was not valid: ${checked.problems.join("; ")})`;
  }
}

/** What to have a person approve. */
export interface ApproveOptions<T> extends ApprovalRule {
  question: string;
  /** The value that the approver sees and can edit. */
  input: T;
  /** The schema that an edit must match. */
  schema?: Schema;
}

/**
 * The result of an approval. `input` is the value that the approver saw, or their edit of it. `approvedBy` is set if
 * the decisions name anyone.
 */
export type Approval<T> = { approved: true; input: T; approvedBy?: string[] } | { approved: false; reason?: string };

/** An edit that does not fit the schema is put to the person again. */
export async function approveUntilValid<T>(
  scope: Scope,
  key: string,
  options: ApproveOptions<T>,
): Promise<Approval<T>> {
  const { execution } = scope;
  checkOptions(options, ["question", "input", "schema", "approvers", "role"], `the approval "${key}"`);
  if (typeof options.question !== "string" || !isObject(options.input))
    throw invalidOption(`The approval "${key}" needs a question, and an object as its input.`, options);
  const validator = options.schema && validatorFor(options.schema, `the approval "${key}"`);
  const described = validator?.json();
  const schema = described instanceof Promise ? await execution.hold(described) : described;
  const { approvers, role } = options;
  const rule = approvers === undefined && role === undefined ? undefined : checkRule({ approvers, role });
  let input = toJson(options.input);
  for (let round = 1, hint = ""; ; round++) {
    const place = round === 1 ? key : `${key}/${round}`;
    const question = (options.question + hint).toWellFormed();
    const decision = await scope.ask(place, { kind: "approval", question, input, schema, ...rule });
    const { approve, input: edit, reason } = decision;
    if (!approve) return { approved: false, reason };
    input = toJson(edit ?? scope.lookUp(place)?.request?.input) as Json;
    const { problems } = validator && (edit || hint) ? await execution.hold(validator.check(toJson(input))) : {};
    const approvedBy = approversOf(decision);
    if (!problems) return { approved: true, input: input as T, ...(approvedBy.length > 0 && { approvedBy }) };
    hint = ` (The last edit was not valid: ${problems.join("; ")})`;
  }
}
