import { AsyncLocalStorage } from "node:async_hooks";
import { setTimeout as delay } from "node:timers/promises";
import { processThrottles } from "../adapters/stores/memory-throttles.ts";
import type { Definition, Typed } from "../core/call/definition.ts";
import { isBudgetRequest } from "../core/limits/budget-request.ts";
import { budgetReached, nestedAccount } from "../core/limits/current-account.ts";
import type { LiveRun } from "../core/runtime/live.ts";
import { live } from "../core/runtime/live.ts";
import type { RunOptions } from "../core/runtime/runtime.ts";
import type { RunEvent } from "../core/thread/events.ts";
import type { Run } from "../core/thread/run.ts";
import type { AnyData, Readable, StartArguments } from "../core/tool/needs.ts";
import type { Schema } from "../core/tool/schema.ts";
import type { Tool } from "../core/tool/tool.ts";
import { DEFINITION } from "../core/tool/tool.ts";
import { inMemoryObservers } from "./in-memory-observers.ts";
import { openRuntime } from "./runtime.ts";

/**
 * The options of `asTool()`. There is no `effect`, because the tools inside the agent or workflow declare their own.
 */
export type AsToolOptions = Pick<
  Tool,
  | "description"
  | "needsApproval"
  | "describe"
  | "expiry"
  | "risk"
  | "rateLimit"
  | "grounded"
  | "lock"
  | "aliases"
  | "toModelOutput"
  | "resultTokens"
  | "pin"
  | "upfront"
  | "untrusted"
  | "egress"
  | "computed"
  | "hidden"
  | "background"
> & {
  /**
   * Untrusted content that is read inside the tool does not taint the thread, unless the call fails or `untrusted` says
   * so.
   */
  sealed?: boolean;
};

/** An agent or a workflow: it can be run, nested in a workflow, and used as a tool. */
// biome-ignore lint/suspicious/noExplicitAny: `Runnable` alone stands for one of any input, output and deps
export interface Runnable<Input = any, Output = any, Deps = any, Data = AnyData>
  extends Typed<Input, Output, Deps, Data> {
  readonly name: string;
  readonly description: string | undefined;
  readonly inputSchema: Schema | undefined;
  /** Whether it is an agent with no `inputSchema`, which takes text and not any JSON. */
  readonly takesText: boolean;
  /**
   * Runs the agent or workflow in memory, and stores nothing. To pause, resume or continue a conversation, use
   * `createRuntime()`. Inside another run, it inherits that run's tenant, model function and budgets.
   */
  run(input: Input, ...options: StartArguments<RunOptions<Deps>, Data>): Promise<Run<Output>>;
  /** `run()`, with events. */
  stream(input: Input, ...options: StartArguments<RunOptions<Deps>, Data>): LiveRun<Output>;
  /**
   * Wraps the agent or workflow as a tool for another agent. The tool's input is the `inputSchema`, or `{ task }` if
   * there is none.
   */
  asTool(options?: AsToolOptions): Tool<unknown, Output, Deps, Readable<Data>>;
}

/** While this is set, `agent.run()` calls it in place of running. A replay sets it, since middleware may run an agent of its own. */
export const nestedRuns: {
  // Spelt out, because the published declarations must not need Node's types.
  run<T>(replacement: () => Promise<never>, body: () => T): T;
  getStore(): (() => Promise<never>) | undefined;
} = new AsyncLocalStorage<() => Promise<never>>();

const TASK = {
  type: "object",
  properties: {
    task: { type: "string", description: "The whole task. Nothing else of this conversation is passed on." },
  },
  required: ["task"],
};

/** Gives a definition its public face. */
export function toRunnable<Input, Output, Deps, Data>(
  definition: Definition,
  inputSchema: Schema | undefined,
): Runnable<Input, Output, Deps, Data> {
  const { description } = definition;
  const runnable: Runnable<Input, Output, Deps> = {
    [DEFINITION]: definition,
    name: definition.name,
    description,
    inputSchema,
    takesText: definition.kind === "agent" && !definition.input,
    run: (input, options = {}) => runInMemory(runnable, input, options),
    stream: (input, options = {}) => live((emit) => runInMemory(runnable, input, options, emit)),
    asTool: (options) =>
      Object.assign({ description, ...options, inputSchema: inputSchema ?? TASK }, { [DEFINITION]: definition }),
  };
  return runnable as Runnable<Input, Output, Deps, Data>;
}

/** Nothing can wake a run in a store that is about to vanish, so this waits through its sleeps and its background calls. */
async function runInMemory<Output>(
  runnable: Runnable,
  input: unknown,
  given: RunOptions,
  emit?: (event: RunEvent) => void,
): Promise<Run<Output>> {
  const intercept = nestedRuns.getStore();
  if (intercept) return intercept();
  const account = nestedAccount(given);
  const options = account ? { ...given, tenantId: account.payer.tenantId } : given;
  let finish: RunEvent | undefined;
  const onEvent = (event: RunEvent) => {
    if (event.type === "finish") finish = event;
    else emit?.(event);
  };
  const observers = inMemoryObservers.getStore();
  const runtime = await openRuntime({ store: ":memory:", onEvent: emit && onEvent, observers }, undefined, {
    mode: "transient",
    nestedAccount: account,
    throttles: processThrottles,
  });
  let run = await (emit ? runtime.stream(runnable, input, options).result : runtime.run(runnable, input, options));
  while (run.status === "paused" && run.wakeAt !== undefined && run.requests.length === 0 && !run.signals) {
    await delay(Math.min(Math.max(0, run.wakeAt - Date.now()), 2 ** 30), undefined, { signal: options.signal }).catch(
      () => {},
    );
    const again = { deps: options.deps, signal: options.signal };
    run = await (emit ? runtime.resumeStream(run.id, again).result : runtime.resume(run.id, again));
  }
  if (account?.shortfall && run.requests.some(isBudgetRequest)) throw budgetReached(account.shortfall);
  if (finish) emit?.(finish);
  return run;
}
