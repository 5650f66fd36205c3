// What OpenAI's two APIs share: limits, the error body, and the rules for schemas, images and the window.
import { imageDimensionsFromData } from "image-dimensions";
import { type Failure, fileAt, message, partsOf, type Rule, recording, report, type Source } from "./protocol.ts";
import { hasType, nodesOf, resolve } from "./schemas.ts";

const sdk = (kind: Source["kind"], file: string): Source => ({
  kind,
  title: `openai 6.49.0, ${file}`,
  url: "https://www.npmjs.com/package/openai/v/6.49.0",
});

const isFunction = ({ kind }) => kind === "function";

/** A model's limits. The window is what the input may take. */
function limitsOf(model: string) {
  if (model.startsWith("gpt-4o")) return { window: 128_000, output: 16_384 };
  if (model.startsWith("gpt-4.1")) return { window: 1_047_576, output: 32_768 };
  return { window: /^gpt-5(\.[1-3])?(-|$)/.test(model) ? 272_000 : 922_000, output: 128_000 };
}

/** Whether a model reasons before it answers. */
export const isReasoningModel = (model: string): boolean => /^(o\d|gpt-[5-9])/.test(model);

/** The body of an error. */
function error({ status, message, param = null, code = null }: Failure) {
  const type = status >= 500 ? "server_error" : status === 429 ? "requests" : "invalid_request_error";
  return { error: { message, type, param, code: code ?? (status === 429 ? "rate_limit_exceeded" : null) } };
}

/** The fields of a protocol that are the same in both APIs. */
export const sharedProtocol = { base: "/v1", callPrefix: "call_", limitsOf, error };

/** The functions among a body's schemas, as a request's tools. */
export const toolsIn = (schemas) =>
  schemas.filter(isFunction).map(({ name, schema, strict }) => ({ name, schema, strict: Boolean(strict) }));

/** A message of any role but a tool's. */
export const messageAs = (role, fields) => message(role === "developer" ? "system" : role, fields);

/** The files among some content. Each API has its own fields for their URLs. */
export const filesIn = (content, urlOf) => partsOf(content).map(urlOf).filter(Boolean).map(fileAt);

/** The error for a string that is too long. */
export const tooLong = (param: string, value: string, most: number): Failure => ({
  message: `Invalid '${param}': string too long. Expected a string with maximum length ${most}, but got a string with length ${value.length} instead.`,
  param,
  code: "string_above_max_length",
});

const NOT_IN_STRICT = [
  ...["allOf", "not", "if", "then", "else", "dependentRequired", "dependentSchemas", "dependencies"],
  ...["prefixItems", "additionalItems", "contains", "minContains", "maxContains", "uniqueItems", "unevaluatedItems"],
  ...["patternProperties", "propertyNames", "minProperties", "maxProperties", "unevaluatedProperties"],
  ...["contentEncoding", "contentMediaType", "contentSchema", "$anchor", "$dynamicAnchor", "$dynamicRef"],
];
const STRICT_FORMATS = "date-time time date duration email hostname ipv4 ipv6 uuid".split(" ");

function* strictFaults(node, path, root) {
  if (path.length === 0 && (node.type !== "object" || node.anyOf)) yield "schema must be of 'type: \"object\"'";
  for (const key of NOT_IN_STRICT) if (key in node) yield `'${key}' is not permitted`;
  if (Array.isArray(node.items)) yield "'items' is not of type 'object', 'boolean'";
  if (hasType(node, "array") && node.items === undefined) yield "array schema missing items";
  if (node.$ref && !resolve(root, node.$ref)) yield `reference to '${node.$ref}' was not found in the schema`;
  if (!hasType(node, "object")) return;
  if (node.additionalProperties !== false) yield "'additionalProperties' is required to be supplied and to be false";
  const [names, required] = [Object.keys(node.properties ?? {}), node.required ?? []];
  if (names.length !== required.length || names.some((name) => !required.includes(name)))
    yield "'required' is required to be supplied and to be an array including every key in properties";
}

/**
 * The rules of both APIs. `schemasOf` lists a body's functions and its response format, each as
 * `{ kind, name, param, schema, strict }`.
 */
export function sharedRules(schemasOf): Rule[] {
  /** A check that asks `faultsOf` about every node of the schemas that `applies` chooses. */
  const eachNode = (applies, faultsOf) =>
    function* (body) {
      for (const { kind, name, param, schema } of schemasOf(body).filter(applies))
        for (const [node, path] of nodesOf(schema))
          for (const fault of faultsOf(node, path, schema)) {
            const context = path.map((key) => `'${key}'`).join(", ");
            const code = kind === "function" ? "invalid_function_parameters" : "invalid_json_schema";
            yield { message: `Invalid schema for ${kind} '${name}': In context=(${context}), ${fault}.`, param, code };
          }
    };
  return [
    {
      id: "openai/name",
      refuses: "A function's or a response format's name that is not 1 to 64 letters, digits, `_` or `-`",
      source: sdk("documentation", "the API's types"),
      *check(body) {
        for (const { name, param: at } of schemasOf(body)) {
          const param = at.replace(/\w+$/, "name");
          if (name.length > 64) yield tooLong(param, name, 64);
          const message = `Invalid '${param}': string does not match pattern. Expected a string that matches the pattern '^[a-zA-Z0-9_-]+$'.`;
          if (!/^[\w-]+$/.test(name)) yield { message, param, code: "invalid_value" };
        }
      },
    },
    {
      id: "openai/schema-root",
      refuses: "A function's schema that is not an object, or has a union, `enum` or `not` at the top",
      source: report("langchain-ai/langchainjs/issues/9804"),
      check: eachNode(isFunction, function* (node, path) {
        const isPlain = node.type === "object" && !["oneOf", "anyOf", "allOf", "enum", "not"].some((key) => node[key]);
        if (path.length === 0 && !isPlain)
          yield "schema must have type 'object' and not have 'oneOf'/'anyOf'/'allOf'/'enum'/'not' at the top level";
      }),
    },
    {
      id: "openai/array-items",
      refuses: "An array without `items` in a function's schema, even if it has `prefixItems`",
      source: report("PrefectHQ/fastmcp/issues/2464"),
      check: eachNode(isFunction, function* (node) {
        if (hasType(node, "array") && node.items === undefined) yield "array schema missing items";
      }),
    },
    {
      id: "openai/strict-schema",
      refuses: "In strict mode: open objects, optional properties, tuples, `allOf`, `not` and the like",
      source: sdk("code", "lib/transform.js"),
      check: eachNode(({ strict }) => strict === true, strictFaults),
    },
    {
      id: "openai/strict-format",
      refuses: "In strict mode, which the Responses API assumes for a function: other formats than nine, such as `uri`",
      source: report("cyanheads/git-mcp-server/issues/47"),
      check: eachNode(
        ({ strict }) => strict,
        function* (node) {
          if (hasType(node, "string") && node.format && !STRICT_FORMATS.includes(node.format))
            yield `'${node.format}' is not a valid format`;
        },
      ),
    },
    {
      id: "openai/image-type",
      refuses: "An image that is not JPEG, PNG, GIF or WebP",
      source: report("STranslate/STranslate/issues/277"),
      *check(_, { messages }) {
        for (const { mediaType, data } of messages.flatMap(({ files }) => files)) {
          if (!mediaType?.startsWith("image/")) continue;
          const found = imageDimensionsFromData(new Uint8Array(Buffer.from(data, "base64")));
          const message =
            "You uploaded an unsupported image. Please make sure your image has of one the following formats: ['png', 'jpeg', 'gif', 'webp'].";
          if (!["png", "jpeg", "gif", "webp"].includes(found?.type)) yield { message, code: "invalid_image_format" };
        }
      },
    },
    {
      id: "openai/context",
      refuses: "A prompt that is longer than the window",
      source: recording("openai_gpt-5-nano"),
      *check(body, { inputTokens, limits }) {
        const message = "Your input exceeds the context window of this model. Please adjust your input and try again.";
        if (inputTokens > limits.window)
          yield { message, param: body.input ? "input" : "messages", code: "context_length_exceeded" };
      },
    },
  ];
}
