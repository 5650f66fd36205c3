import type { Outcome } from "../../util/errors.ts";
import { StepwellError, toError, toFailure } from "../../util/errors.ts";
import { hash } from "../../util/hash.ts";
import type { JsonObject } from "../../util/json.ts";
import { isObject, toJson } from "../../util/json.ts";
import { PendingCall } from "../call/call.ts";
import type { OwnFrame, ToolOwner } from "../call/definition.ts";
import { LockQueue } from "../call/definition.ts";
import { composeMiddleware, NO_HOOKS } from "../call/middleware.ts";
import { defaultPrompts } from "../call/prompts.ts";
import { runCall } from "../call/run-call.ts";
import type { Scope } from "../engine/scope.ts";
import type { StepState } from "../journal/state.ts";
import type { ToolCallPart } from "../model/messages.ts";
import { resultValue } from "../thread/results.ts";
import type { CallResult } from "../thread/values.ts";
import type { Toolset } from "../tool/toolset.ts";

/** Calls tools for a workflow's code, under the schemas, policies, approvals and middleware that a model's calls meet. */
export class DirectCalls {
  readonly #frame: OwnFrame & { saga?: undefined };
  readonly #owner: ToolOwner;
  readonly #locks: LockQueue;
  /** Locks are handed out in the order of the calls. */
  #last: Promise<unknown> = Promise.resolve();

  /** Without tools of its own, a workflow has those of the agent that called it. */
  constructor(frame: OwnFrame, own: Toolset, onInDoubt: "ask" | "report" | undefined) {
    const { tools = own, prompts = defaultPrompts, middleware = [] } = frame.agent ?? {};
    const { guards, direct } = frame.inherited;
    const hooks =
      direct.length > 0
        ? composeMiddleware([...new Set([...middleware, ...direct])], { guards, direct: [] })
        : (frame.agent?.hooks ?? NO_HOOKS);
    // The steps of a workflow that is called as a tool are not this workflow's to undo.
    this.#frame = { ...frame, saga: undefined };
    this.#locks = frame.locks ?? new LockQueue();
    this.#owner = {
      tools: own.names.length > 0 ? own : tools,
      prompts,
      hooks,
      onInDoubt: onInDoubt ?? frame.agent?.onInDoubt,
    };
  }

  async list(): Promise<{ name: string; description?: string; inputSchema: object }[]> {
    const all = await this.#frame.scope.execution.hold(this.#owner.tools.definitions(this.#frame.run.deps));
    return all.flatMap((tool) =>
      tool.type === "function" ? { name: tool.name, description: tool.description, inputSchema: tool.inputSchema } : [],
    );
  }

  async call(outer: Scope, key: string, toolName: string, given: unknown = {}): Promise<unknown> {
    const scope = outer.at(key);
    const input = toJson(given) as JsonObject;
    if (!isObject(input)) throw new StepwellError("invalid_input", `The arguments of ${toolName} must be an object.`);
    const toolCallId = `call_${hash(`${this.#frame.run.runId} ${scope.path}`, 12)}`;
    // The call is the one that was first made here, whatever the code now passes.
    const made = await scope.memo<ToolCallPart>(
      "made",
      () => ({ type: "tool-call", toolCallId, toolName, input }),
      "direct",
    );
    const call = new PendingCall(
      { agent: this.#owner, frame: { ...this.#frame, scope } },
      scope,
      made.value as ToolCallPart,
      0,
    );
    scope.execution.skipped.reach(scope.place(call.key).path);
    if (!scope.lookUp(call.key)?.outcome) await this.#run(call);
    // One more step, since results are not always delivered in the order in which they were stored.
    await scope.memo("done", () => undefined);
    const { value, error } = (scope.lookUp(call.key) as StepState).outcome as Outcome<CallResult>;
    if (error) throw toError(error);
    return toJson(resultValue(value));
  }

  async #run(call: PendingCall): Promise<void> {
    const locking = this.#last.then(() => call.lock());
    this.#last = locking.catch(() => {});
    await call.scope.execution.hold(locking).then(
      (lock) => this.#locks.add(lock, (before) => runCall(call, this.#locks, before)),
      (error) => call.fail(toFailure(error)),
    );
  }
}
