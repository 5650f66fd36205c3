import { AsyncLocalStorage } from "node:async_hooks";
import { toMillis } from "../engine/duration.ts";
import { inLanes } from "../engine/lanes.ts";
import { onceKey } from "../engine/once.ts";
import type { Scope } from "../engine/scope.ts";
import type { Attempt } from "../engine/step.ts";
import { invalidOption, StepwellError, ToolError, toError, toFailure } from "../journal/errors.ts";
import type { Outcome } from "../journal/events.ts";
import { type Json, type JsonObject, toJson } from "../journal/json.ts";
import { textOf } from "../model/messages.ts";
import type { Parsed, Schema } from "../tool/infer.ts";
import type { Awaitable } from "../tool/tool.ts";
import type { Budget } from "./budget.ts";
import { checkOptions } from "./checks.ts";
import { runChild } from "./child.ts";
import { tainted } from "./clearance.ts";
import type { DirectCalls } from "./direct-call.ts";
import { type Frame, type Result, requireDefinition, type Typed } from "./frame.ts";
import { isReadOnly, mindsTaint } from "./policy.ts";
import type { Saga } from "./saga.ts";
import { type AskOptions, approveUntilValid, askUntilValid } from "./workflow-ask.ts";
import {
  type ChildOptions,
  Finished,
  type StepAttempt,
  type StepOptions,
  type WorkflowContext,
} from "./workflow-context.ts";

/** The step whose work the current code is part of. */
const inStep = new AsyncLocalStorage<{ runId: string; path: string }>();
/** The workflow scope whose body the current code is part of, so that a `ctx` from outside it still means that scope. */
const inScope = new AsyncLocalStorage<{ owner: object; scope: Scope }>();

const STEP_OPTIONS = ["effect", "timeout", "once", "input", "untrusted", "reconcile", "onInDoubt", "compensate"];

type WorkflowFrame = Frame & { budget: Budget; saga: Saga };

type Workflow = { name: string; isRoot: boolean; calls: DirectCalls; onInDoubt?: "ask" | "report" };

/** Runs the body of a workflow, or of one of its scopes. */
export function enterBody<T>(workflow: Workflow, frame: WorkflowFrame, body: (ctx: WorkflowContext) => T): T {
  return inScope.run({ owner: frame.saga, scope: frame.scope }, body, contextFor(workflow, frame));
}

function contextFor(workflow: Workflow, frame: WorkflowFrame): WorkflowContext {
  const { run, saga, budget } = frame;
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
    // A child workflow that failed has undone its own steps, and those below an agent are never undone.
    if (stored && label.kind !== "agent" && !(stored.error && label.kind !== "scope"))
      saga.skip(scope, key, () => scope.revisit(key, body));
    return unwrap(await scope.scope<T>(key, body, label));
  }

  return {
    ...run,

    async step<T>(given: string, work: (attempt: StepAttempt) => Awaitable<T>, options: StepOptions<T> = {}) {
      const [key, scope] = [keyOf(given), here()];
      const { path } = scope.place(key);
      checkOptions(options, STEP_OPTIONS, `the step "${path}"`);
      const {
        effect = "write",
        timeout,
        once,
        untrusted,
        reconcile,
        compensate,
        onInDoubt = workflow.onInDoubt,
      } = options;
      if (typeof work !== "function" || !["read", "idempotent", "write"].includes(effect)) {
        const message = `The step "${path}" needs a function, and an effect that is "read", "idempotent" or "write".`;
        throw invalidOption(message, effect);
      }
      const input = toJson(options.input);
      const clearance = effect === "read" ? undefined : clearStep({ ...frame, scope }, key, input);
      if (clearance) await clearance;
      const claim = once === undefined ? undefined : onceKey([workflow.name, given], once, [input, run.userId]);
      if (compensate) {
        const undo = (result: unknown, attempt: Attempt) =>
          within(path, () => compensate(toJson(result) as T, attempt));
        saga.add({ path, effect, onceKey: claim?.key, run: undo });
      }
      const told = (attempt: Attempt) => Object.assign(attempt, { tainted: frame.books.taint.at(path) !== undefined });
      const outcome = await budget.step<T>(scope, key, (attempt) => within(path, () => work(told(attempt))), {
        kind: "step",
        meta: compensate || untrusted ? (toJson({ undoable: compensate && true, untrusted }) as JsonObject) : undefined,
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

    memo: async <T>(key: string, compute: () => T) => unwrap(await here().memo<T>(keyOf(key), compute)),

    async scope<T>(key: string, body: (ctx: WorkflowContext) => Awaitable<T>) {
      return nest<T>(keyOf(key), { kind: "scope" }, (scope) => enterBody(workflow, { ...frame, scope }, body));
    },

    async sleep(key, duration) {
      await here().sleep(keyOf(key), toMillis(duration, `The sleep "${key}"`));
    },

    async run<Input, Output>(key: string, runnable: Typed<Input, Output>, input: Input, options: ChildOptions = {}) {
      const child = requireDefinition(runnable);
      checkOptions(options, ["delegated", "middleware", "outputSchema"], `the child "${key}"`);
      const delegated = frame.delegated || options.delegated;
      // An agent's input is journaled with its transcript. A workflow's is needed here, as evidence for its agents.
      const given = child.kind === "workflow" && !delegated ? toJson(input) : undefined;
      return nest<Result<Output>>(keyOf(key), { kind: child.kind, meta: { name: child.name }, input: given }, (scope) =>
        runChild(child, input, { ...frame, scope, delegated }, options),
      );
    },

    call: async (key, tool, input) => workflow.calls.call(here(), keyOf(key), tool, input),
    tools: () => workflow.calls.list(),
    hold: (work) => frame.scope.execution.hold(work),
    onLeave: (listener) => frame.scope.execution.onLeave(listener),

    async map(items, body, options = {}) {
      checkOptions(options, ["concurrency"], "ctx.map()");
      const { concurrency = 8 } = options;
      if (!Array.isArray(items) || !(concurrency >= 1))
        throw invalidOption("ctx.map() takes a list, a function and a concurrency of at least 1.", concurrency);
      return inLanes(here(), items.length, Math.floor(concurrency), async (scope, index) =>
        inScope.run({ owner: saga, scope }, body, items[index], index),
      );
    },

    async ask<const S extends Schema>(given: string, options: AskOptions<S>) {
      return askUntilValid(here(), keyOf(given), options) as Promise<Parsed<S>>;
    },

    approve: async (key, options) => approveUntilValid(here(), keyOf(key), options),

    pause: async (key, reason) => here().block(keyOf(key), toFailure(new StepwellError("paused", String(reason)))),

    result: (result) => new Finished(result),

    get history() {
      const { messages, start } = frame.books.conversation.root;
      return messages
        .slice(0, workflow.isRoot ? start : 0)
        .flatMap(({ role, content }) => (role !== "tool" && textOf(content) ? [{ role, text: textOf(content) }] : []));
    },
  };
}

/** Holds a step that may change something to the policies. Gives a promise if it has to wait for a person. */
function clearStep({ scope, policies, books }: Frame, key: string, input: Json | undefined): Promise<void> | undefined {
  const { path } = scope.place(key);
  const refusal = (code: string, why: string) => new ToolError(`The step "${path}" did not run: ${why}`, { code });
  const wasAsked = scope.entry(`${key}/approval`) !== undefined;
  if (scope.entry(key) && !wasAsked) return undefined;
  if (isReadOnly(policies) && !wasAsked) throw refusal("forbidden", "a policy allows only reading.");
  const source = mindsTaint(policies) ? books.taint.at(path) : undefined;
  if (source === undefined && !wasAsked) return undefined;
  const question = `Run the step "${path}"? ${tainted(source ?? "outside")}`;
  return scope.ask(`${key}/approval`, { kind: "approval", question, input }).then(({ approve, input, reason }) => {
    if (!approve) throw refusal("denied", `it was denied. ${reason ?? ""}`.trim());
    if (input !== undefined) throw refusal("denied", "what a step acts on cannot be edited.");
  });
}

/** The code gets a copy, so that changing it cannot change what the journal holds. */
function unwrap<T>({ value, error }: Outcome<T>): T {
  if (error) throw toError(error);
  return toJson(value) as Json as T;
}
