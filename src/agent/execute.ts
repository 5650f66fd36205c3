import { type CallResult, toCallResult, toToolOutput } from "../context/results.ts";
import { toMillis } from "../engine/duration.ts";
import { onceKey } from "../engine/once.ts";
import type { Attempt, StepOptions } from "../engine/step.ts";
import { messageOf, nothingHappened, ToolError, toFailure } from "../journal/errors.ts";
import { asText, isObject, unencodable } from "../journal/json.ts";
import type { Asking, ToolContext } from "../tool/tool.ts";
import { stepAsking } from "./asking.ts";
import type { Call } from "./call.ts";
import { enterChild } from "./child.ts";
import { type Cleared, clear, requestFor } from "./clearance.ts";
import type { Definition } from "./frame.ts";
import type { ToolCall } from "./options.ts";
import { waitFor } from "./policy.ts";

/** Gives a call its result. It can be approved while it waits for the calls `before` it. */
export async function clearAndExecute(call: Call, before: Promise<unknown>): Promise<void> {
  try {
    const cleared = await clear(call);
    await before;
    if (cleared) await execute(call, cleared);
  } catch (error) {
    call.fail(toFailure(error));
  }
}

/** Runs a call that has been cleared: as a step, as a sub-agent, or as a question to a person. */
async function execute(call: Call, cleared: Cleared): Promise<void> {
  const { self, scope, key, label } = call;
  const { entry, input, edited } = cleared;
  const { tool, name, child } = entry;
  const isNew = !self.frame.books.ledger.isCounted(scope.place(key));
  let wait = 0;
  await self.frame.budget.admit(scope.place(key), name, () => {
    wait = isNew ? rateWait(call, cleared) : 0;
    return wait === 0;
  });
  if (wait > 0) return call.refuse("call_rate_limited", self.agent.prompts.rateLimited(Math.ceil(wait / 1000)));

  if (tool.risk && tool.risk !== "low") label.meta.risk = tool.risk;
  if (tool.untrusted) label.meta.untrusted = tool.untrusted === true || "on-error";
  if (child && Object(tool).sealed) label.meta.sealed = true;
  if (tool.computed) label.meta.computed = true;
  if (tool.pin) label.meta.pin = true;
  if (input.repaired) label.meta.repaired = true;
  if (edited)
    scope.settle(
      `edit/${call.index}`,
      { kind: "notice" },
      { value: self.agent.prompts.edited(name, asText(input.json)) },
    );
  if (child) return delegate(call, cleared, child);
  if (!tool.execute) return askPerson(call, cleared);
  const work = (attempt: Attempt, asking: Asking) => perform(call, cleared, call.context(attempt, asking));
  await stepAsking({ budget: self.frame.budget, scope }, key, work, stepOptions(call, cleared));
}

function rateWait({ self, scope }: Call, { entry: { name, tool } }: Cleared): number {
  const { policies, books } = self.frame;
  const now = scope.execution.host.now();
  const own = tool.rateLimit ? waitFor(tool.rateLimit, books.ledger.of(undefined).callsOf.get(name), now) : 0;
  return Math.max(
    own,
    ...policies.map(({ rateLimit, tally }) => (rateLimit ? waitFor(rateLimit, tally.calls, now) : 0)),
  );
}

function stepOptions(call: Call, cleared: Cleared): StepOptions {
  const { agent, frame } = call.self;
  const { entry, input, edited } = cleared;
  const { tool, name } = entry;
  const { once, reconcile } = tool;
  const repeated = (first: unknown): CallResult => ({ ...(first as CallResult), repeat: true });
  return {
    ...call.label,
    effect: tool.effect ?? "write",
    input: input.repaired || edited ? input.json : undefined,
    timeout: tool.timeout === undefined ? undefined : toMillis(tool.timeout, "timeout"),
    lazy: true,
    once: once && { ...onceKey([name], once(input.value, frame.run), [input.value, frame.run.userId]), repeated },
    onInDoubt: agent.onInDoubt,
    about: { tool: name, toolCallId: call.part.toolCallId, input: input.json },
    reported: (output) => ({ output: output === undefined ? agent.prompts.happened() : output }),
    reconcile:
      reconcile &&
      (async (attempt) => {
        const found = await reconcile(input.value, call.context(attempt));
        return isObject(found) && "output" in found
          ? { output: await resultOf(call, cleared, found.output) }
          : (found as null);
      }),
  };
}

async function perform(call: Call, cleared: Cleared, ctx: ToolContext): Promise<CallResult> {
  const output = await throughMiddleware(call, cleared, ctx, async ({ input }) => {
    const result = cleared.entry.tool.execute?.(input, ctx);
    if (!isAsyncIterable(result)) return result;
    // As in the AI SDK, all that a tool yields but the last is progress.
    let last: unknown;
    for await (last of result);
    return last;
  });
  return await resultOf(call, cleared, output);
}

const isAsyncIterable = (value: unknown): value is AsyncIterable<unknown> => Symbol.asyncIterator in Object(value);

async function throughMiddleware(
  call: Call,
  { entry, input }: Cleared,
  ctx: ToolContext,
  run: (call: ToolCall) => Promise<unknown>,
): Promise<unknown> {
  let started = false;
  let finished = false;
  const innermost = async (toolCall: ToolCall) => {
    started = true;
    const output = await run(toolCall);
    // Middleware may give the result another shape, which the tool's own test would not know.
    call.isUntrusted ||= typeof entry.tool.untrusted === "function" && entry.tool.untrusted(output);
    finished = true;
    return output;
  };
  const chain = call.self.agent.middleware.reduceRight((next, middleware): typeof innermost => {
    return middleware.wrapTool
      ? async (given) => middleware.wrapTool?.(given, (changed = given) => next(changed), ctx)
      : next;
  }, innermost);
  try {
    return await chain({
      toolName: entry.name,
      toolCallId: call.part.toolCallId,
      input: input.value,
      tool: entry.tool,
      isDirect: call.isDirect,
    });
  } catch (error) {
    // Whether anything happened is a fact about the tool, whatever middleware throws before or after it.
    if (!started) throw nothingHappened(error) ? error : new ToolError(messageOf(error), { cause: error });
    throw finished && nothingHappened(error) ? new Error(messageOf(error), { cause: error }) : error;
  }
}

async function resultOf({ part, isUntrusted }: Call, { entry, input }: Cleared, output: unknown): Promise<CallResult> {
  try {
    const result = await toCallResult(output);
    const { untrusted } = entry.tool;
    if (isUntrusted ?? (typeof untrusted === "function" && untrusted(output))) result.untrusted = true;
    if (!entry.tool.toModelOutput) return result;
    const shown = await entry.tool.toModelOutput({ toolCallId: part.toolCallId, input: input.value, output });
    return shown === undefined ? result : { ...result, shown: await toToolOutput(shown) };
  } catch (error) {
    throw unencodable(error);
  }
}

/** The call is a scope of the same journal, so a request, a limit or a cancellation reaches through it. */
async function delegate(call: Call, cleared: Cleared, child: Definition): Promise<void> {
  const { self, scope, key, label } = call;
  const { execution } = scope;
  await scope.scope(
    key,
    async (inner) => {
      // The run may park while the child waits, but not while middleware is at work around it.
      let leave = execution.enter();
      try {
        const output = await throughMiddleware(call, cleared, call.context(), async ({ input }) => {
          const given = input === cleared.input.value ? cleared.input.json : input;
          const stored = await child.accept(child.input ? given : Object(given).task, execution.host.id);
          leave();
          // What a script calls takes its turn among this turn's calls, unless it would then wait for itself.
          const frame = {
            ...self.frame,
            scope: inner,
            delegated: true,
            locks: cleared.entry.tool.lock ? undefined : call.locks,
          };
          const { text, output } = await enterChild(child, stored, frame).finally(() => (leave = execution.enter()));
          return output === undefined ? text : output;
        });
        return await resultOf(call, cleared, output);
      } finally {
        leave();
      }
    },
    { kind: label.kind, meta: { ...label.meta, runs: child.kind, name: child.name } },
  );
}

async function askPerson(call: Call, cleared: Cleared): Promise<void> {
  const { entry, input } = cleared;
  const asked = Object(input.json).question;
  const question = typeof asked === "string" ? asked : `What is the result of ${entry.name}?`;
  const request = { kind: "question", question, ...requestFor(call, entry, input.json) } as const;
  const { answer, reason, expired } = await call.scope.ask(`question/${call.index}`, request);
  if (answer !== undefined) call.succeed(await call.self.hold(resultOf(call, cleared, answer)));
  else call.refuse("denied", call.self.agent.prompts.unanswered(expired ? "nobody replied in time." : reason));
}
