import { asText, isObject, parseJson } from "../../../util/json.ts";
import { didYouMean } from "../../../util/suggest.ts";
import { clip } from "../../../util/text.ts";

/** Reads a field's value, which may be the text of a cell. Throws what it should have been. */
type Reader = (value: unknown) => unknown;

const STATUSES = ["done", "paused", "failed"];
const OUTCOMES = ["succeeded", "incomplete", "failed"];
const NONE = /^(none|no tools?)$/i;

function refuse(wanted: string, value: unknown): never {
  throw new Error(`must be ${wanted}, not ${clip(JSON.stringify(value) ?? String(value), 80)}.`);
}

const asIs: Reader = (value) => value;

const text: Reader = (value) =>
  /^(string|number|boolean)$/.test(typeof value) && asText(value).trim() ? asText(value) : refuse("text", value);

const json: Reader = (value) =>
  typeof value === "string" && /^\s*[[{]/.test(value) ? (parseJson(value) ?? refuse("valid JSON", value)) : value;

const count: Reader = (value) =>
  /^\d+(\.0+)?(e\+\d+)?$/i.test(asText(value)) ? Number(value) : refuse("a count", value);

const truth: Reader = (value) =>
  /^(true|yes|y|1)$/i.test(asText(value)) ||
  (/^(false|no|n|0)$/i.test(asText(value)) ? false : refuse("yes or no", value));

const oneOf =
  (choices: string[]): Reader =>
  (value) =>
    choices.find((known) => known === asText(value).toLowerCase()) ?? refuse(choices.join(" or "), value);

/** A cell holds a list as JSON, or else with `separator` between its items. */
const listOf =
  (item: Reader, separator: RegExp): Reader =>
  (given) => {
    const value = json(given);
    if (typeof value !== "string") return [value].flat().map(item);
    return value.split(separator).flatMap((part) => (part.trim() ? [item(part.trim())] : []));
  };

/** A tool's name, or an object with that and some of `fields`. */
const aboutTool =
  (fields: Record<string, Reader>): Reader =>
  (value) => {
    if (typeof value === "string") return { toolName: value };
    const { toolName, name, tool, ...rest } = isObject(value) ? value : refuse("a tool's name, or { toolName }", value);
    const entries = Object.entries(rest).map(([given, item]) => {
      const key = /^arg(ument)?s$/.test(given) ? "input" : given;
      const known = Object.keys(fields);
      if (known.includes(key)) return [key, fields[key]?.(item)];
      throw new Error(`has "${key}".${didYouMean(key, known) || ` Besides toolName, it accepts ${known.join(", ")}.`}`);
    });
    const named = toolName ?? name ?? tool;
    return {
      toolName: typeof named === "string" ? named : refuse("with a toolName", value),
      ...Object.fromEntries(entries),
    };
  };

const texts = listOf(text, /\n/);
const NAMES = /[\s,;|]+/;
const patterns = listOf(
  aboutTool({ input: (value) => (isObject(json(value)) ? json(value) : refuse("with an object as input", value)) }),
  NAMES,
);
const calls: Reader = (value) => (typeof value === "string" && NONE.test(value) ? [] : patterns(value));

/** How each field of a case is read. */
export const FIELDS: Record<string, Reader> = {
  id: text,
  group: text,
  input: asIs,
  followUps: texts,
  user: text,
  data: json,
  tenantId: text,
  userId: text,
  approve: truth,
  faults: listOf(aboutTool({ error: text, timeout: truth, output: asIs, times: count }), NAMES),
  recording: asIs,
  status: oneOf(STATUSES),
  outcome: oneOf(OUTCOMES),
  stopReason: text,
  expected: asIs,
  referenceAnswer: asIs,
  contains: texts,
  notContains: texts,
  calls,
  minCalls: count,
  forbidden: calls,
  facts: texts,
  state: json,
  rubric: text,
};

/** The fields that say what is right. */
export const CHECKS = [
  "status",
  "outcome",
  "stopReason",
  "expected",
  "referenceAnswer",
  "contains",
  "notContains",
  "calls",
  "minCalls",
  "forbidden",
  "facts",
  "state",
  "rubric",
];

/** What other tools and people call some of the fields. One counts only where the field itself is absent. */
export const ALIASES: Record<string, string[]> = {
  id: ["name", "case"],
  group: ["category"],
  input: ["question", "prompt", "task", "query"],
  expected: ["expectedOutput", "expectedAnswer", "expectedResponse", "answer", "reference", "target", "ideal"],
  calls: ["expectedCalls", "expectedTools", "expectedTool", "toolCalls", "tools"],
  contains: ["shouldContain", "mustContain"],
  notContains: ["shouldNotContain", "mustNotContain"],
  forbidden: ["forbiddenTools", "forbiddenCalls"],
};
