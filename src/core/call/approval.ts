import { toMillis } from "../../util/duration.ts";
import { StepwellError, toFailure, warn } from "../../util/errors.ts";
import { hash } from "../../util/hash.ts";
import type { Json, JsonObject } from "../../util/json.ts";
import { canonical, encode, toComparable, toJson } from "../../util/json.ts";
import { clip } from "../../util/text.ts";
import type { Scope } from "../engine/scope.ts";
import type { Question } from "../engine/step.ts";
import type { ApprovalRule, Request, StoredDecision } from "../journal/events.ts";
import { isWithin } from "../journal/events.ts";
import { approvalFor, ruleOf, satisfies } from "../policy/approval-rule.ts";
import { MAY_REPEAT, USED_WITHOUT_TENANT } from "../policy/checks.ts";
import { transcriptPrompts } from "../thread/prompts.ts";
import { withDefaults } from "../tool/defaults.ts";
import type { Input } from "../tool/input.ts";
import { checkInput } from "../tool/input.ts";
import type { ToolEntry } from "../tool/toolset.ts";
import { namesOf } from "../tool/toolset.ts";
import type { Allowed, PendingCall } from "./call.ts";
import type { Answer } from "./middleware.ts";
import { type Prepared, previewOf, shapeOf, within } from "./prepare-approval.ts";

/** How the request that a call opens reads, and when it expires. */
export function requestFor(
  { part }: PendingCall,
  { name, tool }: ToolEntry,
  input: Json,
): Omit<Question, "kind" | "question"> {
  const { timeout, onTimeout } = tool.expiry ?? {};
  const expiry =
    timeout === undefined
      ? {}
      : { timeout: toMillis(timeout, "expiry"), onExpiry: { approve: onTimeout === "approve" } };
  return { tool: name, toolCallId: part.toolCallId, input, ...expiry };
}

/** Why a call needs approval, and whose. */
interface ApprovalTerms extends Prepared {
  /** A person has changed its arguments under an earlier request. */
  edited?: boolean;
  reasons?: string[];
  /** Why it may repeat a call. */
  again?: string;
  rule?: ApprovalRule;
}

const MAX_DESCRIPTION = 500;

/** A tool's sentence about a call. If that fails, the approver still has the arguments. */
export function descriptionOf({ tool }: ToolEntry, input: unknown): string | undefined {
  try {
    const text = tool.describe?.(input);
    return (
      (typeof text === "string" && clip(text.replace(/\s+/g, " ").trim(), MAX_DESCRIPTION).toWellFormed()) || undefined
    );
  } catch (error) {
    warn(error);
    return undefined;
  }
}

/** A request's question under another description, or under none. */
export function redescribed(
  { question, description }: Pick<Request, "question" | "description">,
  next: string | undefined,
) {
  const rest = description === undefined ? question : question.slice(description.length + SEPARATOR.length);
  return { question: next === undefined ? rest : next + SEPARATOR + rest, description: next };
}

const SEPARATOR = " · ";

/** Waits for a person to approve a call. If it is not to run, it gets its result here. */
export async function awaitApproval(
  call: PendingCall,
  entry: ToolEntry,
  key: string,
  proposed: Input,
  { edited = false, reasons = [], again, rule, grantable, preview }: ApprovalTerms = {},
): Promise<Allowed | undefined> {
  const { scope } = call;
  const { execution } = scope;
  const { prompts } = call.caller.agent;
  const schema = await execution.hold(Promise.resolve(entry.validator.json()));
  const asked = scope.lookUp(key)?.request;
  const shown = asked?.input ?? (await execution.hold(withDefaults(entry.validator, proposed)));
  const given = asked ? (asked.given ?? shown) : proposed.json;
  const version = await execution.hold(versionOf(entry, schema, shown));
  const question = [`Run ${entry.name}${again ? ` again? ${again}` : "?"}`, ...reasons].join(" ").trim();
  call.onAccepted?.("approval");
  const decision = await scope.ask(key, {
    kind: "approval",
    ...redescribed({ question }, asked ? undefined : descriptionOf(entry, proposed.value)),
    ...rule,
    schema,
    version,
    ...(preview && { preview }),
    ...(grantable && { grantable }),
    ...requestFor(call, entry, shown),
    ...(canonical(given) !== canonical(shown) && { given }),
    // The tool may let its own approvals pass unseen, but not those of a rule, the taint rule or a check.
    ...((reasons.length > 0 || rule) && { onExpiry: { approve: false } }),
  });
  if (!decision.approve) return deny(call, decision);

  const request = scope.lookUp(key)?.request as Request;
  const isEdited = edited || decision.input !== undefined;
  const checked = await execution.hold(checkInput(entry.validator, decision.input ?? shown));
  if ("problems" in checked) {
    if (decision.input === undefined)
      return call.refuse("invalid_input", (edited ? prompts.invalidEdit : prompts.invalidInput)(checked.problems));
    const original = await execution.hold(checkInput(entry.validator, shown));
    if ("problems" in original) return call.refuse("invalid_input", prompts.invalidEdit(checked.problems));
    const problem = `The edit does not fit: ${checked.problems.join("; ").replace(/\.$/, "")}.`;
    // The reason for the first request is in its question, and holds for this one too.
    const earlier = redescribed(request, undefined)
      .question.replace(/^.*?\?|The edit does not fit: .*$/gs, "")
      .trim();
    return awaitApproval(
      call,
      entry,
      `${key}/again`,
      { ...original, json: given },
      { edited, reasons: [earlier || [], problem].flat(), rule: ruleOf(request), preview: request.preview },
    );
  }
  // What runs is what the person saw, so a check can now only deny it.
  const verdict = await execution.hold(call.check(entry, checked, "approved"));
  if (verdict.type === "deny") return call.refuse(verdict.code, verdict.message);
  const input = {
    ...checked,
    // A call is known by the arguments that it was given, such as in a replay. A sub-agent reads them again, and needs the defaults.
    json: decision.input === undefined && !checked.repaired && !entry.isRunnable ? given : checked.json,
    repaired: checked.repaired || (canonical(given) !== canonical(call.part.input) && !isEdited),
  };
  // The same arguments may mean something else under another schema, so an approval does not carry over to one.
  // A transform may give another value every time, so it is only compared for the first approval.
  const length = key.endsWith("/again") ? version.indexOf(".") : undefined;
  const isChanged = scope.lookUp(key)?.request?.version?.slice(0, length) !== version.slice(0, length);
  // Nor does it hold against a doubt that the approver was not told of.
  const wasTold = scope.lookUp(key)?.request?.question.includes(MAY_REPEAT);
  const isUsed = verdict.type === "ask" && verdict.reasons.includes(USED_WITHOUT_TENANT);
  const isNewDoubt =
    (verdict.type === "ask" && verdict.again === MAY_REPEAT && !wasTold) ||
    (isUsed && !request.question.includes(USED_WITHOUT_TENANT));
  // Nor does it count if the tool wants other approvers now, after an edit or a deploy.
  const needed =
    !call.hasStarted &&
    (await execution.hold(
      // For these very arguments it has answered before.
      approvalFor(entry.tool, checked.value, () => call.context()).catch((error) => isEdited && Promise.reject(error)),
    ));
  const stricter = typeof needed === "object" && !satisfies(request, needed) ? needed : undefined;
  if (!scope.lookUp(`${key}/again`) && (!(isChanged || isNewDoubt || stricter) || call.hasStarted)) {
    call.approvedBy = approversOf(decision);
    const settles = wasTold ? call.caller.frame.thread.writes.unsettledOf(namesOf(entry)) : [];
    if (settles.length > 0) call.meta.settles = settles;
    return { entry, input, edited: isEdited };
  }
  return awaitApproval(call, entry, `${key}/again`, input, {
    edited: isEdited,
    again: verdict.type === "ask" ? verdict.again : undefined,
    reasons: [
      isUsed ? USED_WITHOUT_TENANT : [],
      stricter ? `${isEdited ? "The edited arguments need" : "It now needs"} a further approval.` : [],
    ].flat(),
    rule: stricter ?? ruleOf(request),
    preview: await execution.hold(previewOf(entry, checked.value)),
  });
}

/** Who has approved, as far as a decision says. */
export const approversOf = ({ approvedBy, by }: StoredDecision): string[] =>
  approvedBy ?? (by === undefined ? [] : [by]);

/** Hashes of a tool's schema, and of what its code makes of some arguments. Defaults are left out: they may be random. */
async function versionOf({ validator }: ToolEntry, schema: JsonObject, input: Json): Promise<string> {
  const { value } = encode((await validator.check(toJson(input))).value, toComparable);
  return [shapeOf(schema), within(value, input)].map((part) => hash(canonical(part), 12)).join(".");
}

function deny(call: PendingCall, { expired, reason }: StoredDecision): undefined {
  return call.refuse("denied", expired ? call.caller.agent.prompts.expired() : transcriptPrompts.denied(reason));
}

/** A call of a tool that is not there gets an error. If a person has been asked, and has not said no, it waits for the tool. */
export async function handleMissingTool(call: PendingCall): Promise<undefined> {
  const { scope, key, part, index } = call;
  const { tools, prompts } = call.caller.agent;
  let asked = scope.lookUp(`question/${index}`) ? `question/${index}` : `approval/${index}`;
  while (scope.lookUp(`${asked}/again`)) asked += "/again";
  const { request, outcome } = scope.lookUp(asked) ?? {};
  if (!request && call.hasStarted) await call.caller.frame.loader.load("approvals", call.caller.frame.thread.root);
  const inside = `${scope.place(key).path}/`;
  const hasAskedInside = () =>
    [...scope.execution.journal.state.steps].some(([path, { request }]) => request && path.startsWith(inside));
  if (!request && !(call.hasStarted && hasAskedInside())) {
    const known = tools.names.filter((name) => call.isDirect || !tools.get(name)?.tool.hidden);
    return call.refuse("unknown_tool", prompts.unknownTool(part.toolName, known));
  }

  const isDecided = outcome || (request?.expiresAt ?? Infinity) <= scope.execution.host.now();
  const given = request && isDecided ? await scope.ask(asked, request) : undefined;
  const decision = given && request?.kind === "question" ? await call.screened(given) : given;
  if (decision?.answer !== undefined) return call.succeed({ output: decision.answer });
  if (decision && !decision.approve) return deny(call, decision);
  const message = `The tool "${part.toolName}" no longer exists, but a call to it is waiting. Restore the tool, or add its name to the aliases of the tool that replaces it.`;
  return scope.block(
    key,
    toFailure(new StepwellError("tool_missing", message)),
    decision ? undefined : request?.expiresAt,
  );
}

/** What people have made of the calls that needed approval within a scope. */
export function approvalsIn(scope: Scope): Answer["approvals"] {
  return [...scope.execution.journal.state.steps].flatMap(([path, { request, outcome }]) =>
    request?.kind === "approval" && request.tool && outcome && isWithin(path, scope.path)
      ? { toolName: request.tool, input: request.input ?? null, decision: withoutNote(outcome.value as StoredDecision) }
      : [],
  );
}

/** Middleware may pass a decision on to a model. */
const withoutNote = ({ note: _note, ...decision }: StoredDecision): StoredDecision => decision;
