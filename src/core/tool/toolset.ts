import { toMillis } from "../../util/duration.ts";
import { invalidOption, StepwellError } from "../../util/errors.ts";
import type { JsonObject } from "../../util/json.ts";
import { isObject, toJson } from "../../util/json.ts";
import { checkOptions } from "../../util/options.ts";
import { didYouMean, nearest } from "../../util/suggest.ts";
import { readRetries } from "../engine/retries.ts";
import type { ToolDefinition } from "../model/model.ts";
import { toDraft2020 } from "../model/schemas/drafts.ts";
import { describesObject, portableSchema } from "../model/schemas/portable.ts";
import { clientTool } from "./client-tool.ts";
import type { Validator } from "./schema.ts";
import { validatorFor } from "./schema.ts";
import type { RateLimit, Tool } from "./tool.ts";
import { DEFINITION } from "./tool.ts";

/** Tools by name: Stepwell tools, AI SDK tools, and tools that a provider executes. */
// biome-ignore lint/suspicious/noExplicitAny: each tool has an input, an output and deps of its own
export type Tools = Record<string, Tool<any, any, any, any> | { inputSchema?: unknown; execute?: unknown }>;

/** A tool that has been checked, under the name that the model calls it by. */
export interface ToolEntry {
  name: string;
  tool: Tool;
  validator: Validator;
  /** Whether the tool is an agent or a workflow. */
  isRunnable: boolean;
}

/** The one form of name that OpenAI, Anthropic and Google all take. */
const NAME = /^[A-Za-z_][\w-]{0,62}$/;
const NO_INPUT = { type: "object", properties: {} };
/** The options of a tool that keep it from doing harm. */
export const SAFEGUARDS = [
  "needsApproval",
  "effect",
  "once",
  "grounded",
  "reconcile",
  "risk",
  "rateLimit",
  "timeout",
  "expiry",
  "untrusted",
  "egress",
] as const;
const CHOICES = { effect: ["read", "idempotent", "write"], risk: ["low", "medium", "high", "critical"] };

/** An agent's tools, in a fixed order. */
export class Toolset {
  readonly names: string[] = [];

  readonly #entries = new Map<string, ToolEntry>();

  constructor(sets: (Tools | undefined)[]) {
    this.#include(sets);
  }

  /** These tools, and more. */
  with(sets: (Tools | undefined)[]): Toolset {
    return this.without([]).#include(sets);
  }

  without(names: readonly string[]): Toolset {
    const rest = new Toolset([]);
    for (const name of this.names) if (!names.includes(name)) rest.#add(this.get(name) as ToolEntry);
    return rest;
  }

  get(name: string): ToolEntry | undefined {
    return this.#entries.get(name);
  }

  /** What the model is told. */
  definitions(deps: unknown): Promise<ToolDefinition[]> {
    return Promise.all(this.names.map((name) => define(this.#entries.get(name) as ToolEntry, deps)));
  }

  #include(sets: (Tools | undefined)[]): this {
    for (const tools of sets) {
      if (Array.isArray(tools))
        throw new StepwellError("tool_invalid", "Give tools by name, as in tools: { search, refund }.");
      for (const [name, tool] of Object.entries(tools ?? {})) this.#add(check(name, tool as Tool));
    }
    return this;
  }

  #add(entry: ToolEntry): void {
    const { name, tool } = entry;
    for (const key of [name, ...(tool.aliases ?? [])]) {
      if (this.#entries.has(key)) throw invalid(key, "is defined twice. Rename one of the two.");
      this.#entries.set(key, entry);
    }
    this.names.push(name);
  }
}

/** Whether a tool is one of a provider's own, such as its web search. */
const isProviders = (tool: object): tool is { id: string; args: object } =>
  "type" in tool && /^provider/.test(String(tool.type));

function check(name: string, tool: Tool): ToolEntry {
  if (!NAME.test(name))
    throw invalid(name, "needs a name of at most 63 letters, digits, _ and -, that starts with a letter or _.");
  if (!isObject(tool as unknown)) throw invalid(name, "must be made with tool({ description, inputSchema, execute }).");
  const isRunnable = DEFINITION in tool;
  if (isRunnable && "asTool" in tool)
    throw invalid(name, "is an agent or a workflow. Pass its .asTool({ description }).");
  if ("parameters" in tool && !tool.inputSchema)
    throw invalid(name, 'has "parameters", which is now called "inputSchema".');
  // Tools from other libraries have fields of their own, so only one that looks like a safeguard is refused.
  for (const field of Object.keys(tool).filter((key) => !SAFEGUARDS.includes(key as never))) {
    const meant = /approv/i.test(field) ? "needsApproval" : nearest(field, SAFEGUARDS);
    if (meant) throw invalid(name, `has no option "${field}". Did you mean "${meant}"?`);
  }
  for (const [field, choices] of Object.entries(CHOICES)) {
    const value = tool[field as keyof typeof CHOICES];
    if (value !== undefined && !choices.includes(value))
      throw invalid(name, `has the ${field} "${value}". Choose from ${choices.join(", ")}.`);
  }
  for (const field of ["execute", "once", "reconcile", "describe"] as const) {
    if (tool[field] !== undefined && typeof tool[field] !== "function")
      throw invalid(name, `needs a function as its ${field}.`);
  }
  if (tool.timeout !== undefined) toMillis(tool.timeout, `The timeout of tool "${name}"`);
  readRetries(tool, tool.effect ?? "write", `Tool "${name}"`);
  if (tool.expiry !== undefined) {
    checkOptions(tool.expiry, ["timeout", "onTimeout"], `the expiry of tool "${name}"`);
    toMillis(tool.expiry.timeout, `The expiry.timeout of tool "${name}"`);
    if (!["approve", "deny", undefined].includes(tool.expiry.onTimeout))
      throw invalid(name, 'needs "approve" or "deny" as its expiry.onTimeout.');
  }
  if (tool.grant) {
    checkOptions(tool.grant, ["match", "scope"], `the grant of tool "${name}"`);
    const { match = [], scope = "" } = tool.grant;
    if (!Array.isArray(match) || ![...match, scope].every((each) => typeof each === "string"))
      throw invalid(name, "needs a list of argument names as its grant.match, and a string as its grant.scope.");
  }
  checkTokens(tool.resultTokens, `resultTokens of tool "${name}"`);
  checkRate(tool.rateLimit, `Tool "${name}"`);

  const validator = validatorFor(tool.inputSchema ?? NO_INPUT, `tool "${name}"`);
  const schema = isProviders(tool) ? undefined : validator.json();
  if (schema && !(schema instanceof Promise)) checkSchema(name, tool, schema);
  return { name, tool: tool.runsOn === undefined ? tool : clientTool(name, tool), validator, isRunnable };
}

/** By a validator's JSON Schema: its portable form, once that has been checked. */
const checked = new WeakMap<JsonObject, JsonObject>();

function checkSchema(name: string, { grounded = [] }: Tool, schema: JsonObject): JsonObject {
  const earlier = checked.get(schema);
  if (earlier) return earlier;
  if (!describesObject(toDraft2020(schema)))
    throw invalid(name, "needs an object as its input. Wrap the schema, as in z.object({ value: … }).");
  const portable = portableSchema(schema);
  const known = Object.keys(portable.properties ?? {});
  if (!Array.isArray(grounded)) throw invalid(name, "needs a list of argument names as its grounded option.");
  for (const [first = ""] of grounded.map((path: string) => path.split("."))) {
    if (!known.includes(first))
      throw invalid(name, `lists "${first}" as grounded, and has no such argument.${didYouMean(first, known)}`);
  }
  checked.set(schema, portable);
  return portable;
}

async function define({ name, tool, validator }: ToolEntry, deps: unknown): Promise<ToolDefinition> {
  if (isProviders(tool)) return { type: "provider", name, id: tool.id, args: toJson(tool.args ?? {}) as JsonObject };
  const { inputExamples, strict, providerOptions } = tool;
  // An AI SDK tool may have a function here.
  const description = tool.description as string | ((options: { context: unknown }) => unknown) | undefined;
  return toJson({
    type: "function",
    name,
    description: typeof description === "function" ? await description({ context: deps }) : description,
    inputSchema: checkSchema(name, tool, await validator.json()),
    inputExamples,
    strict,
    providerOptions,
  }) as ToolDefinition;
}

const invalid = (name: string, problem: string) =>
  new StepwellError("tool_invalid", `Tool "${name}" ${problem}`, { value: name });

/** Refuses a rate limit that cannot be read. */
export function checkRate(rate: RateLimit | undefined, owner: string): void {
  if (rate === undefined) return;
  checkOptions(rate, ["calls", "per"], "a rateLimit");
  if (rate.per !== undefined) toMillis(rate.per, `${owner}'s rateLimit.per`);
  if (Number.isInteger(rate.calls) && rate.calls >= 0) return;
  throw invalidOption(`${owner}'s rateLimit must be { calls, per? }, such as { calls: 5, per: "1m" }.`, rate);
}

/** Refuses a size in which nothing useful fits. */
export function checkTokens(value: unknown, what: string): void {
  if (value !== undefined && !(typeof value === "number" && value >= 100))
    throw invalidOption(`The ${what} must be a number of tokens, at least 100, not ${JSON.stringify(value)}.`, value);
}

/** A tool of the catalogue, as the model reads of it. */
export function describeTool(tool: ToolDefinition): string {
  const { description, inputSchema } =
    tool.type === "function" ? tool : { description: undefined, inputSchema: undefined };
  return JSON.stringify({ name: tool.name, description, inputSchema });
}

/** A tool's name, and then its aliases. */
export const namesOf = ({ name, tool }: ToolEntry): string[] => [name, ...(tool.aliases ?? [])];
