import { prompts as fixed } from "../context/prompts.ts";
import { toMillis } from "../engine/duration.ts";
import type { Question } from "../engine/waits.ts";
import { StepwellError, toFailure } from "../journal/errors.ts";
import type { StoredDecision } from "../journal/events.ts";
import { canonical, encode, type Json, type JsonObject, toJson } from "../journal/json.ts";
import { hash } from "../journal/text.ts";
import { checkInput, type Input } from "../tool/input.ts";
import type { Call } from "./call.ts";
import { checkOptions } from "./checks.ts";
import { describeTool } from "./own-tools.ts";
import { asksFor, isDeepest, isReadOnly, mindsTaint, refusalOf, ungrounded } from "./policy.ts";
import type { Entry } from "./toolset.ts";
import { printOf } from "./writes.ts";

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
  const { prompts } = self.agent;
  const key = `approval/${call.index}`;
  if (!entry) return missing(call, key);
  // A request that was made stands, whatever today's code would say.
  if (scope.entry(key)) return approve(call, entry, key, part.input);

  const given = await call.input();
  if (!given) return call.refuse("invalid_input", prompts.notJson(part.unparsed ?? ""));
  if ("problems" in given) {
    // The model may never have looked this tool up, or may have lost sight of it.
    const unseen = (await self.offer()).hidden.filter(({ name }) => name === entry.name).map(describeTool);
    return call.refuse("invalid_input", [prompts.invalidInput(given.problems), ...unseen].join("\n"));
  }
  const { input, concern } = (await review(call, entry, given)) ?? {};
  if (!input) return undefined;
  const isAgain = isRepeat(call, entry, input.json);
  if (call.hasStarted) return { entry, input };
  const invented = ungrounded(entry.tool.grounded ?? [], input.json, self.frame.books.evidence);
  if (invented) return call.refuse("ungrounded", prompts.ungrounded(invented.path, JSON.stringify(invented.value)));
  const why = [concern, taintOf(call, entry, input)].filter(Boolean).join(" ");
  return why || isAgain || (await needsApproval(call, entry, input))
    ? approve(call, entry, key, input.json, { why })
    : { entry, input };
}

/** Takes a call through today's rules and checks. Gives nothing if one refuses it, and it then has its result. */
async function review(call: Call, entry: Entry, given: Input): Promise<{ input: Input; concern?: string } | undefined> {
  const { self } = call;
  const { prompts } = self.agent;
  let input = given;
  let concern: string | undefined;
  if (isForbidden(call, entry, input)) return undefined;
  for (const { check } of self.frame.policies) {
    if (!check) continue;
    const ruling = await self.hold(
      Promise.resolve(check({ toolName: entry.name, input: toJson(input.json) }, call.context())),
    );
    // A refusal under another name must not let the call pass.
    if (ruling) checkOptions(ruling, ["deny", "ask", "input"], "what a policy's check returns");
    if (ruling?.deny !== undefined) return call.refuse("forbidden", prompts.forbidden(ruling.deny));
    if (ruling?.ask !== undefined) concern ??= ruling.ask || "A check wants it seen.";
    if (ruling?.input === undefined) continue;
    const changed = await self.hold(checkInput(entry.validator, toJson(ruling.input) ?? null));
    if ("problems" in changed) return call.refuse("forbidden", prompts.forbidden(prompts.spoilt()));
    input = { ...changed, repaired: true };
    if (isForbidden(call, entry, input)) return undefined;
  }
  return { input, concern };
}

/** Why the taint rule wants a call approved, if it does. What a sub-agent does is checked where it does it. */
function taintOf({ self, scope, key }: Call, { name, tool }: Entry, { value }: Input): string | undefined {
  const { books, policies, run } = self.frame;
  const source = books.taint.at(scope.place(key).path);
  const isExposed = tool.egress || (tool.execute && tool.effect !== "read");
  const applies = source !== undefined && isExposed && mindsTaint(policies, { toolName: name, input: value, run });
  return applies ? tainted(source) : undefined;
}

/** Tells a person why the taint rule asks them. */
export const tainted = (source: string): string => `Untrusted content from ${source} is in this conversation.`;

/** Whether today's rules refuse a call, which then has its result. */
function isForbidden(call: Call, { name, tool, child }: Entry, input: Input): boolean {
  const { frame, agent } = call.self;
  const { policies, run } = frame;
  let refusal = refusalOf(policies, { toolName: name, input: input.value, run });
  if (tool.execute && tool.effect !== "read" && isReadOnly(policies)) refusal ??= { reason: agent.prompts.readOnly() };
  if (child && isDeepest(frame)) refusal ??= { reason: agent.prompts.tooDeep() };
  if (refusal) call.refuse("forbidden", agent.prompts.forbidden(refusal.reason));
  return refusal !== undefined;
}

/** Whether a policy asks about repeats, and another agent has made this write. From now on this one counts as made. */
function isRepeat({ self, scope, key, label }: Call, { name, tool }: Entry, input: Json): boolean {
  const { policies, books } = self.frame;
  const outermost = policies.find(({ repeats }) => repeats === "ask");
  if (!outermost || !tool.execute || tool.once || (tool.effect ?? "write") !== "write") return false;
  const [print, place] = [printOf(name, input), scope.place(key)];
  label.meta.print = print;
  books.writes.add(print, place);
  return books.writes.isRepeat(print, place, outermost.within);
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

function needsApproval(call: Call, { name, tool }: Entry, { json, value }: Input): boolean | Promise<boolean> {
  const { policies, run, books } = call.self.frame;
  if (tool.risk === "high" || tool.risk === "critical" || books.unsure.has(name, call.part.input, json)) return true;
  if (asksFor(policies, { toolName: name, input: value, run })) return true;
  if (typeof tool.needsApproval !== "function") return Boolean(tool.needsApproval);
  return call.self.hold(Promise.resolve(tool.needsApproval(value, call.context())));
}

async function approve(
  call: Call,
  entry: Entry,
  key: string,
  proposed: Json,
  { edited = false, why = "" } = {},
): Promise<Cleared | undefined> {
  const { self, scope } = call;
  const { prompts } = self.agent;
  const schema = await self.hold(Promise.resolve(entry.validator.json()));
  const shown = scope.entry(key)?.request?.input ?? proposed;
  const version = await self.hold(versionOf(entry, schema, shown));
  let again = isRepeat(call, entry, proposed) ? " again? Another agent of this run has made the same call." : "?";
  if (self.frame.books.unsure.has(entry.name, call.part.input, proposed))
    again = " again? An earlier attempt may have taken effect.";
  const question = {
    kind: "approval",
    question: `Run ${entry.name}${again} ${why}`.trim(),
    schema,
    version,
    ...requestFor(call, entry, proposed),
    // The tool may let its own approvals pass unseen, but not those of the taint rule or a check.
    ...(why && { onExpiry: { approve: false } }),
  } as const;
  const decision = await scope.ask(key, question);
  if (!decision.approve) return deny(call, decision);

  const request = scope.entry(key)?.request;
  const isEdited = edited || decision.input !== undefined;
  const checked = await self.hold(checkInput(entry.validator, decision.input ?? shown));
  if ("problems" in checked)
    return call.refuse("invalid_input", (isEdited ? prompts.invalidEdit : prompts.invalidInput)(checked.problems));
  // What runs is what the person saw, so a check can now only refuse it.
  if (!(await review(call, entry, checked))) return undefined;
  const input = {
    ...checked,
    repaired: checked.repaired || (canonical(checked.json) !== canonical(call.part.input) && !isEdited),
  };
  // The same arguments may mean something else under another schema, so an approval does not carry over to one.
  // A transform may give another value every time, so it is only held against the first approval.
  const length = key.endsWith("/again") ? version.indexOf(".") : undefined;
  const isChanged = request?.version?.slice(0, length) !== version.slice(0, length);
  const isStale = scope.entry(`${key}/again`) || (isChanged && !call.hasStarted);
  return isStale
    ? approve(call, entry, `${key}/again`, input.json, { edited: isEdited })
    : { entry, input, edited: isEdited };
}

/** Hashes of a tool's schema, and of what its code makes of some arguments. Defaults are left out: they may be random. */
async function versionOf({ validator }: Entry, schema: JsonObject, input: Json): Promise<string> {
  const shape = JSON.parse(JSON.stringify(schema, (key, value) => (key === "default" ? undefined : value)));
  const { value } = encode((await validator.check(toJson(input))).value);
  return [shape, within(value, input)].map((part) => hash(canonical(part), 12)).join(".");
}

/** A value without the fields that `given` does not have. */
function within(value: unknown, given: unknown): unknown {
  if (typeof value !== "object" || !value || typeof given !== "object" || !given) return value;
  return Object.fromEntries(Object.entries(given).map(([key, item]) => [key, within(Object(value)[key], item)]));
}

function deny(call: Call, { expired, reason }: StoredDecision): undefined {
  return call.refuse("denied", expired ? call.self.agent.prompts.expired() : fixed.denied(reason));
}

/** A call of a tool that is not there gets an error. If a person has been asked, and has not said no, it waits for the tool. */
async function missing(call: Call, approvalKey: string): Promise<undefined> {
  const { self, scope, key, part } = call;
  let asked = scope.entry(`question/${call.index}`) ? `question/${call.index}` : approvalKey;
  while (scope.entry(`${asked}/again`)) asked += "/again";
  const { request } = scope.entry(asked) ?? {};
  const inside = `${scope.place(key).path}/`;
  const hasAskedInside = () =>
    [...scope.execution.journal.state.entries].some(([path, { request }]) => request && path.startsWith(inside));
  if (!request && !(call.hasStarted && hasAskedInside()))
    return call.refuse(
      "unknown_tool",
      self.agent.prompts.unknownTool(
        part.toolName,
        self.agent.tools.names.filter((name) => call.isDirect || !self.agent.tools.get(name)?.tool.hidden),
      ),
    );

  const isDecided = scope.entry(asked)?.outcome || (request?.expiresAt ?? Infinity) <= scope.execution.host.now();
  const decision = request && isDecided ? await scope.ask(asked, request) : undefined;
  if (decision?.answer !== undefined) return call.succeed({ output: decision.answer });
  if (decision && !decision.approve) return deny(call, decision);
  const message = `The tool "${part.toolName}" is gone, and a call of it is waiting. Restore it, or list that name in the aliases of its successor.`;
  return scope.block(
    key,
    toFailure(new StepwellError("tool_missing", message)),
    decision ? undefined : request?.expiresAt,
  );
}
