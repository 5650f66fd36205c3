import { toMillis } from "../engine/duration.ts";
import { StepwellError } from "../journal/errors.ts";
import { isObject, type JsonObject, toJson } from "../journal/json.ts";
import type { ToolDefinition } from "../model/request.ts";
import { describesObject, portableSchema } from "../model/schemas.ts";
import { type Validator, validatorFor } from "../tool/schema.ts";
import { didYouMean, nearest } from "../tool/suggest.ts";
import type { Tool } from "../tool/tool.ts";
import { checkOptions } from "./checks.ts";
import { checkTokens } from "./context-options.ts";
import { type Definition, definitionOf } from "./frame.ts";
import type { Tools } from "./options.ts";
import { checkRate } from "./policy-options.ts";

/** A tool that has been checked, under the name that the model calls it by. */
export interface Entry {
  name: string;
  tool: Tool;
  validator: Validator;
  /** Set if the tool is an agent or a workflow. */
  child: Definition | undefined;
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
];
const CHOICES = { effect: ["read", "idempotent", "write"], risk: ["low", "medium", "high", "critical"] };

/** An agent's tools, in a fixed order. */
export class Toolset {
  readonly names: string[] = [];
  /** The agents and workflows among them. */
  readonly children: Definition[] = [];
  readonly #entries = new Map<string, Entry>();

  constructor(sets: (Tools | undefined)[]) {
    this.#include(sets);
  }

  /** These tools, and more. */
  with(sets: (Tools | undefined)[]): Toolset {
    return this.without([]).#include(sets);
  }

  without(names: readonly string[]): Toolset {
    const rest = new Toolset([]);
    for (const name of this.names) if (!names.includes(name)) rest.#add(this.get(name) as Entry);
    return rest;
  }

  get(name: string): Entry | undefined {
    return this.#entries.get(name);
  }

  /** What the model is told. */
  definitions(deps: unknown): Promise<ToolDefinition[]> {
    return Promise.all(this.names.map((name) => define(this.#entries.get(name) as Entry, deps)));
  }

  #include(sets: (Tools | undefined)[]): this {
    for (const tools of sets) {
      if (Array.isArray(tools))
        throw new StepwellError("tool_invalid", "Give tools by name, as in tools: { search, refund }.");
      for (const [name, tool] of Object.entries(tools ?? {})) this.#add(check(name, tool as Tool));
    }
    return this;
  }

  #add(entry: Entry): void {
    const { name, tool } = entry;
    for (const key of [name, ...(tool.aliases ?? [])]) {
      if (this.#entries.has(key)) throw invalid(key, "is defined twice. Rename one of the two.");
      this.#entries.set(key, entry);
    }
    this.names.push(name);
    if (entry.child) this.children.push(entry.child);
  }
}

/** Whether a tool is one of a provider's own, such as its web search. */
const isProviders = (tool: object): tool is { id: string; args: object } =>
  "type" in tool && /^provider/.test(String(tool.type));

function check(name: string, tool: Tool): Entry {
  if (!NAME.test(name))
    throw invalid(name, "needs a name of at most 63 letters, digits, _ and -, that starts with a letter or _.");
  if (!isObject(tool as unknown)) throw invalid(name, "must be made with tool({ description, inputSchema, execute }).");
  const child = definitionOf(tool);
  if (child && "asTool" in tool) throw invalid(name, "is an agent or a workflow. Pass its .asTool({ description }).");
  if ("parameters" in tool && !tool.inputSchema)
    throw invalid(name, 'has "parameters", which is now called "inputSchema".');
  // Tools from other libraries have fields of their own, so only one that looks like a safeguard is refused.
  for (const field of Object.keys(tool).filter((key) => !SAFEGUARDS.includes(key))) {
    const meant = /approv/i.test(field) ? "needsApproval" : nearest(field, SAFEGUARDS);
    if (meant) throw invalid(name, `has no option "${field}". Did you mean "${meant}"?`);
  }
  for (const [field, choices] of Object.entries(CHOICES)) {
    const value = Object(tool)[field];
    if (value !== undefined && !choices.includes(value))
      throw invalid(name, `has the ${field} "${value}". Choose from ${choices.join(", ")}.`);
  }
  for (const field of ["execute", "once", "reconcile"] as const) {
    if (tool[field] !== undefined && typeof tool[field] !== "function")
      throw invalid(name, `needs a function as its ${field}.`);
  }
  if (tool.timeout !== undefined) toMillis(tool.timeout, `The timeout of tool "${name}"`);
  if (tool.expiry !== undefined) {
    checkOptions(tool.expiry, ["timeout", "onTimeout"], `the expiry of tool "${name}"`);
    toMillis(tool.expiry.timeout, `The expiry.timeout of tool "${name}"`);
    if (!["approve", "deny", undefined].includes(tool.expiry.onTimeout))
      throw invalid(name, 'needs "approve" or "deny" as its expiry.onTimeout.');
  }
  checkTokens(tool.resultTokens, `resultTokens of tool "${name}"`);
  checkRate(tool.rateLimit, `Tool "${name}"`);

  const validator = validatorFor(tool.inputSchema ?? NO_INPUT, `tool "${name}"`);
  const schema = isProviders(tool) ? undefined : validator.json();
  if (schema && !(schema instanceof Promise)) checkSchema(name, tool, schema);
  return { name, tool, validator, child };
}

function checkSchema(name: string, { grounded = [] }: Tool, schema: JsonObject): JsonObject {
  if (!describesObject(schema))
    throw invalid(name, "needs an object as its input. Wrap the schema, as in z.object({ value: … }).");
  const portable = portableSchema(schema);
  const known = Object.keys(Object(portable.properties));
  if (!Array.isArray(grounded)) throw invalid(name, "needs a list of argument names as its grounded.");
  for (const [first = ""] of grounded.map((path: string) => path.split("."))) {
    if (!known.includes(first))
      throw invalid(name, `lists "${first}" as grounded, and has no such argument.${didYouMean(first, known)}`);
  }
  return portable;
}

async function define({ name, tool, validator }: Entry, deps: unknown): Promise<ToolDefinition> {
  if (isProviders(tool)) return { type: "provider", name, id: tool.id, args: toJson(tool.args ?? {}) as JsonObject };
  const { description, inputExamples, strict, providerOptions } = Object(tool);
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
