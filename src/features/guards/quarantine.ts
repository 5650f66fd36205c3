import { validatorFor } from "../../extend.ts";
import { type AgentOptions, agent, StepwellError, type Tool, workflow } from "../../index.ts";
import { invalidOption } from "../../util/errors.ts";
import { asText, isObject } from "../../util/json.ts";
import { checkOptions } from "../../util/options.ts";
import { prompts } from "./prompts.ts";
import { sanitize } from "./untrusted.ts";

/** The options of a quarantined reader. */
export interface QuarantineOptions extends Pick<AgentOptions, "model" | "instructions"> {
  /** One tool, by its name, whose result is read. The quarantine tool takes the same input. */
  source: Record<string, Tool | undefined>;
  /** The schema of the value that leaves the quarantine. */
  outputSchema: NonNullable<AgentOptions["outputSchema"]>;
  description?: string;
}

/**
 * Creates a tool in which a model without tools turns another tool's result into a typed value. Numbers, booleans and
 * the schema's enum values do not taint the thread. Any other text does.
 */
export function quarantine(options: QuarantineOptions): Tool {
  checkOptions(options, ["source", "outputSchema", "model", "instructions", "description"], "quarantine()");
  const [[name = "", source] = [], ...others] = Object.entries(options.source ?? {});
  const { outputSchema, model, instructions, description = source?.description } = options;
  if (!source?.execute || others.length > 0 || !outputSchema)
    throw invalidOption("A quarantine needs an outputSchema, and one tool by its name, as in source: { read_mail }.");
  const schema = validatorFor(outputSchema, "the output of a quarantine").json();
  if (schema instanceof Promise) throw invalidOption("The outputSchema of a quarantine cannot be a lazy schema.");
  const literals = literalsOf(schema);
  const reader = agent({
    name: "reader",
    model,
    instructions,
    outputSchema,
    middleware: [{ name: "reader", instructions: prompts.reader() }],
    limits: { turns: 5 },
  });

  const read = workflow({
    name: "quarantine",
    inputSchema: source.inputSchema ?? { type: "object" },
    tools: { [name]: { ...source, untrusted: true } },
    uses: [reader],
    async run(input, ctx) {
      const text = asText(await ctx.call("source", name, input as object));
      const { output } = await ctx.run("reader", reader, prompts.read(sanitize(text)), { delegated: true });
      if (output === undefined) throw new StepwellError("invalid_output", "The reader gave no answer.");
      return output;
    },
  });
  return read.asTool({ description, sealed: true, untrusted: (output) => hasOtherText(output, literals) });
}

/** The texts that a schema itself supplies: the names of its fields, and its choices. */
function literalsOf(schema: unknown, literals = new Set<unknown>()): Set<unknown> {
  if (typeof schema !== "object" || schema === null) return literals;
  const { properties, enum: choices, const: only } = schema as Record<string, unknown>;
  for (const literal of [...Object.keys(properties ?? {}), ...(Array.isArray(choices) ? choices : []), only])
    literals.add(literal);
  for (const inner of Object.values(schema)) literalsOf(inner, literals);
  return literals;
}

function hasOtherText(value: unknown, literals: Set<unknown>): boolean {
  if (typeof value === "string") return value !== "" && !literals.has(value);
  const parts = Array.isArray(value) ? value : isObject(value) ? Object.entries(value).flat() : [];
  return parts.some((part) => hasOtherText(part, literals));
}
