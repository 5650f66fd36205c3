import { AsyncLocalStorage } from "node:async_hooks";
import { toMillis } from "../../util/duration.ts";
import type { Outcome } from "../../util/errors.ts";
import { incompleteError, invalidOption, StepwellError, ToolError, toError, toFailure } from "../../util/errors.ts";
import type { Json } from "../../util/json.ts";
import { toJson } from "../../util/json.ts";
import { checkOptions } from "../../util/options.ts";
import type { Definition, Frame, OwnFrame, Typed } from "../call/definition.ts";
import { enterChild, requireDefinition } from "../call/definition.ts";
import { emitProgress } from "../call/progress.ts";
import { defaultPrompts } from "../call/prompts.ts";
import { isRepeat } from "../call/run-call.ts";
import { isUsedWithoutTenant, onceKeys, releaseFor } from "../engine/once.ts";
import { readRetries } from "../engine/retries.ts";
import type { Scope } from "../engine/scope.ts";
import type { Attempt, Once } from "../engine/step.ts";
import { runStep } from "../limits/run-step.ts";
import { textOf } from "../model/messages.ts";
import { evaluate, MAY_REPEAT, USED_WITHOUT_TENANT } from "../policy/checks.ts";
import { describeIncomplete, isIncomplete, lacksOutput } from "../thread/outcome.ts";
import type { LabelOf } from "../thread/records.ts";
import type { Result } from "../thread/values.ts";
import type { Parsed, Schema } from "../tool/schema.ts";
import { parse, validatorFor } from "../tool/schema.ts";
import type { Awaitable } from "../tool/tool.ts";
import type { AskOptions } from "./ask.ts";
import { approveUntilValid, askUntilValid } from "./ask.ts";
import type {
  ChildOptions,
  ChildResult,
  ScopeOptions,
  StepAttempt,
  WorkflowContext,
  WorkflowStepOptions,
} from "./context.ts";
import { Finished } from "./context.ts";
import type { DirectCalls } from "./direct-calls.ts";
import type { Saga } from "./saga.ts";
import { waitForSignal } from "./wait-for-signal.ts";

/** The step whose work the current code is part of. */
const inStep = new AsyncLocalStorage<{ runId: string; path: string }>();
/** The workflow scope whose body the current code is part of, so that a `ctx` from outside it still means that scope. */
const inScope = new AsyncLocalStorage<{ owner: object; scope: Scope }>();

const STEP_OPTIONS = [
  "effect",
  "timeout",
  "once",
  "input",
  "untrusted",
  "undoneByRewind",
  "reconcile",
  "onInDoubt",
  "compensate",
  "retries",
  "backoff",
];

const CHILD_OPTIONS = ["allowIncomplete", "delegated", "middleware", "outputSchema", "sameTaskAs"];

/** A workflow's frame has the steps that it may have to undo. */
export type WorkflowFrame = OwnFrame & { saga: Saga };

interface Workflow {
  names: readonly string[];
  isRoot: boolean;
  calls: DirectCalls;
  onInDoubt?: "ask" | "report";
  /** Is told of each result that is a model's own reply. */
  onReply?(result: Result<unknown>): void;
}

/** Runs the body of a workflow, or of one of its scopes. */
export function enterBody<T>(workflow: Workflow, frame: WorkflowFrame, body: (ctx: WorkflowContext) => T): T {
  frame.scope.expectWrites();
  return inScope.run({ owner: frame.saga, scope: frame.scope }, body, contextFor(workflow, frame));
}

function contextFor(workflow: Workflow, frame: WorkflowFrame): WorkflowContext {
  const { run, saga, limiter, thread } = frame;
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
      const message = `"${key}" was started inside the step "${outer.path}". A step cannot contain other steps or waits. Use ctx.scope() for the outer one.`;
      throw new StepwellError("nested_primitive", message, { value: key });
    }
    if (typeof key !== "string" || key === "" || key.length > 500) {
      throw new StepwellError(
        "invalid_key",
        `A key must be a string of 1 to 500 characters, not ${JSON.stringify(key)}.`,
        {
          value: key,
        },
      );
    }
    // Requests to raise a limit are kept under that name.
    if (key === "limit") return "%6Cimit";
    return key.toWellFormed().replaceAll("%", "%25").replaceAll("/", "%2F");
  }

  const policiesFor = ({ sameTaskAs = [] }: ScopeOptions) =>
    frame.policies.withSameTask(sameTaskAs.map((key) => here().place(keyOf(key)).path));

  async function nest<T>(
    key: string,
    label: LabelOf<"scope" | "agent" | "workflow"> & { input?: Json },
    body: (inner: Scope) => unknown,
  ): Promise<T> {
    const scope = here();
    const stored = scope.lookUp(key)?.outcome;
    // A child workflow that failed has undone its own steps, and those below an agent are never undone.
    if (stored && label.kind !== "agent" && !(stored.error && label.kind !== "scope"))
      saga.skip(scope, key, () => scope.revisit(key, body));
    return unwrap(await scope.scope<T>(key, body, label));
  }

  return {
    ...run,

    async step<T>(given: string, work: (attempt: StepAttempt) => Awaitable<T>, options: WorkflowStepOptions<T> = {}) {
      const [key, scope] = [keyOf(given), here()];
      const { path } = scope.place(key);
      checkOptions(options, STEP_OPTIONS, `the step "${path}"`);
      const {
        effect = "write",
        timeout,
        once,
        untrusted,
        undoneByRewind,
        reconcile,
        compensate,
        onInDoubt = workflow.onInDoubt,
      } = options;
      if (typeof work !== "function" || !["read", "idempotent", "write"].includes(effect)) {
        const message = `The step "${path}" needs a function, and an effect that is "read", "idempotent" or "write".`;
        throw invalidOption(message, effect);
      }
      const retries = readRetries(options, effect, `The step "${path}"`);
      const input = toJson(options.input);
      const keys =
        once === undefined ? undefined : onceKeys(workflow.names, given, once, [input, run.userId], run.tenantId);
      const checked = effect === "read" ? undefined : checkStep({ ...frame, scope }, key, input, keys);
      if (checked) await checked;
      if (compensate) {
        const undo = (result: unknown, attempt: Attempt) =>
          within(path, () => compensate(toJson(result) as T, attempt));
        saga.add({ path, effect, releases: keys && releaseFor({ keys }, path), run: undo });
      }
      const told = (attempt: Attempt) => Object.assign(attempt, { tainted: thread.taint.at(path) !== undefined });
      const outcome = await runStep(limiter, scope, key, {
        work: (attempt) => within(path, () => work(told(attempt))),
        kind: "step",
        meta:
          compensate || untrusted || undoneByRewind
            ? { undoable: compensate && true, untrusted, undoneByRewind }
            : undefined,
        effect,
        input,
        timeout: timeout === undefined ? undefined : toMillis(timeout, `The timeout of step "${path}"`),
        retries,
        once: keys && { keys, repeated: (first) => first },
        reconcile: reconcile && ((attempt) => within(path, () => reconcile(attempt))),
        onInDoubt,
        about: { input },
      });
      return unwrap(outcome) as T;
    },

    memo: async <T>(key: string, compute: () => T) => unwrap(await here().memo<T>(keyOf(key), compute)),

    async scope<T>(key: string, body: (ctx: WorkflowContext) => Awaitable<T>, options: ScopeOptions = {}) {
      checkOptions(options, ["sameTaskAs"], `the scope "${key}"`);
      const policies = policiesFor(options);
      return nest<T>(keyOf(key), { kind: "scope" }, (scope) => {
        const enter = () => enterBody(workflow, { ...frame, scope, policies }, body);
        const loading = workflow.isRoot && frame.loader.preload("history", thread.root, [body], 0);
        return loading ? loading.then(enter) : enter();
      });
    },

    async sleep(key, duration) {
      await here().sleep(keyOf(key), toMillis(duration, `The sleep "${key}"`));
    },

    async run<Input, Output>(key: string, runnable: Typed<Input, Output>, input: Input, options: ChildOptions = {}) {
      const child = requireDefinition(runnable);
      checkOptions(options, CHILD_OPTIONS, `the child "${key}"`);
      const policies = policiesFor(options);
      const delegated = frame.delegated || options.delegated;
      // An agent's input is journaled with its transcript. A workflow's is needed here, as evidence for its agents.
      const given = child.kind === "workflow" && !delegated ? toJson(input) : undefined;
      const label = { kind: child.kind, meta: { name: child.name }, input: given };
      const result = await nest<ChildResult<Output>>(keyOf(key), label, async (scope) => {
        const result = await runChild(child, input, { ...frame, scope, delegated, policies }, options);
        // The verdict is journaled, so that a run which has gone on after this child does so on every pass.
        return isIncomplete(result) ? { ...result, outcome: "incomplete" } : result;
      });
      if (child.kind === "agent" && result.stopReason === undefined) workflow.onReply?.(result);
      if (options.allowIncomplete) return { outcome: "succeeded", ...result };
      if (result.outcome !== "incomplete") return result;
      const why = describeIncomplete(`The ${child.kind} "${child.name}" at "${key}"`, result.stopReason);
      throw incompleteError(`${why} To continue with an incomplete result, pass allowIncomplete to ctx.run().`, result);
    },

    async toolOutcomes(key) {
      const scope = here();
      return unwrap(await scope.memo(keyOf(key), () => thread.toolOutcomes.within(scope.id)));
    },

    call: async (key, tool, input) => workflow.calls.call(here(), keyOf(key), tool, input),
    tools: () => workflow.calls.list(),
    hold: (work) => frame.scope.execution.hold(work),
    onLeave: frame.scope.execution.onLeave,

    async map(items, body, options = {}) {
      checkOptions(options, ["concurrency"], "ctx.map()");
      const { concurrency = 8 } = options;
      if (!Array.isArray(items) || !(concurrency >= 1))
        throw invalidOption("ctx.map() takes a list, a function and a concurrency of at least 1.", concurrency);
      return mapConcurrently(here(), items.length, Math.floor(concurrency), async (scope, index) =>
        inScope.run({ owner: saga, scope }, body, items[index], index),
      );
    },

    async ask<const S extends Schema>(given: string, options: AskOptions<S>) {
      return askUntilValid(here(), keyOf(given), options) as Promise<Parsed<S>>;
    },

    approve: async (key, options) => approveUntilValid(here(), keyOf(key), options),

    waitForSignal: async (key, options) => waitForSignal(frame, here(), keyOf(key), options) as Promise<never>,

    pause: async (key, reason) => here().block(keyOf(key), toFailure(new StepwellError("paused", String(reason)))),

    result: (result) => new Finished(result),

    approvedBy: frame.approvedBy ?? [],

    progress: (progress) => emitProgress(frame, { path: here().path, scope: here().id }, progress),

    get history() {
      if (!workflow.isRoot) return [];
      const { history, start } = frame.loader.loadNow("history", thread.root);
      // A run may have ended while a person was being asked about its input.
      const undecided = new Set(thread.root.unscreened.flatMap(({ index, questions }) => (questions ? index : [])));
      return history
        .slice(0, start)
        .filter((_, index) => !undecided.has(index))
        .flatMap(({ role, content }) => (role !== "tool" && textOf(content) ? [{ role, text: textOf(content) }] : []));
    },
  };
}

/** Takes a step that may change something through the policy checks. Returns a promise only if there is something to wait for. */
function checkStep(frame: Frame, key: string, input: Json | undefined, keys?: Once["keys"]): Promise<void> | undefined {
  const { scope, policies } = frame;
  const wasAsked = scope.lookUp(`${key}/approval`) !== undefined;
  const place = scope.place(key);
  const mayRepeat = frame.thread.writes.isStepInDoubt(place.path);
  let rewound = frame.thread.droppedWrites.reasonForStep(place.path);
  const tenantKeys = frame.run.tenantId === undefined ? undefined : keys;
  if (
    !wasAsked &&
    (scope.lookUp(key) ||
      (!mayRepeat &&
        !rewound &&
        !tenantKeys &&
        policies.checksFor(undefined, frame.thread.taint.sharedRules).length === 0))
  )
    return undefined;
  const refusal = (code: string, why: string) =>
    new ToolError(`The step "${place.path}" did not run: ${why}`, { code });
  const action = { place, input: { json: input ?? null, value: input, repaired: false }, frame, prompts: STEP_PROMPTS };
  return (async () => {
    // A request that was made stands, whatever today's policies would say.
    const verdict = wasAsked ? undefined : await evaluate(action, "new");
    if (verdict?.type === "deny") throw refusal(verdict.code, verdict.message);
    if (rewound && keys && !wasAsked && (await isRepeat(frame, place.path, keys))) rewound = undefined;
    const { execution } = scope;
    const isUsed =
      tenantKeys && (await execution.useStore(() => isUsedWithoutTenant(execution.journal.store, tenantKeys)));
    if (verdict?.type === "allow" && !mayRepeat && !rewound && !isUsed) return;
    const reasons = [
      ...(isUsed ? [USED_WITHOUT_TENANT] : []),
      ...(mayRepeat ? [MAY_REPEAT] : []),
      ...(rewound ? [rewound] : []),
      ...(verdict?.type === "ask" ? verdict.reasons : []),
    ];
    const question = [`Run the step "${place.path}"?`, ...reasons].join(" ");
    const decision = await scope.ask(`${key}/approval`, { kind: "approval", question, input });
    if (!decision.approve) throw refusal("denied", `it was denied. ${decision.reason ?? ""}`.trim());
    if (decision.input !== undefined) throw refusal("denied", "what a step acts on cannot be edited.");
  })();
}

/** A step's refusal is read by code and people, not by a model. */
const STEP_PROMPTS = {
  ...defaultPrompts,
  forbidden: (reason = "") => reason,
  readOnly: () => "a policy allows only reading.",
};

/** Runs the child that a workflow's code asks for. */
async function runChild(given: Definition, input: unknown, frame: Frame, options: ChildOptions): Promise<Result> {
  const { execution } = frame.scope;
  const { middleware, outputSchema } = options;
  const what = `The output of ${given.kind} "${given.name}"`;
  const validator = outputSchema && validatorFor(outputSchema, what.replace("The", "the"));
  const child = ((middleware || validator) && given.extend?.(middleware ?? [], validator)) || given;
  const result = await enterChild(child, await execution.hold(child.accept(input, execution.host.id)), frame);
  if (!validator || child.kind === "agent" || lacksOutput(result)) return result;
  return { ...result, output: toJson(await execution.hold(parse(validator, result.output, what, "invalid_output"))) };
}

/**
 * Runs `count` branches, `size` at a time, like `Promise.all`. A branch that waits for a person or a time lets the next
 * one begin. However many wake together, at most `size` steps run at once.
 */
function mapConcurrently<T>(
  scope: Scope,
  count: number,
  size: number,
  branch: (scope: Scope, index: number) => Promise<T>,
): Promise<T[]> {
  const bounded = scope.limit(size);
  const results = new Array<T>(count);
  let [next, left, free, hasFailed] = [0, count, size, false];
  return new Promise((resolve, reject) => {
    function fill(): void {
      if (left === 0) resolve(results);
      while (free > 0 && next < count && !hasFailed && scope.isOpen) void begin(next++);
    }
    async function begin(index: number): Promise<void> {
      let held = 1;
      free--;
      const leave = () => {
        free += held;
        held = 0;
        queueMicrotask(fill);
      };
      try {
        results[index] = await branch(bounded.limit(Number.POSITIVE_INFINITY, leave), index);
        left--;
        leave();
      } catch (error) {
        hasFailed = true;
        reject(error);
      }
    }
    fill();
  });
}

/** The code gets a copy, so that changing it cannot change what the journal holds. */
function unwrap<T>({ value, error }: Outcome<T>): T {
  if (error) throw toError(error);
  return toJson(value) as Json as T;
}
