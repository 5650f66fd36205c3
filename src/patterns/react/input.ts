import { isObject, parseJson } from "../support.ts";

/** A tool, as far as reading a call of it goes. */
export interface Signature {
  name: string;
  inputSchema: object;
}

const QUOTED = /"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'/.source;
const PAIR = new RegExp(`\\s*(\\w+)\\s*[=:]\\s*(${QUOTED}|\\[[^\\]]*\\]|[^,\\n]*)\\s*,?`, "gy");

/** The arguments that a model wrote, as JSON. What cannot be read for sure is left as it is, for the loop to refuse. */
export function toInput(written: string, tool: Signature | undefined): string {
  const { properties = {}, required } = Object(tool?.inputSchema);
  const names = Object.keys(properties);
  const bare = written.replace(/^```\w*\s|^`+/, "").trim();
  const wanted: string[] = required?.length > 0 ? required : names;
  const only = wanted.length === 1 ? wanted[0] : undefined;
  const opening = /^[[(]?\s*\{/.test(bare) ? bare.indexOf("{") : -1;
  if (opening >= 0 && !(bare[0] === "[" && only && properties[only]?.type === "array")) return objectAt(bare, opening);

  const whole = bare.replace(/\n```.*$|(?<!`)`+$/s, "").trim();
  const text = unwrap(whole).trim();
  if (/^(none|null|n\/a|)$/i.test(text) && !(text && required?.length > 0)) return "{}";
  const pairs = [...text.matchAll(PAIR)];
  const isPaired = pairs.reduce((length, [all]) => length + all.length, 0) === text.length;
  if (isPaired && pairs.every(([, name = ""]) => names.includes(name)))
    return JSON.stringify(
      Object.fromEntries(pairs.map(([, name = "", value = ""]) => [name, typed(value.trim(), properties[name])])),
    );
  if (!only) return text;
  return JSON.stringify({ [only]: typed(properties[only]?.type === "array" ? whole : text, properties[only]) });
}

/** What is between the brackets that open a text, if they close at the end of a line. "(1+2)*(3+4)" stays whole. */
function unwrap(text: string): string {
  const [open, close] = text[0] === "(" ? "()" : "[]";
  if (text[0] !== open) return text;
  let depth = 0;
  for (const { 0: token, index } of text.matchAll(/"(?:[^"\\\n]|\\.)*"?|[()[\]]/g)) {
    depth += Number(token === open) - Number(token === close);
    if (depth === 0) return /^\.?[ \t\r]*(\n|$)/.test(text.slice(index + 1)) ? text.slice(1, index) : text;
  }
  return text;
}

/** The object that opens at a position, without the prose after it. One that never closes is given whole. */
function objectAt(text: string, start: number): string {
  let depth = 0;
  for (const { 0: token, index } of text.slice(start).matchAll(/"(?:[^"\\]|\\.)*"?|'(?:[^'\\]|\\.)*'?|[{}]/gs)) {
    if (token === "{") depth++;
    else if (token === "}" && --depth === 0) return text.slice(start, start + index + 1);
  }
  return text.slice(start);
}

function typed(text: string, schema: unknown): unknown {
  const json = parseJson(text);
  if (typeof json === "string") return json;
  if (/^'[^']*'$/.test(text)) return text.slice(1, -1);
  if (isObject(schema) && schema.type === "string") return text;
  return json ?? (/^(true|false)$/i.test(text) ? /^t/i.test(text) : text);
}
