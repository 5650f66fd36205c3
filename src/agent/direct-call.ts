import type { CallResult } from "../context/results.ts";
import { givenBy } from "../context/results.ts";
import type { Scope } from "../engine/scope.ts";
import { StepwellError, toError, toFailure } from "../journal/errors.ts";
import type { Outcome } from "../journal/events.ts";
import { isObject, type JsonObject, toJson } from "../journal/json.ts";
import { hash } from "../journal/text.ts";
import type { ToolCallPart } from "../model/messages.ts";
import { Call, type Caller } from "./call.ts";
import { clearAndExecute } from "./execute.ts";
import { LockQueue } from "./locks.ts";
import { defaultPrompts } from "./prompts.ts";
import type { Toolset } from "./toolset.ts";

/** Calls tools for a workflow's code, under the schemas, policies, approvals and middleware that a model's calls meet. */
export class DirectCalls {
  readonly #frame: Caller["frame"];
  readonly #agent: Caller["agent"];
  readonly #locks: LockQueue;
  /** Locks are handed out in the order of the calls. */
  #last: Promise<unknown> = Promise.resolve();

  /** Without tools of its own, a workflow has those of the agent that called it. */
  constructor(frame: Caller["frame"], own: Toolset, onInDoubt: "ask" | "report" | undefined) {
    const { tools = own, prompts = defaultPrompts, middleware = [] } = frame.agent ?? {};
    this.#frame = frame;
    this.#locks = frame.locks ?? new LockQueue();
    this.#agent = {
      tools: own.names.length > 0 ? own : tools,
      prompts,
      middleware,
      onInDoubt: onInDoubt ?? frame.agent?.onInDoubt,
    };
  }

  async list(): Promise<{ name: string; description?: string; inputSchema: object }[]> {
    const all = await this.#frame.scope.execution.hold(this.#agent.tools.definitions(this.#frame.run.deps));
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
    const { value: part } = await scope.memo<ToolCallPart>(
      "made",
      () => ({ type: "tool-call", toolCallId, toolName, input }),
      "direct",
    );
    const call = new Call(this.#callerAt(scope), scope, part as ToolCallPart, 0, true);
    if (!scope.entry(call.key)?.outcome) await this.#run(call);
    // One more entry, since results are not always handed over in the order in which they were stored.
    await scope.memo("done", () => undefined);
    const { value, error } = Object(scope.entry(call.key)).outcome as Outcome<CallResult>;
    if (error) throw toError(error);
    return toJson(givenBy(value));
  }

  #callerAt(scope: Scope): Caller {
    return {
      agent: this.#agent,
      frame: { ...this.#frame, scope, saga: undefined },
      transcript: { messages: [], turns: [] },
      hold: (work) => scope.execution.hold(work),
      offer: async () => ({ hidden: [] }),
    };
  }

  async #run(call: Call): Promise<void> {
    const locking = this.#last.then(() => call.lock());
    this.#last = locking.catch(() => {});
    await call.self.hold(locking).then(
      (lock) => this.#locks.add(lock, (before) => clearAndExecute(call, before)),
      (error) => call.fail(toFailure(error)),
    );
  }
}
