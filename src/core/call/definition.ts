// What agents and workflows share: their common options, the frame that they run in, and their inside.

import { invalidOption, StepwellError } from "../../util/errors.ts";
import type { Json } from "../../util/json.ts";
import { isObject } from "../../util/json.ts";
import { checkOptions } from "../../util/options.ts";
import type { EngineInterceptor, Scope } from "../engine/scope.ts";
import type { Attempt } from "../engine/step.ts";
import type { PendingCallRef, Screening, StoredDecision } from "../journal/events.ts";
import type { Account } from "../limits/account.ts";
import type { Caps, Limiter, Limits } from "../limits/limits.ts";
import type { Bill } from "../model/client.ts";
import type { Reply } from "../model/messages.ts";
import type { Model, ModelRequest } from "../model/model.ts";
import type { Policies } from "../policy/checks.ts";
import type { PolicyOptions } from "../policy/rules.ts";
import { checkPolicy } from "../policy/rules.ts";
import type { LiveEvent } from "../thread/events.ts";
import type { ThreadLoader } from "../thread/loader.ts";
import { note } from "../thread/records.ts";
import type { ThreadState } from "../thread/state.ts";
import type { Result } from "../thread/values.ts";
import type { Reminders } from "../tool/reminders.ts";
import type { Schema, Validator } from "../tool/schema.ts";
import { validatorFor } from "../tool/schema.ts";
import type { Lock, RunContext } from "../tool/tool.ts";
import { DEFINITION } from "../tool/tool.ts";
import type { Toolset } from "../tool/toolset.ts";
import type { Hooks, Inherited, Middleware } from "./middleware.ts";
import type { Prompts } from "./prompts.ts";

/** What agents and workflows have in common. */
export interface RunnableOptions {
  /** Identifies the agent or workflow in the store, so that its runs can be resumed. */
  name?: string;
  /** What the agent or workflow does, written for a model that can delegate work to it. */
  description?: string;
  /** Earlier names. Runs that were started under one of these names can still be resumed. */
  aliases?: readonly string[];
  limits?: Limits;
  policy?: PolicyOptions;
  /** What happens when a write was interrupted and `reconcile` cannot tell: ask a person (the default), or report it. */
  onInDoubt?: "ask" | "report";
  /**
   * What happens when a model provider has an outage: the agent fails, or the run pauses and tries again later. The
   * default is to fail, except after a step that has `compensate`.
   */
  onOutage?: "fail" | "pause";
}

/** The schemas that any Runnable may have. */
export interface Schemas {
  inputSchema?: Schema;
  outputSchema?: Schema;
}

/** The options that agents and workflows share, but for `outputSchema`, which not every pattern takes. */
export const COMMON_OPTIONS = [
  "name",
  "description",
  "aliases",
  "limits",
  "policy",
  "onInDoubt",
  "onOutage",
  "inputSchema",
] as const;

/** Reads the options that agents and workflows share. */
export function readCommon(kind: Definition["kind"], options: RunnableOptions & Schemas, own: string[]) {
  if (!isObject(options as unknown)) throw invalidOption(`${kind}() takes an object of options.`, options);
  const { name = kind, description, aliases = [], inputSchema, outputSchema, policy, onInDoubt, onOutage } = options;
  if (typeof name !== "string" || !name.trim() || name.length > 200)
    throw invalidOption(
      `The name of ${kind === "agent" ? "an" : "a"} ${kind} must be a string of 1 to 200 characters.`,
      name,
    );
  const owner = `${kind} "${name}"`;
  checkOptions(options, [...COMMON_OPTIONS, "outputSchema", ...own], owner);
  if (onInDoubt !== undefined && onInDoubt !== "ask" && onInDoubt !== "report")
    throw invalidOption(`The onInDoubt of ${owner} must be "ask" or "report".`, onInDoubt);
  if (onOutage !== undefined && onOutage !== "fail" && onOutage !== "pause")
    throw invalidOption(`The onOutage of ${owner} must be "fail" or "pause".`, onOutage);
  if (description !== undefined && typeof description !== "string")
    throw invalidOption(`The description of ${owner} must be a string.`, description);
  if (policy) checkPolicy(policy);
  const input = inputSchema && validatorFor(inputSchema, `the input of ${owner}`);
  const output = outputSchema && validatorFor(outputSchema, `the output of ${owner}`);
  return { name, description, owner, aliases, input, output };
}

/** Lets each call wait for the earlier calls that name the same lock. */
export class LockQueue {
  readonly #locks = new Map<string, { write?: Promise<void>; reads: Promise<void>[] }>();

  /** `run` is given what it has to wait for before it executes. */
  add(lock: Lock | undefined, run: (before?: Promise<unknown>) => Promise<void>): Promise<void> {
    if (lock === undefined) return run();
    const { name, mode } = typeof lock === "string" ? { name: lock, mode: "write" } : lock;
    const { write, reads } = this.#locks.get(name) ?? { reads: [] };
    const done = run(Promise.all(mode === "read" ? [write] : [write, ...reads]));
    this.#locks.set(name, mode === "read" ? { write, reads: [...reads, done] } : { write: done, reads: [] });
    return done;
  }
}

/** Replaces the outside world for a run. Replay, forks, dry runs and evals each supply one, and the core knows no more of them. */
export interface Interceptor extends EngineInterceptor {
  /** Is called at the start of each execution, before any of the run's code. */
  onStart?(frame: Pick<Frame, "scope" | "thread">): void;
  /** What the agent in a scope gets in place of its own model and instructions. */
  override?(scope: string | undefined, agent: { model(): Model }): { model?: Model; instructions?: string };
  /** Whether the call at a path was spared its approval, because the work of its `once` key was done. */
  wasRepeat?(path: string): boolean;
  /** The id of the grant that spared the call at a path its approval. */
  grantAt?(path: string): string | undefined;
  /** What a recording has stored of a new run's input, if it is that input and has been screened. */
  screened?(input: unknown): Screened | undefined;
  /** Takes a request in the provider's place, after all middleware. `open` reserves its cost. */
  send?(path: string, request: ModelRequest, open: () => Promise<Bill>): Promise<Reply>;
}

/** The tools of an agent or a workflow, and what applies to their calls. */
export interface ToolOwner {
  tools: Toolset;
  /** An agent's own. `hooks` also has what it inherits. */
  middleware?: readonly Middleware[];
  hooks: Hooks;
  prompts: Prompts;
  onInDoubt?: "ask" | "report";
}

/** What an agent or a workflow runs in. Each passes it on to its children, with its own limits and policy added. */
export interface Frame {
  scope: Scope;
  run: RunContext;
  thread: ThreadState;
  loader: ThreadLoader;
  /** Whether models are asked to stream. */
  stream: boolean;
  emit(event: LiveEvent): void;
  /** Replaces every agent's own model. */
  model?: Model;
  /** Who pays for its requests. It has the last word on their model. */
  account: Account;
  limiter?: Limiter;
  policies: Policies;
  inherited: Inherited;
  /** Whether the input was written by a model, as it is below a tool call. */
  delegated?: boolean;
  /** How many agents it is inside of, or is itself. */
  depth: number;
  onOutage?: "fail" | "pause";
  /** The innermost agent, whose tools a workflow below it can call. */
  agent?: ToolOwner;
  /** The locks of the turn that called it. */
  locks?: LockQueue;
  interceptor?: Interceptor;
  services: RunServices;
  /** Who has approved the innermost call that it runs for. */
  approvedBy?: readonly string[];
  /** The innermost call that it runs for. */
  call?: { toolCallId: string; toolName: string };
  /** Passes a person's reply to a call through the `onInput` hooks of the agents around it, in steps under `key`. */
  screenAnswer?(decision: StoredDecision, limiter: Limiter, scope: Scope, key: string): Promise<StoredDecision>;
  /** Runs an agent's `onDelete` hooks for earlier deletions, before the agent runs. */
  catchUp?(agent: Pick<Definition, "name" | "middleware">): Promise<void> | undefined;
}

/** What a run asks of its runtime, because it reaches beyond its own journal. */
export interface RunServices {
  /** False if nobody would receive a later report. */
  mayLeaveThread: boolean;
  /** Goes into the background with these calls, unless a message has arrived that the agent should answer first. */
  leaveThread(calls: PendingCallRef[], answer: Result): Promise<boolean>;
  /** Creates the run that reports background calls, once for each key, and resolves to its id. */
  createReport(key: string, limits: Caps): Promise<string>;
  /** Has another run executed, if it is due. */
  wake(runId: string): void;
  /** Asks for an operator, once for each key. */
  escalate(key: string, reason: string): Promise<void>;
  /** The reminders of its thread, for one attempt at a call. */
  reminders(setter: ReminderSetter): Reminders;
  /** Takes an error that has no caller to be thrown to. */
  onError(error: unknown): void;
  /** Gives the buffered signals of a name to the waits for it. */
  deliverSignals(name: string): Promise<unknown>;
}

/** The attempt at a call that may set reminders. */
export interface ReminderSetter {
  attempt: Attempt;
  isTainted(): boolean;
  deps: unknown;
}

/** The frame inside an agent or a workflow, which always has limits. */
export type OwnFrame = Frame & { limiter: Limiter };

/** An input as it may be stored, and what the `onInput` hooks made of each of its messages. */
export interface Screened {
  input: Json;
  screened: Screening[];
}

/** What those hooks are told before a message is stored. */
export type ScreeningContext = RunContext & { signal: AbortSignal };

/** An agent's `onInput` hooks, for the runtime to run before it stores a message. */
export interface InputScreen {
  run(input: Json, ctx: ScreeningContext): Promise<Screened>;
  /** The agent's, in milliseconds. */
  timeLimit: number | undefined;
}

/** The inside of a Runnable. */
export interface Definition {
  name: string;
  description?: string;
  kind: "agent" | "workflow";
  aliases: readonly string[];
  input: Validator | undefined;
  output: Validator | undefined;
  /** An agent's own model, if it names one. */
  model?: Model;
  ownMiddleware: readonly Middleware[];
  /** What its children inherit, where it inherits `outer`. */
  inheritedBelow(outer: Inherited): Inherited;
  /** Its own, and that of the agents that it is known to run. */
  middleware?: readonly Middleware[];
  /** An agent with more middleware, or another type of answer. */
  extend?(middleware: readonly Middleware[], output: Validator | undefined): Definition;
  /** An agent with other instructions, or without some of its tools and middleware. */
  vary?(changes: { instructions?: string; without?: readonly string[] }): Definition;
  /** Of an agent that names no model: the same agent with one. */
  adopt?(model: Model): Definition;
  /** A workflow's code. */
  body?: unknown;
  /** Its tools, and the agents and workflows that it is known to run. */
  contents(): { tools: Toolset; children: readonly Definition[] };
  /** Checks an input, and returns it as the journal keeps it. Throws for misuse. */
  accept(input: unknown, newId: () => string): Promise<Json | undefined>;
  /** Set if its own middleware has an `onInput` hook. */
  screen?: InputScreen;
  /** Throws for what would stop any run of it, before one is created. */
  preflight?(model: Model | undefined, isCapped?: boolean): Promise<void>;
  execute(input: Json | undefined, frame: Frame): Promise<Result>;
}

/** A Runnable, as far as its types go. */
export interface Typed<Input, Output, Deps = never, Data = never> {
  readonly [DEFINITION]: Definition;
  /** Never set. */
  readonly "~types"?: { run(input: Input): Output; needs: (deps: Deps, data: Data) => void };
}

/** The inside of what should be a Runnable. */
export function requireDefinition(runnable: unknown): Definition {
  const definition = definitionOf(runnable);
  if (definition) return definition;
  throw new StepwellError("not_runnable", "Expected an agent or a workflow, as made by agent() or workflow().", {
    value: runnable,
  });
}

/** The inside of a Runnable, or of a tool that was made from one. */
export const definitionOf = (value: unknown): Definition | undefined =>
  (value as Partial<Typed<never, unknown>> | null | undefined)?.[DEFINITION];

/** Tools or agents by name, of which the agents that name no model are given `model`. */
export function adopting<T extends object | undefined>(named: T, model: Model | undefined): T {
  if (!model || !isObject(named)) return named;
  const entries = Object.entries(named).map(([name, value]) => {
    const adopted = definitionOf(value)?.adopt?.(model);
    if (!adopted) return [name, value];
    const mark = { [DEFINITION]: adopted };
    const { asTool } = value as { asTool?(options: object): object };
    return [
      name,
      {
        ...(value as object),
        ...mark,
        ...(asTool && { asTool: (options: object) => ({ ...asTool(options), ...mark }) }),
      },
    ];
  });
  return Object.fromEntries(entries);
}

/** An agent or a workflow, and all that it is known to run. */
export function familyOf(root: Definition): Definition[] {
  const found = new Set([root]);
  for (const member of found) for (const child of member.contents().children) found.add(child);
  return [...found];
}

/** The agents and workflows among some tools. */
export const childrenOf = (tools: Toolset): Definition[] =>
  tools.names.flatMap((name) => definitionOf(tools.get(name)?.tool) ?? []);

/** Runs an agent or a workflow in a scope of another's run. */
export function enterChild(child: Definition, input: Json | undefined, frame: Frame): Promise<Result> {
  const { scope, thread, delegated } = frame;
  if (child.kind === "agent" && thread.transcript(scope.id).length === 0) {
    // What code hands an agent can ground a value. What another model hands it cannot.
    note(scope, "input", delegated ? "delegated" : "given", input);
  }
  return child.execute(input, frame);
}
