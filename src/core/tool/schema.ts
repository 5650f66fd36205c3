import { createRequire } from "node:module";
import type { OutputUnit } from "@cfworker/json-schema";
import type { StandardJSONSchemaV1, StandardSchemaV1 } from "@standard-schema/spec";
import { messageOf, StepwellError } from "../../util/errors.ts";
import { atPointer, isObject, type Json, type JsonObject, toJson } from "../../util/json.ts";
import { clip } from "../../util/text.ts";
import { checkJsonSchema, toDraft2020, withoutSamples } from "../model/schemas/drafts.ts";
import { unicodePattern } from "./patterns.ts";
import { jsonOfZod } from "./zod.ts";

/** A Standard Schema (Zod, Valibot, ArkType and others), a plain JSON Schema, or an AI SDK schema. */
export type Schema = StandardSchemaV1 | object;

/** The type of a value that has passed a schema. */
export type Parsed<S> = S extends StandardSchemaV1
  ? StandardSchemaV1.InferOutput<S>
  : S extends { _type: infer T; jsonSchema: unknown }
    ? T
    : Described<S>;

/** The type of a value that a schema accepts. */
export type Accepted<S> = S extends StandardSchemaV1 ? StandardSchemaV1.InferInput<S> : Parsed<S>;

interface Primitives {
  string: string;
  number: number;
  integer: number;
  boolean: boolean;
  null: null;
}

/** Reads a JSON Schema literal. What it cannot read is `any`, as the schema is still checked at run time. */
type Described<S> = S extends { enum: readonly (infer Choice)[] }
  ? Choice
  : S extends { type: infer Name extends keyof Primitives }
    ? Primitives[Name]
    : S extends { type: "array"; items: infer Item }
      ? Described<Item>[]
      : S extends { type: "object"; properties: infer P }
        ? Properties<P, S extends { required: readonly (infer Name)[] } ? Name : never>
        : // biome-ignore lint/suspicious/noExplicitAny: a schema that is only known at run time
          any;

type Properties<P, Required> = { -readonly [K in keyof P as K & Required]: Described<P[K]> } & {
  -readonly [K in keyof P as Exclude<K, Required>]?: Described<P[K]>;
};

/** A value that passed, or what is wrong with it in a few short lines. */
export type Checked = { value: unknown; problems?: undefined } | { problems: string[]; value?: undefined };

/** One interface for every kind of schema. */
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
  const memoize = (read: () => unknown): Validator["json"] => {
    let json: JsonObject | Promise<JsonObject> | undefined;
    return () => {
      if (json) return json;
      try {
        const found = read();
        json = isThenable(found)
          ? Promise.resolve(found).then((later) => toJson(later) as JsonObject)
          : (toJson(found) as JsonObject);
        return json;
      } catch (error) {
        throw refuse(`cannot be written as JSON Schema: ${messageOf(error)}`);
      }
    };
  };

  /** Checks values by a JSON Schema that is only known on first use. */
  const checkBy = (json: Validator["json"]): Validator["check"] => {
    let compiled: Validator["check"] | undefined;
    return async (value) => {
      compiled ??= compileJsonSchema(await json());
      return compiled(value);
    };
  };

  if (isStandard(schema)) {
    const standard = schema["~standard"];
    const json = memoize(() => jsonOfStandard(schema));
    if (typeof standard.validate === "function") return { json, check: (value) => checkStandard(standard, value) };
    if ("jsonSchema" in standard) return { json, check: checkBy(json) };
    throw refuse("can neither validate a value nor describe itself as JSON Schema.");
  }
  const advice = "must be a Standard Schema, such as z.object({ … }), or a JSON Schema.";
  // The AI SDK lets a schema be made on first use.
  if (typeof schema === "function") {
    let made: Schema;
    try {
      made = schema();
    } catch (error) {
      throw refuse(`${advice} It was called as a function that returns a schema, and failed: ${messageOf(error)}`);
    }
    return validatorFor(made, owner);
  }
  if (!isObject(schema)) throw refuse(advice);
  if (!("jsonSchema" in schema)) {
    if (Object.values(schema).some(isStandard))
      throw refuse("is a plain object of field schemas. Wrap it in z.object( … ).");
    try {
      checkJsonSchema(schema);
      const json = toJson(schema) as JsonObject;
      return { json: () => json, check: compileJsonSchema(json) };
    } catch (error) {
      throw refuse(`is not valid JSON Schema: ${messageOf(error)}`);
    }
  }
  const json = memoize(() => schema.jsonSchema);
  const { validate } = schema;
  if (typeof validate !== "function") return { json, check: checkBy(json) };
  const check = async (value: unknown): Promise<Checked> => {
    const result = await validate.call(schema, value);
    if (result.success) return { value: result.value };
    return {
      problems: Array.isArray(result.error?.issues)
        ? problemsOf(result.error.issues)
        : [clip(messageOf(result.error), 500)],
    };
  };
  return { json, check };
}

/** ArkType's schemas are functions. */
const isStandard = (value: unknown): value is StandardSchemaV1 =>
  (isObject(value) || typeof value === "function") && "~standard" in value;

const isThenable = (value: unknown): value is PromiseLike<unknown> =>
  isObject(value) && typeof value.then === "function";

function jsonOfStandard(schema: Schema): unknown {
  const { jsonSchema, vendor } = (schema as StandardJSONSchemaV1)["~standard"];
  if (vendor === "zod") return jsonOfZod(schema);
  if (jsonSchema) return jsonSchema.input({ target: "draft-07" });
  const advice =
    vendor === "valibot"
      ? 'Wrap it in toStandardJsonSchema() from "@valibot/to-json-schema".'
      : "Give a JSON Schema instead.";
  throw new Error(`${vendor} does not provide one. ${advice}`);
}

async function checkStandard(standard: StandardSchemaV1.Props, value: unknown): Promise<Checked> {
  try {
    const pending = standard.validate(value);
    const result = isThenable(pending) ? await pending : pending;
    return result.issues ? { problems: problemsOf(result.issues) } : { value: result.value };
  } catch (error) {
    return { problems: [clip(messageOf(error), 500)] };
  }
}

function problemsOf(issues: readonly StandardSchemaV1.Issue[]): string[] {
  return issues.slice(0, MAX_PROBLEMS).map(({ path = [], message }) => {
    const keys = Array.from(path, (segment) => String(typeof segment === "object" ? segment.key : segment));
    return clip(keys.length > 0 ? `${keys.join(".")}: ${message}` : message, 300);
  });
}

/** The library's "url" takes only public hosts. Ours has another name, since an app may use the library too. */
const URL_FORMAT = "absolute URL";
const isUrl = (text: string): boolean => /^[a-z][a-z\d+.-]*:\/\/\S+$/i.test(text) && URL.canParse(text);

/** Compiles a JSON Schema, and throws now for the faults that the validator would only meet in use. */
function compileJsonSchema(schema: JsonObject): Validator["check"] {
  const { dereference, format, validate } = require("@cfworker/json-schema") as typeof import("@cfworker/json-schema");
  format[URL_FORMAT] = isUrl;
  // The library writes into the schema that it is given.
  const copy = structuredClone(withoutSamples(toDraft2020(schema))) as JsonObject;
  const lookup = dereference(copy);
  /** Each pattern as its author wrote it, by the schema that has it. */
  const patterns = new Map<unknown, string>();
  for (const node of Object.values(lookup)) {
    if (typeof node === "boolean") continue;
    if (typeof node.$ref === "string" && !((node.__absolute_ref__ ?? node.$ref) in lookup))
      throw new Error(`${node.$ref} cannot be resolved.`);
    if (node.format === "url") node.format = URL_FORMAT;
    if (typeof node.pattern === "string" && !patterns.has(node)) {
      patterns.set(node, node.pattern);
      node.pattern = unicodePattern(node.pattern);
    }
    if (isObject(node.patternProperties)) {
      const entries = Object.entries(node.patternProperties).map(([key, inner]) => [unicodePattern(key), inner]);
      node.patternProperties = Object.fromEntries(entries);
    }
  }
  const follow = (node: unknown, step: string): unknown =>
    step === "$ref" && isObject(node) && typeof node.$ref === "string"
      ? lookup[String(node.__absolute_ref__ ?? node.$ref)]
      : atPointer(node, `#/${step}`);
  const describe = ({ keyword, keywordLocation, error }: OutputUnit): string => {
    if (keyword === "false") return "not allowed";
    const pattern = keyword === "pattern" && patterns.get(keywordLocation.split("/").slice(1, -1).reduce(follow, copy));
    return pattern ? `String does not match the pattern ${pattern}` : error.replace(/^Instance /, "");
  };
  return async (value) => {
    const { valid, errors } = validate((toJson(value) ?? null) as Json, copy, "2020-12", lookup, false);
    if (valid) return { value };
    // An error is reported again by every schema around it, and an invalid property also as an additional one.
    const leaves = errors.filter(
      ({ keyword }) =>
        !["properties", "items", "prefixItems", "$ref", "allOf", "additionalProperties"].includes(keyword),
    );
    const isDuplicate = (error: (typeof errors)[number]) =>
      error.keyword === "false" &&
      leaves.some(
        (other) => other.keyword !== "false" && `${other.instanceLocation}/`.startsWith(`${error.instanceLocation}/`),
      );
    const issues = leaves
      .slice(0, 100)
      .filter((error) => !isDuplicate(error))
      .map((error) => ({
        path: error.instanceLocation.split("/").slice(1).map(decodeURIComponent),
        message: describe(error),
      }));
    return { problems: issues.length > 0 ? problemsOf(issues) : ["does not fit the schema"] };
  };
}

/** A value that has passed a schema. `what` names it in the error. */
export async function parse(validator: Validator, given: unknown, what: string, code: string): Promise<unknown> {
  const { value, problems } = await validator.check(given);
  if (problems)
    throw new StepwellError(code, `${what} does not fit its schema: ${problems.join("; ")}`, { value: given });
  return value;
}
