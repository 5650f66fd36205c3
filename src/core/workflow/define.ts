import { invalidOption, toError } from "../../util/errors.ts";
import type { Json } from "../../util/json.ts";
import { asText, toJson } from "../../util/json.ts";
import type { Definition, Frame, RunnableOptions, Schemas } from "../call/definition.ts";
import { childrenOf, readCommon, requireDefinition } from "../call/definition.ts";
import { closeDoubt, settledDoubts } from "../call/doubts.ts";
import { checkMiddleware, composeMiddleware, type Inherited, type Middleware } from "../call/middleware.ts";
import { Limiter, toCaps, UNLIMITED } from "../limits/limits.ts";
import { shareTaintRule } from "../policy/taint-rule.ts";
import { lacksOutput } from "../thread/outcome.ts";
import type { Result } from "../thread/values.ts";
import { parse } from "../tool/schema.ts";
import type { Tools } from "../tool/toolset.ts";
import { Toolset } from "../tool/toolset.ts";
import type { WorkflowContext } from "./context.ts";
import { Finished } from "./context.ts";
import { DirectCalls } from "./direct-calls.ts";
import { afterRun, checkAnswer, onInput, screenWorkflowInput } from "./hooks.ts";
import type { WorkflowFrame } from "./primitives.ts";
import { enterBody } from "./primitives.ts";
import { isRolledBack, rollbackOf, Saga } from "./saga.ts";

type Body = (input: never, ctx: WorkflowContext<never>) => unknown;

/** Checks a workflow's options. */
export function defineWorkflow(
  options: RunnableOptions &
    Schemas & { run: Body; uses?: readonly unknown[]; tools?: Tools; middleware?: readonly Middleware[] },
): Definition {
  const { name, description, owner, input, output, aliases } = readCommon("workflow", options, [
    "run",
    "uses",
    "tools",
    "middleware",
  ]);
  const { policy, onInDoubt, middleware = [] } = options;
  checkMiddleware(middleware, owner);
  const hooks = composeMiddleware(middleware);
  const tools = new Toolset([options.tools]);
  const toolsets = [tools, ...middleware.map((each) => new Toolset([each.tools]))];
  const children = [...[options.uses ?? []].flat().map(requireDefinition), ...toolsets.flatMap(childrenOf)];
  const caps = toCaps(options.limits ?? {});
  if (typeof options.run !== "function") throw invalidOption(`The ${owner} needs a run(input, ctx) function.`);
  const read = async (given: unknown) =>
    input ? parse(input, given, `The input of ${owner}`, "invalid_input") : given;
  const inheritedBelow = (outer: Inherited): Inherited =>
    middleware.length > 0 ? { ...outer, direct: [...outer.direct, ...middleware] } : outer;

  async function execute(stored: Json | undefined, outer: Frame & { saga?: Saga }): Promise<Result> {
    const { scope, thread, loader, inherited } = outer;
    const saga = new Saga(outer.saga);
    const frame: WorkflowFrame = {
      ...outer,
      limiter: new Limiter(scope, thread.ledger, caps, outer.limiter),
      policies: outer.policies.with([policy, ...middleware.map(({ policy }) => policy)], outer, name),
      inherited: inheritedBelow(inherited),
      onOutage: options.onOutage ?? outer.onOutage,
      saga,
    };
    const cause = rollbackOf(scope);
    if (cause && isRolledBack(scope)) throw await saga.rollBack(scope, cause);
    if (hooks.onDelete.length > 0) await outer.catchUp?.({ name, middleware });
    shareTaintRule(frame);
    const screened = await onInput(hooks.onInput, frame, stored);
    const given = await scope.execution.hold(read(screened));
    const isRoot = scope.id === undefined;
    if (isRoot) await loader.preload("history", thread.root, [options.run], 1);
    if (isRoot && thread.writes.doubts.size > 0)
      for (const doubt of await settledDoubts(frame)) closeDoubt(frame, doubt, false);
    const body = (ctx: WorkflowContext) => options.run(given as never, ctx as WorkflowContext<never>);
    // The body is contained, so that all of its branches have stopped before any step is undone.
    const { value, error } = await scope.contain<Result>(async (inner) => {
      let reply: Result<unknown> | undefined;
      const onReply = (result: Result<unknown>) => {
        reply = structuredClone(result);
      };
      const workflow = {
        names: [name, ...aliases],
        isRoot,
        onInDoubt,
        calls: new DirectCalls(frame, tools, onInDoubt),
        onReply: hooks.onOutput.length > 0 ? onReply : undefined,
      };
      const returned = await enterBody(workflow, { ...frame, scope: inner }, body);
      const made: Partial<Result<unknown>> = returned instanceof Finished ? returned.result : { output: returned };
      const isChecked = output && !lacksOutput(made);
      const checked = isChecked
        ? await scope.execution.hold(parse(output, made.output, `The output of ${owner}`, "invalid_output"))
        : made.output;
      const result = { text: made.text, output: checked, stopReason: made.stopReason } as Result;
      if (hooks.onOutput.length === 0) return result;
      return checkAnswer(hooks, { ...frame, scope: inner }, withText(toJson(result) as Partial<Result>), reply);
    }, cause !== undefined);
    const failure = cause ?? error;
    // An outage says nothing against the work that is done, so the run can be resumed with it.
    // An agent that has called this workflow would call it again, so it is told that some of the work may have happened.
    if (!cause && error && toError(error).isOutage)
      throw toError(outer.agent && saga.hasUndos ? { ...error, unsure: true } : error);
    if (failure) throw await saga.rollBack(scope, failure);
    const result = withText(value ?? {});
    if (hooks.afterRun.length > 0) await afterRun(hooks.afterRun, frame, screened, result);
    return result;
  }

  return {
    name,
    description,
    kind: "workflow",
    aliases,
    input,
    output,
    // What is stored is the input as it was given, so that a schema's transforms apply once, to the same value, on every pass.
    async accept(given) {
      const json = toJson(given);
      if (input) await read(toJson(json));
      return json;
    },
    async preflight(model, isCappedAbove) {
      const isCapped = isCappedAbove || (caps.usd ?? UNLIMITED) < UNLIMITED;
      for (const child of children) await child.preflight?.(model, isCapped);
    },
    screen:
      hooks.onInput.length > 0
        ? { run: (given, ctx) => screenWorkflowInput(hooks.onInput, given, ctx), timeLimit: caps.time }
        : undefined,
    ownMiddleware: middleware,
    inheritedBelow,
    middleware: [...middleware, ...children.flatMap((child) => child.middleware ?? [])],
    body: options.run,
    contents: () => ({ tools, children }),
    execute,
  };
}

const withText = ({ output, text = asText(output), stopReason }: Partial<Result>): Result => ({
  text,
  output,
  stopReason,
});
