// JSON Schema as people and generators write it: drafts 3 to 2020-12, OpenAPI, Swagger and Gemini's.

import { isObject, type Json, type JsonObject } from "../../../util/json.ts";

/** A list that is written as one string. */
export const words = (text: string): string[] => text.split(" ");

/** Keywords that hold a schema or a list of schemas. */
const NESTED = words(
  "items prefixItems additionalItems unevaluatedItems contains additionalProperties unevaluatedProperties propertyNames not if then else allOf anyOf oneOf",
);
/** Keywords that hold schemas by name. */
const NAMED = words("properties patternProperties $defs definitions dependentSchemas dependencies");
/** Keywords that hold no schema and no object. */
const PLAIN = words(
  "type enum $ref format pattern title description minimum maximum minLength maxLength minItems maxItems",
);
/** The other keywords by which a schema says what it accepts. */
const OTHERS = words(
  "const required dependentRequired minProperties maxProperties multipleOf exclusiveMinimum exclusiveMaximum uniqueItems",
);
const KEYWORDS = new Set([...NESTED, ...NAMED, ...PLAIN, ...OTHERS]);
const BOUND = /^((min|max)(imum|Length|Items|Properties)|exclusiveM(in|ax)imum|multipleOf)$/;
const ANNOTATION = /^(title|description|default|examples?|deprecated|nullable|readOnly|writeOnly|\$(?!ref).*|x-.*)$/;

const TYPES = words("object array string number integer boolean null any");
/** Python's names for types, and Swagger's. */
const TYPE_ALIASES = new Map(
  Object.entries({
    dict: "object",
    list: "array",
    tuple: "array",
    str: "string",
    file: "string",
    int: "integer",
    float: "number",
    bool: "boolean",
  }),
);
const typeNamed = (name: unknown) => TYPE_ALIASES.get(String(name).toLowerCase()) ?? String(name).toLowerCase();

/** A copy of a schema with each schema directly inside it changed. */
export function mapSubschemas(schema: JsonObject, change: (inner: Json, key: string) => Json): JsonObject {
  const each = (group: JsonObject, key: string) =>
    Object.fromEntries(Object.entries(group).map(([name, inner]) => [name, change(inner, `${key}.${name}`)]));
  const node = { ...schema };
  for (const [key, value] of Object.entries(schema)) {
    if (NESTED.includes(key))
      node[key] = Array.isArray(value)
        ? value.map((inner, index) => change(inner, `${key}.${index}`))
        : change(value, key);
    else if (NAMED.includes(key) && isObject(value)) node[key] = each(value, key);
    else if (key === "components" && isObject(value) && isObject(value.schemas))
      node[key] = { ...value, schemas: each(value.schemas, "components.schemas") };
  }
  return node;
}

/** The validator takes any object under an unknown keyword for a schema, and OpenAPI keeps sample data there. */
export function withoutSamples(schema: Json): Json {
  if (!isObject(schema)) return schema;
  const { example: _example, examples: _examples, "x-example": _swagger, "x-examples": _more, ...node } = schema;
  return mapSubschemas(node, withoutSamples);
}

/** Throws unless a value is a JSON Schema. A validator ignores what it does not know, so it would accept any input. */
export function checkJsonSchema(schema: object): void {
  checkNode(schema, []);
  const keys = Object.keys(jsonOf(schema) ?? {}).filter((key) => !ANNOTATION.test(key));
  if (keys.length > 0 && !keys.some((key) => KEYWORDS.has(key)))
    throw new Error(`it has "${keys[0]}" and no keyword. Write { type: "object", properties: { … } }.`);
}

const jsonOf = (value: unknown): unknown =>
  isObject(value) && typeof value.toJSON === "function" ? value.toJSON() : value;

function checkNode(given: unknown, path: string[]): void {
  const node = jsonOf(given);
  const fail = (problem: string) => new Error(`${path.length > 0 ? path.join(".") : "it"} ${problem}`);
  if (node == null || typeof node === "boolean" || path.length > 100) return;
  // Older drafts list the names that a property depends on.
  if (Array.isArray(node) && path.at(-1)?.startsWith("dependencies.")) return;
  if (typeof node === "function" || (isObject(node) && hasMethods(node))) {
    throw fail(
      path.length > 0
        ? "is a library's schema inside a JSON Schema. Write the whole schema with the library, or all of it as JSON Schema."
        : "comes from a library that does not implement Standard Schema. Upgrade the library (Zod needs 3.24), or give a JSON Schema.",
    );
  }
  if (!isObject(node)) throw fail('must be a schema, such as { type: "string" }.');
  const misplaced = [...PLAIN, "required"].find((key) => isObject(node[key]));
  if (misplaced) throw fail(`has an object as its "${misplaced}". Fields belong under "properties".`);
  const unknown = [node.type ?? []].flat().find((name) => !TYPES.includes(typeNamed(name)));
  if (unknown !== undefined) throw fail(`has the unknown type ${JSON.stringify(unknown)}.`);
  for (const key of ["enum", "allOf", "anyOf", "oneOf", "prefixItems"])
    if (!Array.isArray(node[key] ?? [])) throw fail(`needs a list as its "${key}".`);
  if (typeof node.required === "string") throw fail('needs a list as its "required".');
  // PHP writes an empty object as an empty list.
  if (Object.keys(node.properties ?? {}).length > 0 && !isObject(node.properties))
    throw fail('needs an object as its "properties".');
  mapSubschemas(node as JsonObject, (inner, key) => {
    checkNode(inner, [...path, key]);
    return inner;
  });
}

function hasMethods(node: object): boolean {
  const inherited = (from: object | null): boolean =>
    from !== null &&
    Object.getPrototypeOf(from) !== null &&
    (Object.getOwnPropertyNames(from).some((name) => name !== "constructor") || inherited(Object.getPrototypeOf(from)));
  return Object.values(node).some((value) => typeof value === "function") || inherited(Object.getPrototypeOf(node));
}

/** A schema in draft 2020-12, with the meaning that its author gave it. One that needs no change comes back equal. */
export const toDraft2020 = (schema: JsonObject): JsonObject => upgrade(schema) as JsonObject;

function upgrade(schema: Json): Json {
  if (!isObject(schema)) return schema;
  const node = mapSubschemas(schema, upgrade);
  // Generators write null for a keyword that is not set.
  for (const [key, value] of Object.entries(node))
    if (value === null && key !== "const" && KEYWORDS.has(key)) delete node[key];
  if (Array.isArray(node.properties)) node.properties = {};

  if (node.type !== undefined) {
    node.type = Array.isArray(node.type) ? [...new Set(node.type.map(typeNamed))] : typeNamed(node.type);
    if ([node.type].flat().includes("any")) delete node.type;
  }
  // Gemini's dialect writes counts as strings.
  for (const [key, value] of Object.entries(node))
    if (typeof value === "string" && BOUND.test(key) && /^-?\d+(\.\d+)?$/.test(value)) node[key] = Number(value);
  // OpenAPI names its examples, and the draft lists them.
  if (node.examples !== undefined && !Array.isArray(node.examples))
    node.examples = isObject(node.examples) ? Object.values(node.examples) : [node.examples];
  for (const key of ["required", "enum"]) if (Array.isArray(node[key])) node[key] = [...new Set(node[key])];
  // Draft 3 marks a property as required on the property itself.
  if (typeof node.required === "boolean") delete node.required;
  const marked = Object.entries(schema.properties ?? {}).filter(
    ([, inner]) => isObject(inner) && inner.required === true,
  );
  if (marked.length > 0)
    node.required = [...new Set([...[node.required ?? []].flat(), ...marked.map(([name]) => name)])];

  for (const [exclusive, bound] of [
    ["exclusiveMinimum", "minimum"],
    ["exclusiveMaximum", "maximum"],
  ] as const) {
    if (node[exclusive] === true && node[bound] !== undefined) {
      node[exclusive] = node[bound];
      delete node[bound];
    } else if (typeof node[exclusive] === "boolean") delete node[exclusive];
  }
  if (Array.isArray(node.items)) {
    if (node.items.length > 0) node.prefixItems = node.items;
    if (node.additionalItems === undefined) delete node.items;
    else node.items = node.additionalItems;
    delete node.additionalItems;
  }
  if (typeof node.$ref === "string")
    node.$ref = node.$ref
      .replace(/\/items(?=\/\d+(\/|$))/g, "/prefixItems")
      .replace(/\/additionalItems(?=\/|$)/g, "/items");

  const { nullable, "x-nullable": swaggerNullable, ...rest } = node;
  return nullable === true || swaggerNullable === true ? orNull(rest) : rest;
}

/** OpenAPI lets `nullable` widen only a `type`. Authors also put it beside an enum, a reference or a union. */
function orNull(node: JsonObject): JsonObject {
  const combining = ["$ref", "allOf", "anyOf", "oneOf", "not", "const"];
  const entries = Object.entries(node);
  const inner = entries.filter(([key]) => combining.includes(key));
  const outer = Object.fromEntries(entries.filter(([key]) => !combining.includes(key)));
  if (inner.length > 0) outer.anyOf = [Object.fromEntries(inner), { type: "null" }];
  const type = node.type ?? impliedType(node);
  if (type !== undefined) outer.type = [...new Set([type, "null"].flat())];
  if (Array.isArray(node.enum)) outer.enum = [...new Set([...node.enum, null])];
  return outer;
}

/** Authors leave out the type of what has properties or items, and do not mean that a string will do as well. */
export function impliedType(node: JsonObject): string | undefined {
  if (node.properties || node.additionalProperties) return "object";
  return node.items || node.prefixItems ? "array" : undefined;
}
