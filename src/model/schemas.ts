import { atPointer, isObject, type Json, type JsonObject } from "../journal/json.ts";

const HOLD_SCHEMAS = ["items", "prefixItems", "anyOf", "oneOf", "allOf"];
const HOLD_NAMED = ["properties", "$defs", "definitions"];

/**
 * A schema in the subset that every provider takes: an object at the root, `items` on every array, and no bare
 * `true`. It may allow more than the original, against which arguments are still checked.
 */
export function portableSchema({ $schema: _, ...schema }: JsonObject): JsonObject {
  const { $ref, ...beside } = schema;
  const { anyOf, oneOf, allOf, ...root } = typeof $ref === "string" ? { ...follow(schema, schema), ...beside } : schema;
  const branches = [anyOf, oneOf, allOf].flatMap((list) => (Array.isArray(list) ? list : []));
  const properties = {
    ...mergeProperties(branches.map((branch) => follow(branch, schema))),
    ...objectAt(root, "properties"),
  };
  return tidy({ ...root, type: "object", properties }) as JsonObject;
}

/** Whether a schema describes an object, which is all that a tool's arguments can be. */
export function describesObject(schema: Json, root = schema, depth = 0): boolean {
  const node = follow(schema, root);
  if (node.type !== undefined) return [node.type].flat().includes("object");
  const branches = node.anyOf ?? node.oneOf ?? node.allOf;
  if (Array.isArray(branches))
    return depth < 10 && branches.every((branch) => describesObject(branch, root, depth + 1));
  return !("items" in node || "enum" in node || "const" in node);
}

/** Whether OpenAI's strict mode takes a schema: every object is closed, and all of its properties are required. */
export function isStrict(schema: Json): boolean {
  if (!isObject(schema) || ["oneOf", "allOf", "not", "if", "prefixItems", "default"].some((key) => key in schema))
    return false;
  if (!("type" in schema || "anyOf" in schema || "$ref" in schema)) return false;
  const required = Array.isArray(schema.required) ? schema.required : [];
  const isClosed =
    schema.additionalProperties === false &&
    Object.keys(objectAt(schema, "properties")).every((key) => required.includes(key));
  if ([schema.type].flat().includes("object") && !isClosed) return false;
  const inner = [
    ...HOLD_SCHEMAS.flatMap((key) => schema[key] ?? []),
    ...HOLD_NAMED.flatMap((key) => Object.values(objectAt(schema, key))),
  ];
  return inner.every(isStrict);
}

/** A schema with its local `$ref` followed. One that leads nowhere gives an empty schema. */
function follow(schema: Json | undefined, root: Json): JsonObject {
  let node = schema;
  for (let hops = 0; hops < 10 && isObject(node) && typeof node.$ref === "string"; hops++)
    node = atPointer(root, node.$ref);
  return isObject(node) ? (node as JsonObject) : {};
}

const objectAt = (schema: JsonObject, key: string): JsonObject =>
  isObject(schema[key]) ? (schema[key] as JsonObject) : {};

function mergeProperties(branches: JsonObject[]): JsonObject {
  const choices = new Map<string, Map<string, Json>>();
  for (const [name, schema] of branches.flatMap((branch) => Object.entries(objectAt(branch, "properties")))) {
    choices.set(name, (choices.get(name) ?? new Map()).set(JSON.stringify(schema), schema));
  }
  const merged = [...choices].map(([name, found]) => [
    name,
    found.size > 1 ? { anyOf: [...found.values()] } : [...found.values()][0],
  ]);
  return Object.fromEntries(merged);
}

function tidy(schema: Json): Json {
  if (Array.isArray(schema)) return schema.map(tidy);
  if (!isObject(schema)) return schema === true ? {} : schema;
  const node = { ...schema } as JsonObject;
  for (const key of HOLD_SCHEMAS) if (node[key] !== undefined) node[key] = tidy(node[key]);
  for (const key of HOLD_NAMED) {
    if (!isObject(node[key])) continue;
    node[key] = Object.fromEntries(Object.entries(objectAt(node, key)).map(([name, inner]) => [name, tidy(inner)]));
  }
  if ([node.type].flat().includes("array")) node.items ??= {};
  // Zod spells out the range of a safe integer, which only costs tokens.
  if (node.maximum === Number.MAX_SAFE_INTEGER) delete node.maximum;
  if (node.minimum === Number.MIN_SAFE_INTEGER) delete node.minimum;
  return node;
}
