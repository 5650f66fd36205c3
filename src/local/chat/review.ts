import { isDeepStrictEqual } from "node:util";
import { escapeRegExp } from "../../journal/text.ts";
import type { Call } from "../types.ts";
import { outcome, outputText } from "./messages.ts";
import type { Request, Tool } from "./request.ts";
import { spacedJson } from "./text.ts";

/** What has happened so far, as far as it bears on the next call. */
export interface History {
  /** Whether the model's last reply made calls. */
  atWork: boolean;
  /** The calls since the model last answered whose results still stand, as no later action can have changed them. */
  current: Call[];
  /** How many of the last replies in a row had a call that failed or found nothing. */
  setbacks: number;
  /** What the instructions and the user have said. */
  said: string;
  /** What tools have returned. */
  found: string;
  /** The request is plainly one for the tools, so a value may be the user's in another form. */
  isPlain?: boolean;
}

const ID_KEY = /(?:^|[_-])ids?$|[a-z](?:Id|ID)s?$/;
const READING =
  /^(?:get|find|list|search|read|look|lookup|fetch|retrieve|query|show|view|describe|calculate|compute)s?$/i;
const QUANTITY = /\d|\b(?:two|three|four|five|six|seven|eight|nine|ten|twelve|twenty|hundred)\b/i;
const EMAIL = /^[^\s@]+@[^\s@]+\.\w+$/;

/** Gathers a request's {@link History}. */
export function readHistory({ prompt, tools }: Request): History {
  const history: History = { atWork: false, current: [], setbacks: 0, said: "", found: "" };
  const readers = new Set(tools.filter(looksUp).map(({ name }) => name));
  let last: Call[] = [];
  for (const { role, content } of prompt) {
    if (role === "system") history.said += `${content}\n`;
    if (role === "user") history.said += content.map((part) => (part.type === "text" ? `${part.text}\n` : "")).join("");
    if (role === "assistant") {
      last = content.flatMap((part) =>
        part.type === "tool-call" ? { name: part.toolName, input: JSON.stringify(part.input ?? {}) } : [],
      );
      history.atWork = last.length > 0;
      history.current = history.atWork ? [...history.current, ...last] : [];
      if (!history.atWork) history.setbacks = 0;
    }
    if (role !== "tool") continue;
    let failed = false;
    for (const part of content) {
      if (part.type !== "tool-result") continue;
      const kind = outcome(part.output);
      failed ||= kind !== "result";
      // An error tends to quote the very value that was made up.
      if (kind === "result") history.found += `${outputText(part.output)}\n`;
      if (kind !== "error" && !readers.has(part.toolName)) history.current = last;
    }
    history.setbacks = failed ? history.setbacks + 1 : 0;
  }
  return history;
}

/** Whether `call` is among `made`. */
export function isRepeat(call: Call, made: Call[]): boolean {
  const input: unknown = JSON.parse(call.input);
  return made.some((other) => other.name === call.name && isDeepStrictEqual(JSON.parse(other.input), input));
}

/** The first argument that is an id or an email address that nobody has given, or a name where an id belongs. */
export function suspectValue(call: Call, tool: Tool, history: History): { key: string; invented: boolean } | undefined {
  for (const [key, value] of argumentsOf(call)) {
    if (typeof value !== "string" && typeof value !== "number") continue;
    const text = String(value);
    if (!ID_KEY.test(key) && !EMAIL.test(text)) continue;
    const invented = !isKnown(text, tool, history);
    if (invented || /\s|^\p{Lu}\p{Ll}+$/u.test(text)) return { key, invented };
  }
  return undefined;
}

/** Whether a call has a text that comes from nowhere, and so probably stands for a result that is not in yet. */
export function runsAhead(call: Call, tool: Tool, history: History): boolean {
  const isGiven = (value: string) =>
    isKnown(value, tool, history) || (history.isPlain && isReworded(value, tool, history));
  return argumentsOf(call).some(([, value]) => typeof value === "string" && !isGiven(value));
}

/** Whether a text is most likely what was said in another form: a date, a unit that the tool names, a word's other ending. */
function isReworded(value: string, { inputSchema }: Tool, { said }: History): boolean {
  const stemsOf = (text: string) => text.toLowerCase().match(/(?<![\p{L}\d])[\p{L}\d]{3,4}/gu) ?? [];
  const [stems, known] = [stemsOf(value), new Set(stemsOf(said))];
  return (
    2 * stems.filter((stem) => known.has(stem)).length > stems.length ||
    mentions(JSON.stringify(inputSchema), value) ||
    (/^[\d\W]+$/.test(value) && QUANTITY.test(said))
  );
}

/** The optional texts that a call goes without. */
export function omittedTexts(call: Call, { inputSchema: { properties = {} } }: Tool): string[] {
  const given = Object(JSON.parse(call.input));
  return Object.keys(properties).filter(
    (key) => Object(properties[key]).type === "string" && !Object.hasOwn(given, key),
  );
}

/** Whether a value was said, and is in none of a call's arguments yet. */
export const isUnused = (value: unknown, call: Call, { said }: History): boolean =>
  typeof value === "string" &&
  value.length > 1 &&
  mentions(said, value) &&
  !argumentsOf(call).some(([, other]) => mentions(String(other), value) || mentions(value, String(other)));

/**
 * A look-up without the optional texts and numbers that come from nowhere. The model fills in every parameter that it
 * sees, and a made-up filter or range hides what it is looking for.
 */
export function withoutGuesses(call: Call, tool: Tool, history: History): Call {
  if (!looksUp(tool)) return call;
  const { properties = {}, required } = tool.inputSchema;
  const isGuess = ([key, value]: [string, unknown]) =>
    Object.hasOwn(properties, key) &&
    !(Array.isArray(required) && required.includes(key)) &&
    (typeof value === "string" || typeof value === "number") &&
    !isKnown(String(value), tool, history) &&
    // A date or a quantity may be one that was given, in another form.
    !(/\d/.test(String(value)) && QUANTITY.test(history.said));
  const given = Object.entries(JSON.parse(call.input) ?? {});
  if (!given.some(isGuess)) return call;
  return { ...call, input: spacedJson(Object.fromEntries(given.filter((entry) => !isGuess(entry)))) };
}

/** Whether a tool only reads, going by the first word of its name or its description. */
export function looksUp({ name, description = "" }: Tool): boolean {
  return [name, description].some((text) => READING.test(/[A-Za-z][a-z]*/.exec(text)?.[0] ?? ""));
}

/** A list counts as one argument for each of its items. Optional texts are often sent empty, which says nothing. */
function argumentsOf(call: Call): [string, unknown][] {
  return Object.entries(JSON.parse(call.input) ?? {})
    .flatMap(([key, values]) => [values].flat().map((value): [string, unknown] => [key, value]))
    .filter(([, value]) => value !== "");
}

/** A schema's choices and defaults count as given. The examples in its descriptions do not. */
function isKnown(value: string, { inputSchema }: Tool, { said, found }: History): boolean {
  const offered = JSON.stringify(inputSchema, (key, part) => (/^(description|examples)$/.test(key) ? undefined : part));
  return mentions(said + found, value) || offered.includes(JSON.stringify(value));
}

function mentions(text: string, value: string): boolean {
  const escaped = escapeRegExp(value);
  return new RegExp(`(?<![a-z\\d])${escaped}(?![a-z\\d])`, "i").test(text);
}
