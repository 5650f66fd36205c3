import { AsyncLocalStorage } from "node:async_hooks";
import type { Reconciled } from "../engine/doubt.ts";
import { type Duration, toMillis } from "../engine/duration.ts";
import { onceKey } from "../engine/once.ts";
import type { Scope } from "../engine/scope.ts";
import type { Attempt } from "../engine/step.ts";
import { StepwellError, toError } from "../journal/errors.ts";
import type { Effect, Outcome } from "../journal/events.ts";
import { type Json, toJson } from "../journal/json.ts";
import type { Parsed, Schema } from "../tool/infer.ts";
import type { Awaitable, RunContext } from "../tool/tool.ts";
import type { Budget } from "./budget.ts";
import { checkOptions } from "./checks.ts";
import { enterChild } from "./child.ts";
import { type Frame, type Result, requireDefinition, type Typed } from "./frame.ts";
import type { Saga } from "./saga.ts";
import { type AskOptions, askUntilValid } from "./workflow-ask.ts";

/** How a workflow's step is run. */
export interface StepOptions<T = unknown> {
  /** What repeating it would do. Default `"write"`, which is never repeated unasked. */
  effect?: Effect;
  timeout?: Duration;
  /** A business key. This step of this workflow, in any run on the store, then gets the first result for that key. */
  once?: string | number;
  /** What the step acts on. It is journaled, shown if the step is in doubt, and must be the same for one `once` key. */
  input?: unknown;
  /** Finds out whether an interrupted write took effect. */
  reconcile?(attempt: Attempt): Awaitable<Reconciled<T>>;
  /** Overrides the workflow's. `"report"` makes the step throw. */
  onInDoubt?: "ask" | "report";
  /** Undoes the completed step if the workflow fails. It is a step itself, with the same effect. */
  compensate?(result: T, attempt: Attempt): unknown;
}

/** The durable primitives. Outside them a workflow's code must be deterministic, because a resumed run passes through it again. */
export interface WorkflowContext<Deps = unknown> extends RunContext<Deps> {
  /** Does a piece of work once. Its result is kept as JSON, and its error is kept too. */
  step<T>(key: string, work: (attempt: Attempt) => Awaitable<T>, options?: StepOptions<T>): Promise<T>;
  /** Groups steps under a key. Once finished, it is not entered again. */
  scope<T>(key: string, body: (ctx: WorkflowContext<Deps>) => Awaitable<T>): Promise<T>;
  /** Waits without holding a process. */
  sleep(key: string, duration: Duration): Promise<void>;
  /** Runs an agent or a workflow as part of this run, and throws if it fails. */
  run<Input, Output>(key: string, runnable: Typed<Input, Output>, input: Input): Promise<Result<Output>>;
  /** Waits for a person's answer. Throws if they decline to give one. */
  ask<const S extends Schema>(key: string, options: AskOptions<S>): Promise<Parsed<S>>;
}

/** The step whose work the current code is part of. */
const inStep = new AsyncLocalStorage<{ runId: string; path: string }>();
/** The workflow scope whose body the current code is part of, so that a `ctx` from outside it still means that scope. */
const inScope = new AsyncLocalStorage<{ owner: object; scope: Scope }>();

const STEP_OPTIONS = ["effect", "timeout", "once", "input", "reconcile", "onInDoubt", "compensate"];

type WorkflowFrame = Frame & { budget: Budget; saga: Saga };

type Workflow = { name: string; onInDoubt?: "ask" | "report" };

/** Runs the body of a workflow, or of one of its scopes. */
export function enterBody<T>(workflow: Workflow, frame: WorkflowFrame, body: (ctx: WorkflowContext) => T): T {
  return inScope.run({ owner: frame.saga, scope: frame.scope }, body, contextFor(workflow, frame));
}

function contextFor(workflow: Workflow, frame: WorkflowFrame): WorkflowContext {
  const { run, saga, budget } = frame;
  const { execution } = frame.scope;
  const { runId } = run;
  const within = <T>(path: string, work: () => T): T => inStep.run({ runId, path }, work);
  const here = (): Scope => {
    const ambient = inScope.getStore();
    return ambient?.owner === saga ? ambient.scope : frame.scope;
  };

  /** Keys are escaped, so that none can pass for a path. */
  function keyOf(key: string): string {
    const outer = inStep.getStore();
    if (outer?.runId === runId) {
      const message = `"${key}" was started inside the step "${outer.path}". A step cannot hold primitives: make it a ctx.scope().`;
      throw new StepwellError("nested_primitive", message, { value: key });
    }
    if (typeof key !== "string" || key === "" || key.length > 500) {
      throw new StepwellError("invalid_key", `A key is text of 1 to 500 characters, not ${JSON.stringify(key)}.`, {
        value: key,
      });
    }
    // Requests to raise a limit are kept under that name.
    if (key === "limit") return "%6Cimit";
    return key.toWellFormed().replaceAll("%", "%25").replaceAll("/", "%2F");
  }

  async function nest<T>(
    key: string,
    label: Parameters<Scope["scope"]>[2],
    body: (inner: Scope) => unknown,
  ): Promise<T> {
    const scope = here();
    const stored = scope.entry(key)?.outcome;
    // A child workflow that failed has undone its own steps.
    if (stored && !(stored.error && label.kind !== "scope")) saga.skip(scope, key, () => scope.revisit(key, body));
    return unwrap(await scope.scope<T>(key, body, label));
  }

  return {
    ...run,

    async step<T>(given: string, work: (attempt: Attempt) => Awaitable<T>, options: StepOptions<T> = {}) {
      const [key, scope] = [keyOf(given), here()];
      const { path } = scope.place(key);
      checkOptions(options, STEP_OPTIONS, `the step "${path}"`);
      const { effect = "write", timeout, once, reconcile, compensate, onInDoubt = workflow.onInDoubt } = options;
      if (typeof work !== "function" || !["read", "idempotent", "write"].includes(effect)) {
        const message = `The step "${path}" needs a function, and an effect that is "read", "idempotent" or "write".`;
        throw new StepwellError("invalid_option", message, { value: effect });
      }
      const input = toJson(options.input);
      const claim = once === undefined ? undefined : onceKey([workflow.name, given], once, [input, run.userId]);
      if (compensate) {
        const undo = (result: unknown, attempt: Attempt) =>
          within(path, () => compensate(toJson(result) as T, attempt));
        saga.add({ path, effect, onceKey: claim?.key, run: undo });
      }
      const outcome = await budget.step<T>(scope, key, (attempt) => within(path, () => work(attempt)), {
        kind: "step",
        meta: compensate && { undoable: true },
        effect,
        input,
        timeout: timeout === undefined ? undefined : toMillis(timeout, `The timeout of step "${path}"`),
        once: claim && { ...claim, repeated: (first) => first },
        reconcile: reconcile && ((attempt) => within(path, () => reconcile(attempt))),
        onInDoubt,
        about: { input },
      });
      return unwrap(outcome);
    },

    async scope<T>(key: string, body: (ctx: WorkflowContext) => Awaitable<T>) {
      return nest<T>(keyOf(key), { kind: "scope" }, (scope) => enterBody(workflow, { ...frame, scope }, body));
    },

    async sleep(key, duration) {
      await here().sleep(keyOf(key), toMillis(duration, `The sleep "${key}"`));
    },

    async run<Input, Output>(key: string, runnable: Typed<Input, Output>, input: Input) {
      const child = requireDefinition(runnable);
      return nest<Result<Output>>(keyOf(key), { kind: child.kind, meta: { name: child.name } }, async (inner) => {
        const stored = await execution.hold(child.accept(input, execution.host.id));
        return enterChild(child, stored, { ...frame, scope: inner });
      });
    },

    async ask<const S extends Schema>(given: string, options: AskOptions<S>) {
      return askUntilValid(here(), keyOf(given), options) as Promise<Parsed<S>>;
    },
  };
}

/** The code gets a copy, so that changing it cannot change what the journal holds. */
function unwrap<T>({ value, error }: Outcome<T>): T {
  if (error) throw toError(error);
  return toJson(value) as Json as T;
}
