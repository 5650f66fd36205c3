import { styleText } from "node:util";
import type { Usage } from "../../core/journal/usage.ts";
import type { LiveEvent } from "../../core/thread/events.ts";
import type { Breakdown } from "../../core/thread/values.ts";
import type { Run } from "../../index.ts";
import { describeCost, dollars } from "../../util/format.ts";
import { asText } from "../../util/json.ts";
import { clip } from "../../util/text.ts";

/** A colour or a weight. */
export type Style = "bold" | "dim" | "red" | "green" | "yellow" | "cyan";

/** Whether there is a person to ask. */
export const isInteractive = (): boolean => Boolean(process.stdin.isTTY && process.stderr.isTTY);

/** Text in a style, if the stream that it will be written to supports styles. */
export const paint = (style: Style, text: string, stream: NodeJS.WriteStream = process.stderr): string =>
  text && styleText(style, text, { stream });

/** Escapes terminal control characters and bidirectional overrides in text from a model, a tool or a user. */
export const sanitize = (text: string): string =>
  text
    .replaceAll("\r\n", "\n")
    .replace(
      /[^\P{Cc}\n\t]|[\u202a-\u202e\u2066-\u2069]/gu,
      (char) => `\\u${char.charCodeAt(0).toString(16).padStart(4, "0")}`,
    );

/** Any value as one sanitized line of at most `max` characters. */
export const oneLine = (value: unknown, max: number): string =>
  clip(
    sanitize(
      clip(asText(value), 4 * max)
        .replace(/\s+/g, " ")
        .trim(),
    ),
    max,
  );

/** How many characters a line may have. */
export const widthOf = (stream: NodeJS.WriteStream): number => Math.max(10, stream.columns || 160);

/** How many lines a screen has. */
export const heightOf = (stream: NodeJS.WriteStream): number => stream.rows || 24;

type OutputGuard = (write: () => void) => void;
let outputGuard: OutputGuard | undefined;

/** Has all lines written through a function, with which a prompt keeps itself below them. */
export function setOutputGuard(guard: OutputGuard | undefined): void {
  outputGuard = guard;
}

/** Writes a line to a stream. */
export function writeLine(stream: NodeJS.WriteStream, line: string): void {
  const write = () => void stream.write(`${line}\n`);
  if (outputGuard) outputGuard(write);
  else write();
}

/** Writes a line of progress. */
export const say = (line: string): void => writeLine(process.stderr, line);

/** Writes a line of the result. */
export const print = (line: string): void => writeLine(process.stdout, line);

/** Writes a diff as the result. */
export function printDiff(diff: string, margin = ""): void {
  for (const line of sanitize(diff).split("\n"))
    print(margin + paint(line[0] === "+" ? "green" : line[0] === "-" ? "red" : "dim", line, process.stdout));
}

/** Writes a value as the result, in JSON. */
export const printJson = (value: unknown): void => print(JSON.stringify(value, undefined, 2));

/** Tokens and cost, in words. */
export function describeUsage({
  inputTokens,
  outputTokens,
  cacheReadTokens,
  usd,
  knownUsd,
  unreported,
}: Usage): string {
  if (inputTokens + outputTokens === 0) return unreported > 0 ? "usage unknown" : "no tokens";
  const number = (value: number) => value.toLocaleString("en-US");
  const cached = cacheReadTokens > 0 ? ` (${number(cacheReadTokens)} cached)` : "";
  return `${number(inputTokens)} in${cached}, ${number(outputTokens)} out · ${knownUsd > 0 ? describeCost({ usd, knownUsd }) : dollars(usd)}`;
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

/** A paused or ended run, as a log line. */
export const describeRun = ({ status, id, agent, usage }: Run): string =>
  `${paint(STATUS_STYLES[status] ?? "bold", status)} · run ${id} · ${oneLine(agent, 60)} · ${describeUsage(usage)}`;
