// Zod's own JSON Schema drops a regular expression's flags, and refuses a date even where a string would do.

import { createRequire } from "node:module";
import type { StandardJSONSchemaV1 } from "@standard-schema/spec";
import { messageOf } from "../../util/errors.ts";
import { type JsonObject, toJson } from "../../util/json.ts";
import { withText } from "../model/schemas/normal-form.ts";
import { mapNodes } from "../model/schemas/subset.ts";
import { unicodePattern } from "./patterns.ts";
import { prompts } from "./prompts.ts";

const require = createRequire(import.meta.url);

/** What `z.coerce` takes for the types that JSON lacks. */
const COERCED: Record<string, object> = {
  date: { anyOf: ["date-time", "date"].map((format) => ({ type: "string", format })) },
  bigint: { type: "string", pattern: "^-?\\d+$" },
};
const NOT_JSON = /^(date|bigint|map|set|symbol|undefined|void|nan|custom|function|transform)$/;
const REMEDIES: Record<string, string> = {
  date: "Use z.coerce.date(), or z.iso.datetime() to keep the string.",
  bigint: "Use z.coerce.bigint(), or z.string().",
  map: "Use z.record().",
  set: "Use z.array().",
  undefined: "Use .optional().",
};
const REMEDY = "Describe the JSON that a model writes, such as z.iso.datetime(), and convert it with a transform.";

/** What Zod 4 passes to an `override`. */
interface Converted {
  zodSchema: { _zod: { def: { type: string; coerce?: boolean }; toJSONSchema?: unknown } };
  jsonSchema: object;
  path?: (string | number)[];
}

function override({ zodSchema: { _zod }, jsonSchema, path = [] }: Converted): void {
  const { type, coerce } = _zod.def;
  if (!NOT_JSON.test(type) || _zod.toJSONSchema) return;
  if (!coerce)
    throw new Error(
      `${path.join(".") || "It"} has the type ${type}, which JSON cannot represent. ${REMEDIES[type] ?? REMEDY}`,
    );
  Object.assign(jsonSchema, structuredClone(COERCED[type]));
}

/** The JSON Schema of what a schema of Zod 3, Zod 4 or Zod Mini accepts. */
export function jsonOfZod(schema: object): unknown {
  const json = convert(schema);
  const flagged = flaggedIn(schema);
  return flagged.size === 0 ? json : mapNodes(toJson(json) as JsonObject, (node) => withFlags(node, flagged));
}

function convert(schema: object): unknown {
  const { jsonSchema } = (schema as StandardJSONSchemaV1)["~standard"];
  if (jsonSchema) return jsonSchema.input({ target: "draft-07", libraryOptions: { unrepresentable: "any", override } });
  try {
    // Zod 3 and Zod Mini validate by the standard, but do not describe themselves by it.
    return require("@ai-sdk/provider-utils").zodSchema(schema).jsonSchema;
  } catch (cause) {
    throw new Error(`${messageOf(cause)}. ${REMEDY}`, { cause });
  }
}

/** The regular expressions in a schema whose flags change what they match, by their source. */
function flaggedIn(schema: object): Map<string, RegExp> {
  const found = new Map<string, RegExp>();
  // A set's loop reaches what is added to it, and each schema of a cycle once.
  const seen = new Set<unknown>([schema]);
  for (const value of seen) {
    if (value instanceof RegExp && /[ims]/.test(value.flags)) found.set(value.source, value);
    if (typeof value !== "object" || value === null) continue;
    const { _zod, _def } = value as { _zod?: { def: object }; _def?: object };
    const definition = _zod?.def ?? _def;
    const fields = (definition ?? value) as Record<string, unknown>;
    // Reading a default would call the user's function.
    for (const key of Object.keys(fields).filter((key) => !definition || key !== "defaultValue")) {
      const inner = fields[key];
      const isLazy = definition && typeof inner === "function" && (key === "shape" || key === "getter");
      seen.add(isLazy ? inner() : inner);
    }
  }
  return found;
}

/** Only letters that stand for themselves can be written in both cases. */
const FOLDABLE = /^(?:[^\\]|\\[dDwWsSbBnrt\W])*$/;

/** A pattern that says what its flags did. Where none can, the description has the expression. */
function withFlags(node: JsonObject, flagged: Map<string, RegExp>): JsonObject {
  const { pattern, ...rest } = node;
  const regex = typeof pattern === "string" && flagged.get(pattern);
  if (!regex) return node;
  const described = withText(rest, prompts.matches(regex));
  if (/[msv]/.test(regex.flags) || !FOLDABLE.test(regex.source)) return described;
  try {
    return { ...node, pattern: unicodePattern(`(?i)${regex.source}`) };
  } catch {
    return described;
  }
}
