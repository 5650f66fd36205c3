import { prompts as fixed } from "../context/prompts.ts";
import { toMillis } from "../engine/duration.ts";
import type { Question } from "../engine/waits.ts";
import { StepwellError, toFailure } from "../journal/errors.ts";
import type { StoredDecision } from "../journal/events.ts";
import { canonical, type Json } from "../journal/json.ts";
import { hash } from "../journal/text.ts";
import { checkInput, type Input } from "../tool/input.ts";
import type { Call } from "./call.ts";
import { asksFor, refusalOf, ungrounded } from "./policy.ts";
import type { Entry } from "./toolset.ts";

/** A call that may run. */
export interface Cleared {
  entry: Entry;
  input: Input;
  /** A person changed the arguments. */
  edited?: boolean;
}

/** Takes a call through its schema, the policy and any approval. If it is not to run, it gets its result here. */
export async function clear(call: Call): Promise<Cleared | undefined> {
  const { self, scope, part, entry } = call;
  const { prompts, tools } = self.agent;
  const key = `approval/${call.index}`;
  if (!entry) return missing(call, key) ?? call.refuse("unknown_tool", prompts.unknownTool(part.toolName, tools.names));
  // A request that was made stands, whatever today's code would say.
  if (scope.entry(key)) return approve(call, entry, key, part.input);

  const input = await call.input();
  if (!input) return call.refuse("invalid_input", prompts.notJson(part.unparsed ?? ""));
  if ("problems" in input) return call.refuse("invalid_input", prompts.invalidInput(input.problems));
  if (isForbidden(call, entry, input)) return undefined;
  if (call.hasStarted) return { entry, input };
  const invented = ungrounded(entry.tool.grounded ?? [], input.json, self.frame.books.evidence);
  if (invented) return call.refuse("ungrounded", prompts.ungrounded(invented.path, JSON.stringify(invented.value)));
  return (await self.hold(needsApproval(call, entry, input)))
    ? approve(call, entry, key, input.json)
    : { entry, input };
}

/** Whether today's rules refuse a call, which then has its result. */
function isForbidden(call: Call, { name }: Entry, input: Input): boolean {
  const { policies, run } = call.self.frame;
  const refusal = refusalOf(policies, { toolName: name, input: input.value, run });
  if (refusal) call.refuse("forbidden", call.self.agent.prompts.forbidden(refusal.reason));
  return refusal !== undefined;
}

/** How the request that a call opens reads, and when it expires. */
export function requestFor({ part }: Call, { name, tool }: Entry, input: Json): Omit<Question, "kind" | "question"> {
  const { timeout, onTimeout } = tool.expiry ?? {};
  const expiry =
    timeout === undefined
      ? {}
      : { timeout: toMillis(timeout, "expiry"), onExpiry: { approve: onTimeout === "approve" } };
  return { tool: name, toolCallId: part.toolCallId, input, ...expiry };
}

async function needsApproval(call: Call, { name, tool }: Entry, { value }: Input): Promise<boolean> {
  const { policies, run, books } = call.self.frame;
  if (tool.risk === "high" || tool.risk === "critical" || books.evidence.isUnsure(call.part)) return true;
  if (asksFor(policies, { toolName: name, input: value, run })) return true;
  if (typeof tool.needsApproval !== "function") return Boolean(tool.needsApproval);
  return Boolean(await tool.needsApproval(value, call.context()));
}

async function approve(
  call: Call,
  entry: Entry,
  key: string,
  proposed: Json,
  edited = false,
): Promise<Cleared | undefined> {
  const { self, scope } = call;
  const { prompts } = self.agent;
  const version = hash(canonical(await self.hold(Promise.resolve(entry.validator.json()))), 12);
  const again = self.frame.books.evidence.isUnsure(call.part)
    ? " again? An earlier attempt may have taken effect."
    : "?";
  const question = {
    kind: "approval",
    question: `Run ${entry.name}${again}`,
    version,
    ...requestFor(call, entry, proposed),
  } as const;
  const decision = await scope.ask(key, question);
  if (!decision.approve) return deny(call, decision);

  const request = scope.entry(key)?.request;
  const isEdited = edited || decision.input !== undefined;
  const input = await self.hold(checkInput(entry.validator, decision.input ?? request?.input ?? proposed));
  if ("problems" in input)
    return call.refuse("invalid_input", (isEdited ? prompts.invalidEdit : prompts.invalidInput)(input.problems));
  if (isForbidden(call, entry, input)) return undefined;
  // The same arguments may mean something else under another schema, so an approval does not carry over to one.
  const isStale = scope.entry(`${key}/again`) || (request?.version !== version && !call.hasStarted);
  return isStale ? approve(call, entry, `${key}/again`, input.json, isEdited) : { entry, input, edited: isEdited };
}

function deny(call: Call, { expired, reason }: StoredDecision): undefined {
  return call.refuse("denied", expired ? call.self.agent.prompts.expired() : fixed.denied(reason));
}

/** A call about which a person was asked waits for its tool to come back, unless the answer was no. */
function missing(call: Call, approvalKey: string): Promise<undefined> | undefined {
  const { scope, key, part } = call;
  const inside = `${scope.place(key).path}/`;
  const hasAskedInside = () =>
    [...scope.execution.journal.state.entries].some(([path, { request }]) => request && path.startsWith(inside));
  const isAsked =
    scope.entry(approvalKey) || scope.entry(`question/${call.index}`) || (call.hasStarted && hasAskedInside());
  if (!isAsked) return undefined;
  const decision = scope.entry(approvalKey)?.outcome?.value as StoredDecision | undefined;
  if (decision && !decision.approve) return Promise.resolve(deny(call, decision));
  const message = `The tool "${part.toolName}" is gone, and a call of it is waiting. Restore it, or list that name in the aliases of its successor.`;
  return scope.block(key, toFailure(new StepwellError("tool_missing", message)));
}
