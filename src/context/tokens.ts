import { asText } from "../journal/json.ts";
import type { Message, ReplyPart, ToolOutput } from "../model/messages.ts";

/** What a file is taken to cost until a provider has reported better. An image costs about this much. */
export const FILE_TOKENS = 1500;
/** The markers that a provider puts around a message or a part. */
const FRAME = 4;

const [SPACE, LOWER, UPPER, DIGIT, SIGN] = [0, 1, 2, 3, 4];
const COSTS = [0.25, 0.25, 0.3, 0.5, 0.55];
const KINDS = Uint8Array.from({ length: 128 }, (_, code) => {
  const char = String.fromCharCode(code);
  return char <= " " ? SPACE : /[a-z]/.test(char) ? LOWER : /[A-Z]/.test(char) ? UPPER : /\d/.test(char) ? DIGIT : SIGN;
});

/** Walks a text from one end until it has cost more than `most` tokens. A real tokenizer would cost 400 ms to load. */
function scan(text: string, most: number, backwards = false): { length: number; tokens: number } {
  let [tokens, before] = [0, SPACE];
  for (let length = 0; length < text.length; length++) {
    const code = text.charCodeAt(backwards ? text.length - 1 - length : length);
    const kind = KINDS[code] ?? SPACE;
    tokens += code < 128 ? (COSTS[kind] as number) : code < 0x800 ? 0.5 : 1;
    // Hashes and base64 change between letters and digits all the time, and each change begins a token.
    const isWordStart = backwards ? before === LOWER && kind === UPPER : before === UPPER && kind === LOWER;
    if (kind !== before && !isWordStart && kind % SIGN !== 0 && before % SIGN !== 0) tokens += 0.7;
    if (tokens > most) return { length, tokens };
    before = kind;
  }
  return { length: text.length, tokens };
}

/** An estimate of a text's tokens. Counting stops just past `most`. */
export const tokensIn = (text: string, most = Number.POSITIVE_INFINITY): number => Math.ceil(scan(text, most).tokens);

/** How many UTF-16 units at one end of a text fit in some tokens. It never parts a surrogate pair. */
export function lengthWithin(text: string, tokens: number, end: "start" | "end" = "start"): number {
  const { length } = scan(text, tokens, end === "end");
  const isInside = /[\udc00-\udfff]/.test(text[end === "end" ? text.length - length : length] ?? "");
  return isInside && length > 0 ? length - 1 : length;
}

/** A text with its middle left out, if it has more than some tokens. */
export function abridge(text: string, tokens: number): string {
  if (tokensIn(text, tokens) <= tokens) return text;
  const [head, tail] = [lengthWithin(text, 0.7 * tokens - 1), lengthWithin(text, 0.3 * tokens - 1, "end")];
  return `${text.slice(0, head)} … ${text.slice(text.length - tail)}`;
}

/** The largest size that can be allowed to each of some things, for all of them to fit in a total. */
export function fairShare(sizes: readonly number[], total: number): number {
  let left = total;
  for (const [index, size] of sizes.toSorted((a, b) => a - b).entries()) {
    const share = left / (sizes.length - index);
    if (size > share) return Math.max(0, share);
    left -= size;
  }
  return Number.POSITIVE_INFINITY;
}

/** An estimate of a message's tokens. */
export const tokensOf = ({ content }: Message): number =>
  (content as readonly ReplyPart[]).reduce((sum, part) => sum + partTokens(part), FRAME);

function partTokens(part: ReplyPart): number {
  if (part.type === "text" || part.type === "reasoning") return tokensIn(part.text);
  if (part.type === "tool-call") return 2 * FRAME + tokensIn(part.toolName + JSON.stringify(part.input));
  if (part.type === "tool-result") return 2 * FRAME + outputTokens(part.output);
  return part.type === "file" ? FILE_TOKENS : 0;
}

const outputTokens = (output: ToolOutput): number =>
  output.type === "content"
    ? output.value.reduce((sum, part) => sum + partTokens(part), 0)
    : tokensIn(asText(output.value));
