import { createRequire } from "node:module";
import type { StandardJSONSchemaV1, StandardSchemaV1 } from "@standard-schema/spec";
import { messageOf, StepwellError } from "../journal/errors.ts";
import { isObject, type Json, type JsonObject, toJson } from "../journal/json.ts";
import { clip } from "../journal/text.ts";
import type { Schema } from "./infer.ts";

/** A value that passed, or what is wrong with it in a few short lines. */
export type Checked = { value: unknown; problems?: undefined } | { problems: string[]; value?: undefined };

/** Any kind of schema behind one face. */
export interface Validator {
  /** Throws if the schema has no JSON form. Only an AI SDK schema may give a promise. */
  json(): JsonObject | Promise<JsonObject>;
  check(value: unknown): Promise<Checked>;
}

const MAX_PROBLEMS = 5;
const require = createRequire(import.meta.url);

/** Recognises a schema by its shape, so any version or copy of a library will do. `owner` names it in errors. */
export function validatorFor(schema: Schema, owner: string): Validator {
  const refuse = (reason: string) =>
    new StepwellError("schema_invalid", `The schema of ${owner} ${reason}`, { value: schema });
  const describe = (read: () => unknown) => {
    let json: JsonObject | Promise<JsonObject> | undefined;
    return () => {
      try {
        const found = json ?? read();
        json ??=
          "then" in Object(found) && typeof Object(found).then === "function"
            ? Promise.resolve(found).then((later) => toJson(later) as JsonObject)
            : (toJson(found) as JsonObject);
        return json;
      } catch (error) {
        throw refuse(`cannot be written as JSON Schema: ${messageOf(error)}`);
      }
    };
  };

  if ("~standard" in Object(schema)) {
    const standard = (schema as StandardSchemaV1)["~standard"];
    return { json: describe(() => jsonOfStandard(schema)), check: (value) => checkStandard(standard, value) };
  }
  // The AI SDK lets a schema be made on first use.
  if (typeof schema === "function") return validatorFor(schema(), owner);
  if (!isObject(schema)) throw refuse("must be a Standard Schema, such as z.object({ … }), or a JSON Schema.");
  if (!("jsonSchema" in schema)) {
    if (Object.values(schema).some((field) => "~standard" in Object(field)))
      throw refuse("is a bare shape. Wrap it in z.object( … ).");
    const json = toJson(schema) as JsonObject;
    try {
      return { json: () => json, check: checkerOf(json) };
    } catch (error) {
      throw refuse(`is not valid JSON Schema: ${messageOf(error)}`);
    }
  }
  const json = describe(() => schema.jsonSchema);
  let fallback: Validator["check"] | undefined;
  const check = async (value: unknown): Promise<Checked> => {
    if (typeof schema.validate !== "function") {
      fallback ??= checkerOf(await json());
      return fallback(value);
    }
    const result = await schema.validate(value);
    if (result.success) return { value: result.value };
    return {
      problems: Array.isArray(result.error?.issues)
        ? linesOf(result.error.issues)
        : [clip(messageOf(result.error), 500)],
    };
  };
  return { json, check };
}

function jsonOfStandard(schema: Schema): unknown {
  const { jsonSchema, vendor } = (schema as StandardJSONSchemaV1)["~standard"];
  if (jsonSchema) return jsonSchema.input({ target: "draft-07" });
  // Zod 3 and Zod Mini validate by the standard, but do not describe themselves by it.
  if (vendor === "zod") return require("@ai-sdk/provider-utils").zodSchema(schema).jsonSchema;
  const advice =
    vendor === "valibot"
      ? 'Wrap it in toStandardJsonSchema() from "@valibot/to-json-schema".'
      : "Give a JSON Schema instead.";
  throw new Error(`${vendor} does not provide one. ${advice}`);
}

async function checkStandard(standard: StandardSchemaV1.Props, value: unknown): Promise<Checked> {
  try {
    const result = await standard.validate(value);
    return result.issues ? { problems: linesOf(result.issues) } : { value: result.value };
  } catch (error) {
    return { problems: [clip(messageOf(error), 500)] };
  }
}

function linesOf(issues: readonly StandardSchemaV1.Issue[]): string[] {
  return issues.slice(0, MAX_PROBLEMS).map(({ path = [], message }) => {
    const keys = Array.from(path, (segment) => String(typeof segment === "object" ? segment.key : segment));
    return clip(keys.length > 0 ? `${keys.join(".")}: ${message}` : message, 300);
  });
}

/** Compiles a JSON Schema, and throws now for the faults that the validator would only meet in use. */
function checkerOf(schema: JsonObject): Validator["check"] {
  const { dereference, validate } = require("@cfworker/json-schema") as typeof import("@cfworker/json-schema");
  // The library writes into the schema that it is given.
  const copy = structuredClone(schema);
  const lookup = dereference(copy);
  for (const node of Object.values(lookup)) {
    if (typeof node === "boolean") continue;
    if (typeof node.$ref === "string" && !((node.__absolute_ref__ ?? node.$ref) in lookup))
      throw new Error(`${node.$ref} leads nowhere.`);
    if (typeof node.pattern === "string") node.pattern = unicodePattern(node.pattern);
  }
  return async (value) => {
    const { valid, errors } = validate((toJson(value) ?? null) as Json, copy, "2020-12", lookup, false);
    if (valid) return { value };
    // An error is reported again by every schema around it, and an invalid property also as an additional one.
    const leaves = errors.filter(
      ({ keyword }) =>
        !["properties", "items", "prefixItems", "$ref", "allOf", "additionalProperties"].includes(keyword),
    );
    const isEcho = (error: (typeof errors)[number]) =>
      error.keyword === "false" &&
      leaves.some(
        (other) => other.keyword !== "false" && `${other.instanceLocation}/`.startsWith(`${error.instanceLocation}/`),
      );
    const issues = leaves
      .slice(0, 100)
      .filter((error) => !isEcho(error))
      .map(({ instanceLocation, keyword, error }) => ({
        path: instanceLocation.split("/").slice(1).map(decodeURIComponent),
        message: keyword === "false" ? "not allowed" : error.replace(/^Instance /, ""),
      }));
    return { problems: issues.length > 0 ? linesOf(issues) : ["does not fit the schema"] };
  };
}

/** The validator compiles patterns in Unicode mode, which refuses needless escapes such as `\_` that others allow. */
function unicodePattern(pattern: string): string {
  const escaped = pattern.replace(/\\(.)/gs, (all, char: string) =>
    /[^\da-zA-Z^$\\.*+?()[\]{}|/]/.test(char) && char < "\x7f"
      ? `\\x${char.charCodeAt(0).toString(16).padStart(2, "0")}`
      : all,
  );
  return new RegExp(escaped, "u").source;
}
