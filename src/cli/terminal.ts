import type { LiveEvent } from "../agent/events.ts";
import type { Breakdown } from "../agent/gauge.ts";
import type { Run } from "../index.ts";
import { asText } from "../journal/json.ts";
import { clip } from "../journal/text.ts";
import type { Usage } from "../journal/usage.ts";
import { dollars } from "../journal/words.ts";

const STYLES = { bold: [1, 22], dim: [2, 22], red: [31, 39], green: [32, 39], yellow: [33, 39], cyan: [36, 39] };

/** A colour or a weight. */
export type Style = keyof typeof STYLES;

/** Whether a stream is a terminal that can move its cursor. */
export const isScreen = (stream: NodeJS.WriteStream): boolean => Boolean(stream.isTTY) && process.env.TERM !== "dumb";

/** Whether there is a person to ask. */
export const isInteractive = (): boolean => Boolean(process.stdin.isTTY && process.stderr.isTTY);

/** Text in a style, if the stream that it is for shows one. */
export function paint(style: Style, text: string, stream: NodeJS.WriteStream = process.stderr): string {
  const [on, off] = STYLES[style];
  return isScreen(stream) && !process.env.NO_COLOR && text ? `\x1b[${on}m${text}\x1b[${off}m` : text;
}

/** Text from a model, a tool or a user, with nothing in it that a terminal would obey or that reorders a line. */
export const harmless = (text: string): string =>
  text
    .replaceAll("\r\n", "\n")
    .replace(
      /[^\P{Cc}\n\t]|[\u202a-\u202e\u2066-\u2069]/gu,
      (char) => `\\u${char.charCodeAt(0).toString(16).padStart(4, "0")}`,
    );

/** Any value as one harmless line. */
export const oneLine = (value: unknown, max: number): string =>
  clip(
    harmless(
      clip(asText(value), 4 * max)
        .replace(/\s+/g, " ")
        .trim(),
    ),
    max,
  );

/** How many characters a line may have. */
export const widthOf = (stream: NodeJS.WriteStream): number => Math.max(10, stream.columns || 160);

/** Writes a line of progress. */
export const say = (line: string): void => void process.stderr.write(`${line}\n`);

/** Writes a line of the result. */
export const print = (line: string): void => void process.stdout.write(`${line}\n`);

/** Writes a diff as the result. */
export function printDiff(diff: string, margin = ""): void {
  for (const line of harmless(diff).split("\n"))
    print(margin + paint(line[0] === "+" ? "green" : line[0] === "-" ? "red" : "dim", line, process.stdout));
}

/** Writes a value as the result, in JSON. */
export const printJson = (value: unknown): void => print(JSON.stringify(value, undefined, 2));

/** Tokens and cost, in words. */
export function describeUsage({ inputTokens, outputTokens, cacheReadTokens, usd, unreported }: Usage): string {
  if (inputTokens + outputTokens === 0) return unreported > 0 ? "usage unknown" : "no tokens";
  const number = (value: number) => value.toLocaleString("en-US");
  const cached = cacheReadTokens > 0 ? ` (${number(cacheReadTokens)} cached)` : "";
  return `${number(inputTokens)} in${cached}, ${number(outputTokens)} out · ${dollars(usd)}`;
}

/** What a prompt is made of, in words. */
export function describeContext({ budget, ...parts }: Breakdown): string {
  const number = (value: number) => value.toLocaleString("en-US");
  const total = Object.values(parts).reduce((sum, size) => sum + size);
  const sizes = Object.entries(parts).flatMap(([name, size]) =>
    size > 0 ? `${name.replace("newest", "newest result")} ${number(size)}` : [],
  );
  return `context ${number(total)}${budget ? ` of ${number(budget)}` : ""}: ${sizes.join(", ")}`;
}

/** What a compaction did, in words. */
export function describeCompaction({ how, before }: Extract<LiveEvent, { type: "compaction" }>): string {
  const what = { clear: "cleared old results", summary: "summarised old turns", drop: "dropped old turns" }[how];
  return `compaction: ${what}, at ${before.toLocaleString("en-US")} tokens of messages`;
}

/** The colour of each status. */
export const STATUS_STYLES: Record<string, Style> = {
  done: "green",
  failed: "red",
  cancelled: "red",
  paused: "yellow",
  queued: "yellow",
  running: "cyan",
};

/** A run that has come to rest, as a line of a log. */
export const describeRest = ({ status, id, agent, usage }: Run): string =>
  `${paint(STATUS_STYLES[status] ?? "bold", status)} · run ${id} · ${oneLine(agent, 60)} · ${describeUsage(usage)}`;
