import type { JSONSchema7 } from "@ai-sdk/provider";
import { ANSWER } from "../prompts.ts";
import type { Call, Pen } from "../types.ts";
import { jsonGrammar, literal } from "./grammar.ts";
import { CALL } from "./messages.ts";
import type { Request, Tool } from "./request.ts";
import { type History, isUnused, omittedTexts, withoutGuesses } from "./review.ts";
import { unquote, upTo } from "./text.ts";

/** How many omitted arguments are tried, and how likely the model must have been to add one. */
const DETAIL = { tried: 3, odds: 0.03 };

/** A tool's name as it stands in a call, with the quote and comma that set it apart from longer names. */
const spelling = ({ name }: { name: string }) => `${JSON.stringify(name).slice(1)},`;

/** Samples just enough of a name to tell the tools apart, and takes it back. */
export async function chooseTool(pen: Pen, tools: Tool[]): Promise<Tool> {
  let left = tools;
  if (tools.length > 1) {
    const undo = pen.mark();
    let written = "";
    for await (const piece of pen.sample(`root ::= ${tools.map(spelling).map(literal).join(" | ")}`)) {
      written += piece;
      left = left.filter((tool) => spelling(tool).startsWith(written));
      if (left.length === 1) break;
    }
    undo();
  }
  return left[0] as Tool;
}

/** Writes a call of a tool, from its name on. */
export async function writeCall(pen: Pen, tool: Tool, history: History): Promise<Call> {
  pen.force(spelling(tool) + CALL.input);
  const undo = pen.mark();
  const input = await written(writeValue(pen, { type: "object", ...tool.inputSchema }, CALL.end));
  const call = { name: tool.name, input };
  return history.isPlain ? withDetail(pen, call, tool, history, undo) : withoutGuesses(call, tool, history);
}

/** The model tends to stop at the required arguments. It is offered each optional text, and keeps one that the user gave. */
async function withDetail(pen: Pen, call: Call, tool: Tool, history: History, undo: () => void): Promise<Call> {
  const keys = omittedTexts(call, tool).slice(0, DETAIL.tried);
  if (keys.length === 0) return call;
  // A closing quote or bracket shares its token with what follows it.
  const [, body = "", closing = ""] = /^(.*?)(["\]}]*)\}$/s.exec(call.input) ?? [];
  let { input } = call;
  for (const key of keys) {
    const lead = `${closing}${body === "{" ? "" : ", "}${JSON.stringify(key)}:`;
    undo();
    pen.force(` ${body}`);
    if ((await pen.chance(lead)) < DETAIL.odds) continue;
    pen.force(lead);
    const value = await written(writeValue(pen, Object(tool.inputSchema.properties)[key], `}${CALL.end}`));
    if (!isUnused(JSON.parse(value), call, history)) continue;
    input = `${body}${lead} ${value}}`;
    break;
  }
  undo();
  pen.force(` ${input}${CALL.end}`);
  return { ...call, input };
}

async function written(pieces: AsyncIterable<string>): Promise<string> {
  let text = "";
  for await (const piece of pieces) text += piece;
  return text;
}

/** Writes the call by which the model answers, and yields the answer as it comes. */
export async function* writeAnswer(pen: Pen, { answerTool, output, stops }: Request): AsyncGenerator<string> {
  pen.force(`${spelling({ name: answerTool })}${CALL.input} {"${ANSWER.parameter}":`);
  const json = writeValue(pen, output ?? { type: "string" }, `}${CALL.end}`);
  yield* output ? json : upTo(unquote(json), stops);
}

/** The grammar reaches over `end`, as the model closes a value and its call with one token, such as `"}}\n`. */
async function* writeValue(pen: Pen, schema: JSONSchema7, end: string): AsyncGenerator<string> {
  let start = " ".length;
  for await (const piece of upTo(pen.sample(jsonGrammar(schema, " ", end)), [end])) {
    yield piece.slice(start);
    start = 0;
  }
}
