import { toMillis } from "../../util/duration.ts";
import { incompleteError, messageOf, nothingHappened, ToolError, toError, toFailure } from "../../util/errors.ts";
import { asText, isObject, unencodable } from "../../util/json.ts";
import { isFulfilled } from "../engine/once.ts";
import { readRetries } from "../engine/retries.ts";
import type { Scope } from "../engine/scope.ts";
import type { Once } from "../engine/step.ts";
import { runStep } from "../limits/run-step.ts";
import { isScriptFailure } from "../thread/effects.ts";
import { describeIncomplete, isIncomplete } from "../thread/outcome.ts";
import { settle } from "../thread/records.ts";
import { toCallResult, toToolOutput } from "../thread/results.ts";
import type { CallResult } from "../thread/values.ts";
import type { ToolContext } from "../tool/tool.ts";
import { describeTool } from "../tool/toolset.ts";
import { awaitApproval, handleMissingTool, requestFor } from "./approval.ts";
import type { Allowed, PendingCall } from "./call.ts";
import type { Frame, LockQueue } from "./definition.ts";
import { enterChild, requireDefinition } from "./definition.ts";
import { prepareApproval } from "./prepare-approval.ts";
import { admit, catchUpOnRates } from "./rate-limits.ts";
import { besideTwins, joinTwin, pendingTwins } from "./twins.ts";

/**
 * Gives a call its result: it checks the arguments and the policy, waits for any approval, and executes the tool.
 * A call can be approved while it still waits for the calls `before` it, which hold its lock.
 */
export async function runCall(call: PendingCall, locks: LockQueue, before?: Promise<unknown>): Promise<void> {
  try {
    const loading = call.preloadMessages();
    if (loading) await loading;
    const allowed = await authorize(call);
    if (allowed) call.onAccepted?.("work");
    if (before) await before;
    if (allowed) await execute(call, allowed, locks);
  } catch (error) {
    call.fail(toFailure(error));
  }
}

/** If the call is not to run, it gets its result here. */
async function authorize(call: PendingCall): Promise<Allowed | undefined> {
  const { caller, scope, part, entry } = call;
  const { prompts } = caller.agent;
  const key = `approval/${call.index}`;
  if (!entry) return handleMissingTool(call);
  // A request that was made stands, whatever today's code would say.
  const asked = scope.lookUp(key)?.request;
  if (asked) {
    const input = { json: asked.input ?? part.input, value: undefined, repaired: false };
    await call.check(entry, input, "asked");
    return awaitApproval(call, entry, key, input);
  }

  const given = await call.input();
  if (!given) return call.refuse("invalid_input", prompts.notJson(part.unparsed ?? ""));
  if ("problems" in given) {
    // The model may never have looked this tool up, or may have lost sight of it.
    const unseen = ((await caller.hiddenTools?.()) ?? []).filter(({ name }) => name === entry.name).map(describeTool);
    return call.refuse("invalid_input", [prompts.invalidInput(given.problems), ...unseen].join("\n"));
  }
  const isNew = !call.hasStarted;
  const twins = isNew ? pendingTwins(call, entry) : [];
  if (twins.length > 0 && (await scope.execution.hold(joinTwin(call, entry, given, twins)))) return undefined;
  const checked = await scope.execution.hold(call.check(entry, given, isNew ? "new" : "approved"));
  if (checked.type === "deny") return call.refuse(checked.code, checked.message);
  const verdict = besideTwins(checked, entry, twins);
  const allowed = { entry, input: verdict.input };
  if (verdict.type === "allow" || !isNew) return allowed;
  // The tool will not run again for a key whose work is done, so there is nothing to approve.
  const onceKeys = call.onceKeys(allowed);
  if (onceKeys && (await isRepeat(caller.frame, scope.place(call.key).path, onceKeys))) return { ...allowed, onceKeys };
  const prepared = await prepareApproval(call, entry, verdict);
  if (prepared === "granted") return allowed;
  return awaitApproval(call, entry, key, verdict.input, { ...verdict, ...prepared });
}

/** Whether the call or step at a path will get an earlier one's result by its `once` key, and not run. */
export async function isRepeat({ scope, interceptor }: Frame, path: string, keys: Once["keys"]): Promise<boolean> {
  const { execution } = scope;
  const recorded = interceptor?.wasRepeat?.(path);
  return recorded ?? execution.useStore(() => isFulfilled(execution.journal.store, keys));
}

/** Runs a call within the limits: as a step, as a sub-agent, or as a question to a person. */
async function execute(call: PendingCall, allowed: Allowed, locks: LockQueue): Promise<void> {
  const { scope, key, meta } = call;
  const { frame, agent } = call.caller;
  const { limiter } = frame;
  const { entry, input, edited } = allowed;
  const { tool, name } = entry;
  const place = scope.place(key);
  const catchingUp = catchUpOnRates(call, entry);
  if (catchingUp) await catchingUp;
  for (let wait = limiter.waitForRoom("toolCalls", place); wait; wait = limiter.waitForRoom("toolCalls", place))
    await wait;
  const wait = admit(call, entry);
  if (wait > 0) return call.refuse("call_rate_limited", agent.prompts.rateLimited(Math.ceil(wait / 1000)));

  if (tool.risk && tool.risk !== "low") meta.risk = tool.risk;
  if (tool.untrusted) meta.untrusted = tool.untrusted === true || "on-error";
  if (entry.isRunnable && "sealed" in tool && tool.sealed) meta.sealed = true;
  if (tool.computed) meta.computed = true;
  if (tool.undoneByRewind) meta.undoneByRewind = true;
  if (tool.pin) meta.pin = true;
  if (input.repaired) meta.repaired = true;
  // The report of a background call says this, since a notice could land in the middle of a later turn.
  if (edited && !call.madeAt)
    settle(scope, `edit/${call.index}`, { kind: "notice" }, agent.prompts.edited(name, asText(input.json)));
  if (edited && call.madeAt) meta.edited = input.json;
  if (entry.isRunnable) return delegate(call, allowed, locks);
  if (!tool.execute) return askPerson(call, allowed);

  const { reconcile } = tool;
  const keys = allowed.onceKeys ?? call.onceKeys(allowed);
  await runStep(limiter, scope, key, {
    kind: "call",
    meta,
    // A crash leaves no doubt about a call on the client: its step only stores a request, or reads the reply.
    effect: tool.runsOn && tool.effect !== "read" ? "idempotent" : (tool.effect ?? "write"),
    input: input.repaired || edited ? input.json : undefined,
    timeout: tool.timeout === undefined ? undefined : toMillis(tool.timeout, "timeout"),
    retries: readRetries(tool, tool.effect ?? "write", name),
    lazy: true,
    once: keys && { keys, repeated },
    onInDoubt: agent.onInDoubt,
    about: { tool: name, toolCallId: call.part.toolCallId, input: input.json },
    reported: (output) => ({ output: output === undefined ? agent.prompts.happened() : output }),
    reconcile:
      reconcile &&
      (async (attempt) => {
        const found = await reconcile(input.value, call.context(attempt));
        return isObject(found) && "output" in found
          ? { output: await resultOf(call, allowed, found.output) }
          : (found as null);
      }),
    async work(step, asking) {
      if (allowed.onceKeys) throw new ToolError(agent.prompts.unapproved());
      const ctx = call.context(step, asking);
      const output = await throughMiddleware(call, allowed, ctx, async (input) => {
        const result = tool.execute?.(input, ctx);
        return isAsyncIterable(result) ? lastOf(result) : result;
      });
      return resultOf(call, allowed, output);
    },
  });
}

const repeated = (first: unknown): CallResult => ({ ...(first as CallResult), repeat: true });

const isAsyncIterable = (value: unknown): value is AsyncIterable<unknown> =>
  typeof value === "object" && value !== null && Symbol.asyncIterator in value;

/** As in the AI SDK, all that a tool yields but the last is progress. */
async function lastOf(values: AsyncIterable<unknown>): Promise<unknown> {
  let last: unknown;
  for await (last of values);
  return last;
}

function throughMiddleware(
  call: PendingCall,
  { entry, input }: Allowed,
  ctx: ToolContext,
  run: (input: unknown) => Promise<unknown>,
): Promise<unknown> {
  const { wrapTool } = call.caller.agent.hooks;
  if (!wrapTool) return run(input.value);
  const { name: toolName, tool } = entry;
  let [hasStarted, hasFinished] = [false, false];
  const given = { toolName, toolCallId: call.part.toolCallId, input: input.value, tool, isDirect: call.isDirect };
  return wrapTool(given, ctx, async (changed) => {
    hasStarted = true;
    const output = await run(changed.input);
    // Middleware may give the result another shape, which the tool's own test would not know.
    call.isUntrusted ||= typeof tool.untrusted === "function" && tool.untrusted(output);
    hasFinished = true;
    return output;
  }).catch((error) => {
    // Whether anything happened is a fact about the tool, whatever middleware throws before or after it.
    if (!hasStarted) throw nothingHappened(error) ? error : new ToolError(messageOf(error), { cause: error });
    throw hasFinished && nothingHappened(error) ? new Error(messageOf(error), { cause: error }) : error;
  });
}

async function resultOf(
  { part, isUntrusted }: PendingCall,
  { entry, input }: Allowed,
  output: unknown,
): Promise<CallResult> {
  const { untrusted, toModelOutput } = entry.tool;
  try {
    const result = await toCallResult(output);
    if (isUntrusted ?? (typeof untrusted === "function" && untrusted(output))) result.untrusted = true;
    const shown =
      toModelOutput &&
      (await toModelOutput.call(entry.tool, { toolCallId: part.toolCallId, input: input.value, output }));
    return shown === undefined ? result : { ...result, shown: await toToolOutput(shown) };
  } catch (error) {
    throw unencodable(error);
  }
}

/** The call is a scope of the same journal, so a request, a limit or a cancellation reaches through it. */
async function delegate(call: PendingCall, allowed: Allowed, locks: LockQueue): Promise<void> {
  const { execution } = call.scope;
  const { tool } = allowed.entry;
  const child = requireDefinition(tool);
  const body = async (scope: Scope) => {
    // The run may pause while the child waits, but not while middleware is running around it.
    execution.retain();
    try {
      const output = await throughMiddleware(call, allowed, call.context(), async (input) => {
        const given = input === allowed.input.value ? allowed.input.json : input;
        const stored = await child.accept(
          child.input ? given : (given as { task?: unknown } | null)?.task,
          execution.host.id,
        );
        execution.release();
        // What a script calls takes its turn among this turn's calls, unless it would then wait for itself.
        const frame = {
          ...call.caller.frame,
          scope,
          delegated: true,
          call: { toolCallId: call.part.toolCallId, toolName: allowed.entry.name },
          approvedBy: call.approvedBy,
          locks: tool.lock || call.isDirect ? undefined : locks,
        };
        const result = await enterChild(child, stored, frame).finally(() => execution.retain());
        const value = result.output === undefined ? result.text : result.output;
        if (!isIncomplete(result)) return value;
        // What a seal or `toModelOutput` keeps from the model stays out of the error too.
        const shown = call.meta.sealed || tool.toModelOutput ? "" : asText(value);
        const why = describeIncomplete("Its work", result.stopReason);
        throw incompleteError(call.caller.agent.prompts.incomplete(why, shown), result);
      });
      return await resultOf(call, allowed, output);
    } catch (error) {
      throw withWrites(call, error);
    } finally {
      execution.release();
    }
  };
  await call.scope.scope(call.key, body, { kind: "call", meta: { ...call.meta, runs: child.kind, name: child.name } });
}

/** A model that is told only of a failure assumes that nothing happened. Code gets the error as it is. */
function withWrites({ caller, scope, key, isDirect }: PendingCall, error: unknown): unknown {
  const writes = isDirect ? [] : caller.frame.thread.writes.inside(scope.place(key).path);
  const failure = toFailure(error);
  if (writes.length === 0 || isScriptFailure(failure)) return error;
  const listed = caller.agent.prompts.failedAfter(writes.map((each) => ({ ...each, input: asText(each.input) })));
  return toError({ ...failure, message: `${failure.message}\n${listed}`.toWellFormed() });
}

async function askPerson(call: PendingCall, allowed: Allowed): Promise<void> {
  const { scope } = call;
  const { entry, input } = allowed;
  const asked = isObject(input.json) && input.json.question;
  const question = typeof asked === "string" ? asked : `What is the result of ${entry.name}?`;
  const request = { kind: "question", question, ...requestFor(call, entry, input.json) } as const;
  const { answer, reason, expired } = await call.screened(await scope.ask(`question/${call.index}`, request));
  if (answer !== undefined) call.succeed(await scope.execution.hold(resultOf(call, allowed, answer)));
  else call.refuse("denied", call.caller.agent.prompts.unanswered(expired ? "nobody replied in time." : reason));
}
