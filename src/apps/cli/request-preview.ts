// What an approver reads of a call. A model wrote all of it, so nothing in it may move the cursor, be invisible, or pass
// for a line of the command line's own.

import { wrapAnsi } from "fast-wrap-ansi";
import { matchedInput } from "../../core/policy/grants.ts";
import type { ApprovalGrant, Request } from "../../index.ts";
import { isObject } from "../../util/json.ts";
import { heightOf, paint, type Style, widthOf } from "./terminal.ts";

/** Controls, invisible characters, spaces that a shell does not take for one, and lone surrogates. */
const UNSEEN = /(?![\n\t ])[\p{Cc}\p{Cf}\p{Cs}\p{Z}\p{Default_Ignorable_Code_Point}]/gu;

/** Text with every character that cannot be seen written as an escape. */
export const reveal = (text: string): string =>
  text.replace(UNSEEN, (char) => {
    const hex = (char.codePointAt(0) ?? 0).toString(16);
    return char === "\r" ? "\\r" : hex.length > 4 ? `\\u{${hex}}` : `\\u${hex.padStart(4, "0")}`;
  });

/** The diff or the command of a request, in whole. Nothing if its tool gives neither. */
export function previewLines(
  { kind, tool, input, preview }: Request,
  stream: NodeJS.WriteStream,
): string[] | undefined {
  const isCommandInDoubt =
    kind === "in_doubt" && tool === "shell" && isObject(input) && Object.keys(input).join() === "command";
  const { type, text } = preview ?? (isCommandInDoubt ? { type: "command", text: String(input.command) } : {});
  if (text === undefined) return undefined;
  const lines = reveal(text).replaceAll("\t", "    ").split("\n");
  const rows = lines.flatMap((line, index) => {
    const style = type === "diff" ? styleOf(line, index) : "bold";
    const parts = stream.isTTY
      ? wrapAnsi(line, widthOf(stream) - 5, { hard: true, trim: false, wordWrap: false }).split("\n")
      : [line];
    // A row that only continues a line has another mark than one that begins a line.
    return parts.map(
      (part, row) => `  ${paint("dim", row === 0 ? "│" : "↪", stream)} ${style ? paint(style, part, stream) : part}`,
    );
  });
  if (isCommandInDoubt) rows.push("  It may have run in part. If you answer no, a run that continues runs it again.");
  // The question and the prompt take some rows too.
  if (stream.isTTY && rows.length > heightOf(stream) - 6)
    rows.push(paint("yellow", `  This takes ${rows.length} rows. Scroll up to read all of it.`, stream));
  return rows;
}

function styleOf(line: string, index: number): Style | undefined {
  if (index < 2 && /^(---|\+\+\+) /.test(line)) return "bold";
  return ({ "+": "green", "-": "red", "@": "cyan", "\\": "dim" } as const)[line[0] as "+"];
}

/** The calls that a grant covers, in words. */
export function describeGrant({ tool, input, isExact }: Pick<ApprovalGrant, "tool" | "input" | "isExact">): string {
  const values = Object.entries(input).map(([name, value]) => `${name} ${JSON.stringify(value)}`);
  if (values.length === 0) return reveal(isExact ? `${tool} without arguments` : `every call of ${tool}`);
  return reveal(`${isExact ? "" : "every "}${tool} with ${values.join(" and ")}`);
}

/** What the answer "always" would allow, if a request can be answered so. */
export function describeOffer({ tool = "", input, preview, grantable }: Request): string | undefined {
  if (!grantable) return undefined;
  const { match } = grantable;
  const what = match
    ? describeGrant({ tool, input: matchedInput(input, match), isExact: false })
    : `this exact ${preview?.type === "command" ? "command" : "call"}`;
  return `"always" allows ${what} in this thread.`;
}
