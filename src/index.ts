import {
  defaultModel,
  type EmbedderSource,
  embedder,
  type ModelSource,
  model,
  runtimeModel,
} from "./adapters/providers/names.ts";
import type { LoopOptions } from "./core/agent/define.ts";
import { defineAgent } from "./core/agent/define.ts";
import type { RunnableOptions } from "./core/call/definition.ts";
import type { Middleware } from "./core/call/middleware.ts";
import type { ContextOptions } from "./core/context/options.ts";
import type { Runtime } from "./core/runtime/runtime.ts";
import type { AgentInput } from "./core/thread/input.ts";
import type { AnyData, DataOf, Declared, DepsOf, NeedOfTools, Readable } from "./core/tool/needs.ts";
import type { Accepted, Parsed, Schema } from "./core/tool/schema.ts";
import type { Tools } from "./core/tool/toolset.ts";
import type { Finished, WorkflowContext } from "./core/workflow/context.ts";
import { defineWorkflow } from "./core/workflow/define.ts";
import type { Duration } from "./util/duration.ts";
import type { Runnable } from "./wiring/runnable.ts";
import { toRunnable } from "./wiring/runnable.ts";
import type { RuntimeOptions as Options } from "./wiring/runtime.ts";
import { openRuntime } from "./wiring/runtime.ts";

export type { StopCondition, ToolCall, Turn } from "./core/call/middleware.ts";
export type { ApprovalRule, Request, RunStatus } from "./core/journal/events.ts";
export type { Store } from "./core/journal/store.ts";
export type { Usage } from "./core/journal/usage.ts";
export type { Budget, BudgetUsage } from "./core/limits/budgets.ts";
export type { Limits } from "./core/limits/limits.ts";
export type { Message, Reply } from "./core/model/messages.ts";
export type { Model, ModelRequest, ModelSettings } from "./core/model/model.ts";
export type { ApprovalGrant } from "./core/policy/grants.ts";
export type { PolicyOptions as Policy } from "./core/policy/rules.ts";
export type { DecisionRecord } from "./core/runtime/audit.ts";
export type { Decision } from "./core/runtime/decide.ts";
export type { ForkOptions } from "./core/runtime/fork.ts";
export type { LiveRun } from "./core/runtime/live.ts";
export type { RewindOptions } from "./core/runtime/rewind.ts";
export type { RunOptions } from "./core/runtime/runtime.ts";
export type { Schedule, ScheduleOptions } from "./core/runtime/schedules/schedule.ts";
export type { SignalOptions, SignalResult } from "./core/runtime/signals.ts";
export type { OperatorOptions, PostOptions, Takeover } from "./core/runtime/takeover.ts";
export type { RunEvent } from "./core/thread/events.ts";
export type { RunOutcome } from "./core/thread/outcome.ts";
export type { ListedRun, Run } from "./core/thread/run.ts";
export type { Reminder } from "./core/tool/reminders.ts";
export { type Progress, type RunContext, type Tool, type ToolContext, tool } from "./core/tool/tool.ts";
export type { Tools } from "./core/tool/toolset.ts";
export { StepwellError, ToolError } from "./util/errors.ts";
export {
  type AgentInput,
  type Duration,
  type Middleware,
  type ModelSource,
  model,
  type Runnable,
  type Runtime,
  type WorkflowContext,
};

/** The options of `agent()`. */
export interface AgentOptions<T extends Tools = Tools, In = Schema, Out = Schema, Deps = unknown, Data = AnyData>
  extends Omit<LoopOptions<T, Deps, Data>, "context"> {
  /** How the prompt is kept small. The defaults already handle long runs. */
  context?: ContextOptions<Deps, ModelSource, EmbedderSource>;
  /**
   * The agent's model. The default is the model of the agent that calls it as a tool, then a model of the provider
   * whose API key is in the environment, then `"local"`.
   */
  model?: ModelSource;
  /** The schema of the input. Without it, the input is text, the parts of a message, or messages. */
  inputSchema?: In;
  /** Makes the answer a value of this type, in `run.output`. */
  outputSchema?: Out;
}

/** The options of `workflow()`. */
export interface WorkflowOptions<In, Out, Input, Output, Deps, Data = AnyData> extends RunnableOptions {
  inputSchema?: In;
  outputSchema?: Out;
  /**
   * The tools that `ctx.call` can call. By default, a workflow that is used as a tool has the tools of the calling
   * agent.
   */
  tools?: Tools;
  /** Middleware for the workflow's input, its answer, its tool calls and every agent in it. */
  middleware?: readonly Middleware<Deps, Data>[];
  /**
   * The agents and workflows that this workflow runs. Their prices are then checked before a run, and their middleware
   * is notified of deletions.
   */
  uses?: readonly Runnable[];
  /** The workflow's code. Its return value becomes `run.output`. */
  run(
    input: Or<In, Parsed<In>, Input>,
    ctx: WorkflowContext<Deps, Data>,
  ): Output | Finished<Output> | PromiseLike<Output | Finished<Output>>;
}

/** The options of `createRuntime()`. */
export interface RuntimeOptions<Agents extends readonly Runnable[] = readonly Runnable[]>
  extends Options<ModelSource, DepsOf<Agents[number]>, Readable<DataOf<Agents[number]>>> {
  agents?: Agents;
}

type Or<S, IfGiven, Otherwise> = [S] extends [undefined] ? Otherwise : IfGiven;

/** Defines an agent: a model that uses tools in a loop until it has an answer. */
export function agent<
  T extends Tools = Record<never, never>,
  const In extends Schema | undefined = undefined,
  const Out extends Schema | undefined = undefined,
  Deps = unknown,
  Data = AnyData,
>(
  options: AgentOptions<T, In, Out, Deps, Data>,
): Runnable<
  Or<In, Accepted<In>, AgentInput>,
  Or<Out, Parsed<Out>, undefined>,
  Deps & NeedOfTools<T, "deps">,
  Declared<Data> & NeedOfTools<T, "data">
> {
  const own = options?.model === undefined ? undefined : model(options.model);
  return toRunnable(
    defineAgent(
      (options?.context ? { ...options, context: withModels(options.context) } : options) as LoopOptions,
      own,
      () => model(defaultModel().name),
    ),
    options.inputSchema,
  );
}

function withModels<Deps>(context: ContextOptions<Deps, ModelSource, EmbedderSource>): ContextOptions<Deps> {
  const { summaryModel, toolSearch } = context;
  if (typeof context !== "object") return context;
  return {
    ...context,
    summaryModel: summaryModel === undefined ? undefined : model(summaryModel),
    toolSearch:
      typeof toolSearch !== "object" ? toolSearch : { ...toolSearch, embedder: embedder(toolSearch.embedder) },
  };
}

/** Defines a workflow: ordinary async code whose steps survive a crash. */
export function workflow<
  const In extends Schema | undefined = undefined,
  const Out extends Schema | undefined = undefined,
  Input = unknown,
  Output = unknown,
  Deps = unknown,
  Data = AnyData,
>(
  options: WorkflowOptions<In, Out, Input, Output, Deps, Data>,
): Runnable<Or<In, Accepted<In>, Input>, Or<Out, Parsed<Out>, Output>, Deps, Declared<Data>> {
  return toRunnable(defineWorkflow(options as Parameters<typeof defineWorkflow>[0]), options.inputSchema);
}

/** Creates a runtime on a store, where runs can pause, survive a crash and continue a conversation. */
export async function createRuntime<Agents extends readonly Runnable[]>(
  options?: RuntimeOptions<Agents>,
): Promise<Runtime>;
export async function createRuntime(options: RuntimeOptions = {}): Promise<Runtime> {
  return openRuntime({ ...options, model: runtimeModel(options.model) }, undefined, { modelNamed: model });
}
