import { Conversation } from "../context/conversation.ts";
import type { Scope } from "../engine/scope.ts";
import { StepwellError } from "../journal/errors.ts";
import type { Fork, JournalEvent } from "../journal/events.ts";
import type { Json } from "../journal/json.ts";
import { isObject } from "../journal/json.ts";
import type { Model } from "../model/model.ts";
import type { Validator } from "../tool/schema.ts";
import type { RunContext } from "../tool/tool.ts";
import type { Agent } from "./activation.ts";
import type { Budget } from "./budget.ts";
import type { LiveEvent } from "./events.ts";
import { Evidence } from "./evidence.ts";
import { Ledger } from "./ledger.ts";
import type { LockQueue } from "./locks.ts";
import type { Middleware } from "./options.ts";
import type { Policy } from "./policy.ts";
import type { Rehearsal } from "./rehearsal.ts";
import type { Saga } from "./saga.ts";
import { Taint } from "./taint.ts";
import type { Toolset } from "./toolset.ts";
import { Unsure } from "./unsure.ts";
import { Writes } from "./writes.ts";

/** All that agents know of a run's past, folded from its thread's events. */
export class Books {
  readonly conversation = new Conversation();
  readonly evidence = new Evidence();
  readonly unsure = new Unsure();
  readonly taint = new Taint();
  readonly writes = new Writes();
  ledger = new Ledger();
  /** Set from the run on with which the thread has branched off another. */
  fork: Fork | undefined;

  apply(event: JournalEvent): void {
    if (event.type === "run-created") [this.ledger, this.fork] = [new Ledger(), event.fork ?? this.fork];
    this.evidence.apply(event);
    this.unsure.apply(event);
    this.taint.apply(event);
    this.writes.apply(event);
    this.conversation.apply(event);
    this.ledger.apply(event);
  }
}

/** What an agent or a workflow runs in. Each passes it on to its children, with its own limits and policy added. */
export interface Frame {
  scope: Scope;
  run: RunContext;
  books: Books;
  /** Whether models are asked to stream. */
  stream: boolean;
  emit(event: LiveEvent): void;
  /** Replaces every agent's own model. */
  model?: Model;
  budget?: Budget;
  policies: readonly Policy[];
  /** Whether the input was written by a model, as it is below a tool call. */
  delegated?: boolean;
  /** How many agents it is inside of, or is itself. */
  depth: number;
  onOutage?: "fail" | "pause";
  /** The innermost agent, whose tools a workflow below it can call. */
  agent?: Agent;
  /** Those of the turn that called it. */
  locks?: LockQueue;
  saga?: Saga;
  rehearsal?: Rehearsal;
}

/** What an agent or a workflow comes to. */
export interface Result<Output = Json | undefined> {
  text: string;
  output: Output;
  /** Why it ended, if not simply by answering. */
  stopReason?: string;
}

/** The inside of a Runnable. */
export interface Definition {
  name: string;
  description?: string;
  kind: "agent" | "workflow";
  aliases: readonly string[];
  input: Validator | undefined;
  /** An agent's own model, if it names one. */
  model?: Model;
  /** That of an agent, and of the agents that it is known to run. */
  middleware?: readonly Middleware[];
  /** An agent with more middleware, or another type of answer. */
  extend?(middleware: readonly Middleware[], output: Validator | undefined): Definition;
  /** An agent with other instructions, or without some of its tools and middleware. */
  vary?(changes: { instructions?: string; without?: readonly string[] }): Definition;
  /** Of an agent that names no model: the same agent with one. */
  adopt?(model: Model): Definition;
  /** A workflow's code. */
  body?: unknown;
  /** What an agent is made of, as things stand. */
  parts?(): Agent;
  /** Its tools, and the agents and workflows that it is known to run. */
  contents(): { tools: Toolset; children: readonly Definition[] };
  /** Checks an input, and gives it as the journal keeps it. Throws for misuse. */
  accept(input: unknown, newId: () => string): Promise<Json | undefined>;
  /** Throws for what would stop any run of it, before one is created. */
  preflight?(model: Model | undefined, isCapped?: boolean): Promise<void>;
  execute(input: Json | undefined, frame: Frame): Promise<Result>;
}

/** Registered globally, so that a Runnable from a second copy of the package is understood. */
export const DEFINITION: unique symbol = Symbol.for("stepwell.definition");

/** A Runnable, as far as its types go. */
export interface Typed<Input, Output, Deps = never> {
  readonly [DEFINITION]: Definition;
  /** Never set. */
  readonly "~types"?: { run(input: Input): Output; needs: (deps: Deps) => void };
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
export const definitionOf = (value: unknown): Definition | undefined => Object(value)[DEFINITION];

/** Tools or agents by name, of which the agents that name no model are given `model`. */
export function adopting<T extends object | undefined>(named: T, model: Model | undefined): T {
  if (!model || !isObject(named)) return named;
  const entries = Object.entries(named).map(([name, value]) => {
    const adopted = definitionOf(value)?.adopt?.(model);
    if (!adopted) return [name, value];
    const mark = { [DEFINITION]: adopted };
    const { asTool } = Object(value);
    return [
      name,
      { ...Object(value), ...mark, ...(asTool && { asTool: (options: object) => ({ ...asTool(options), ...mark }) }) },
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
