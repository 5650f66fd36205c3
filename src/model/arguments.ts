import { isObject, type Json, type JsonObject, parseJson } from "../journal/json.ts";

/** Longer text is parsed, but not repaired. */
const MAX_REPAIR = 100_000;

/** A call's arguments. Blank text is no arguments, and an object sent as a quoted string is unquoted. */
export async function parseObject(text: string, mayRepair: boolean): Promise<JsonObject | undefined> {
  if (!text.trim() || text.trim() === "null") return {};
  let value = parseJson(text) ?? (mayRepair ? await repair(text) : undefined);
  for (let depth = 0; depth < 2 && typeof value === "string"; depth++) value = parseJson(value);
  return isObject(value) ? (value as JsonObject) : undefined;
}

/** The JSON that a reply's text consists of, with or without a code fence. */
export async function parseAnswer(text: string): Promise<Json | undefined> {
  const json = unfence(text);
  const value = parseJson(json);
  return value === undefined && /^[[{]/.test(json) ? repair(json) : value;
}

/** Text without the code fence that is all around it. */
export function unfence(text: string): string {
  const trimmed = text.trim();
  const isFenced = trimmed.length >= 6 && trimmed.startsWith("```") && trimmed.endsWith("```");
  return isFenced
    ? trimmed
        .slice(3, -3)
        .replace(/^[a-z_]*\s/i, "")
        .trim()
    : trimmed;
}

/** Mends quotes and commas. A repair that closes a bracket, or adds, drops or alters a value, would be a guess. */
async function repair(text: string): Promise<Json | undefined> {
  if (text.length > MAX_REPAIR || !/[\]}]$/.test(text.trimEnd())) return undefined;
  const { jsonrepair } = await import("jsonrepair");
  try {
    const mended = jsonrepair(text);
    const [written, kept] = [tokensOf(text), tokensOf(mended)];
    const isFaithful =
      kept.every((token, index) => token === written[index]) &&
      written.slice(kept.length).every((token) => token === "}" || token === "]");
    return isFaithful ? parseJson(mended) : undefined;
  } catch {
    return undefined;
  }
}

/** A string in either kind of quotes, closed or not; a comment; a bracket; or a bare word. */
const TOKEN = /(["'])((?:\\.|(?!\1)[^\\])*)(\1?)|(\/\/[^\n]*|\/\*.*?(?:\*\/|$))|([[\]{}])|[^\s"'[\]{},:]+/gs;
const PYTHON = new Map(Object.entries({ True: "true", False: "false", None: "null" }));

/** The brackets and values in JSON-like text, whatever their quotes, commas and colons. */
function tokensOf(text: string): string[] {
  return [...text.matchAll(TOKEN)].flatMap(([word, quote, body = "", closing, comment, bracket]) => {
    if (comment) return [];
    if (!quote) return bracket ?? `=${PYTHON.get(word) ?? word}`;
    const unescaped = body.replace(/\\(u\w{4}|.)/gs, (all) =>
      all === "\\'" ? "'" : String(parseJson(`"${all}"`) ?? all),
    );
    return closing ? `=${unescaped}` : "unclosed";
  });
}
