// Anthropic and Gemini refuse a whole request over an argument named "where[city]". Only the provider sees its alias.

import { hash } from "../../../util/hash.ts";
import { isObject, type Json, type JsonObject } from "../../../util/json.ts";
import type { ReplyPart } from "../messages.ts";
import type { ToolDefinition } from "../model.ts";
import { describeKeywords, listAt, objectAt, withText } from "./normal-form.ts";
import { prompts } from "./prompts.ts";
import { hoistReferences } from "./references.ts";

/** The names of arguments that Anthropic takes. */
const ACCEPTED = /^[\w.-]{1,64}$/;
/** The keywords of a root that state names in some other way than `properties` and `required`. */
const NAMING = /^(propertyNames|patternProperties|if|then|else|dependen.*)$/;

/** Aliases by real name. */
export type Aliases = ReadonlyMap<string, string>;

const known = new WeakMap<JsonObject, Aliases>();

const stemOf = (name: string) => name.replace(/\W+/g, "_").replace(/^\d/, "_$&").slice(0, 56);

/** The aliases of a tool's arguments. Providers do not check the names inside an argument. */
export function aliasesOf(schema: JsonObject): Aliases {
  let aliases = known.get(schema);
  if (!aliases) {
    const names = [...Object.keys(objectAt(schema, "properties")), ...listAt(schema, "required").map(String)];
    const refused = names.filter((name) => !ACCEPTED.test(name));
    aliases = new Map(refused.map((name) => [name, `${stemOf(name)}_${hash(name, 6)}`]));
    known.set(schema, aliases);
  }
  return aliases;
}

/** An object with some of its keys renamed. A key stays if its new name is taken, so no value is lost. */
export function rename(input: JsonObject, names: Aliases): JsonObject {
  const entries = Object.entries(input).map(([key, value]) => {
    const name = names.get(key) ?? key;
    return [Object.hasOwn(input, name) ? key : name, value];
  });
  return Object.fromEntries(entries);
}

/** A tool's schema with its arguments under their aliases. */
export function withAliases(given: JsonObject): JsonObject {
  const aliases = aliasesOf(given);
  if (aliases.size === 0) return given;
  const schema = describeKeywords(hoistReferences(given), (key) => NAMING.test(key));
  if (given.patternProperties) delete schema.additionalProperties;
  const stems = [...aliases.keys()].map(stemOf);
  // An alias keeps the words of a short ASCII name. That is enough unless two have the same words, or a sign counts, as in "+1".
  const isClear = (name: string) =>
    /^[\w [\]]{1,56}$/.test(name) && stems.indexOf(stemOf(name)) === stems.lastIndexOf(stemOf(name));
  const properties = Object.entries(objectAt(schema, "properties")).map(([name, inner]): [string, Json] => [
    name,
    aliases.has(name) && isObject(inner) && !isClear(name) ? withText(inner, prompts.realName(name)) : inner,
  ]);
  schema.properties = rename(Object.fromEntries(properties), aliases);
  if (schema.required) schema.required = listAt(schema, "required").map((name) => aliases.get(String(name)) ?? name);
  return schema;
}

/** A reply whose calls name their arguments as the tools do. */
export function withRealNames(parts: ReplyPart[], tools: readonly ToolDefinition[]): ReplyPart[] {
  return parts.map((part) => {
    if (part.type !== "tool-call") return part;
    const tool = tools.find(({ name }) => name === part.toolName);
    const aliases = tool?.type === "function" ? aliasesOf(tool.inputSchema) : undefined;
    if (!aliases?.size) return part;
    return { ...part, input: rename(part.input, new Map([...aliases].map(([name, alias]) => [alias, name]))) };
  });
}
