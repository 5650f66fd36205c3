import type { JSONSchema7 } from "@ai-sdk/provider";
import { ANSWER } from "../prompts.ts";
import type { Call, Pen } from "../types.ts";
import { jsonGrammar, literal } from "./grammar.ts";
import { CALL } from "./messages.ts";
import type { Request, Tool } from "./request.ts";
import { type History, isRepeat, isUnfounded, readHistory, runsAhead } from "./review.ts";
import { unquote, upTo } from "./text.ts";

/**
 * A small model would sooner make a fact up than fetch it, so its odds are read with a lean towards calls.
 * These are the probabilities at which each decision tips.
 */
const ODDS = {
  /** A reply to the user opens with a call, not with plain text. */
  open: 0.02,
  /** The model answers and makes no further call. */
  answer: 0.7,
  /** The same, straight after a call has failed. */
  giveUp: 0.95,
  /** Another call follows in the same reply. */
  another: 0.5,
};

/** Has the model write one reply. Yields its text as it comes, and each call once it is whole. */
export async function* writeReply(pen: Pen, request: Request): AsyncGenerator<string | Call> {
  if (request.tools.length === 0) {
    yield* request.output ? pen.sample(jsonGrammar(request.output)) : upTo(pen.sample(), request.stops);
    return;
  }
  const history = readHistory(request.prompt);
  const mayTalk = history.last.length === 0 && !request.mustCall && !request.output;
  if (mayTalk && (await pen.chance(CALL.open)) < ODDS.open) {
    if ((yield* upTo(pen.sample(), [...request.stops, CALL.open])) !== CALL.open) return;
    pen.force(CALL.name);
  } else {
    pen.force(CALL.open + CALL.name);
  }
  const first = await firstCall(pen, request, history);
  if (!first) return yield* writeAnswer(pen, request);
  const calls = [first];
  for (let call: Call | undefined = first; call; call = await furtherCall(pen, request, history, calls)) {
    if (call !== first) calls.push(call);
    yield call;
  }
}

/** The call that opens the reply, or none if the model should answer. A doubtful call yields to the next best tool. */
async function firstCall(pen: Pen, request: Request, history: History): Promise<Call | undefined> {
  let tools = request.callable;
  if (tools.length === 0) return undefined;
  const answer = request.mustCall ? 0 : await pen.chance(request.answerTool);
  if (answer > (history.failed ? ODDS.giveUp : ODDS.answer)) return undefined;
  const undo = pen.mark();
  let fallback: Call | undefined;
  while (tools.length > 0) {
    const tool = await chooseTool(pen, tools);
    const isSecondChoice = tools !== request.callable;
    if (isSecondChoice && (await pen.chance(tool.name)) <= answer) break;
    const call = await writeCall(pen, tool);
    const repeat = isRepeat(call, history);
    if (!repeat && !isUnfounded(call, history)) return call;
    // A value that only looks made up may be right, and the tool will say if it is not.
    if (!repeat || request.mustCall) fallback ??= call;
    undo();
    tools = tools.filter((other) => other !== tool);
  }
  if (fallback) pen.force(`${spelling(fallback)}${CALL.input} ${fallback.input}${CALL.end}`);
  return fallback;
}

/** One more call for the same reply. A doubtful one is dropped: it can be made once the results are in. */
async function furtherCall(pen: Pen, request: Request, history: History, made: Call[]): Promise<Call | undefined> {
  pen.force(CALL.close);
  if ((await pen.chance("\n")) < ODDS.another) return undefined;
  pen.force(`\n${CALL.open}${CALL.name}`);
  if ((await pen.chance(request.answerTool)) > 1 - ODDS.another) return undefined;
  const tool = await chooseTool(pen, request.callable);
  const call = await writeCall(pen, tool);
  const doubtful =
    isRepeat(call, { ...history, last: [...history.last, ...made] }) ||
    isUnfounded(call, history) ||
    (!made.some(({ name }) => name === tool.name) && runsAhead(call, tool.inputSchema, history));
  return doubtful ? undefined : call;
}

/** A tool's name as it stands in a call, with the quote and comma that set it apart from longer names. */
const spelling = ({ name }: { name: string }) => `${JSON.stringify(name).slice(1)},`;

/** Samples just enough of a name to tell the tools apart, and takes it back. */
async function chooseTool(pen: Pen, tools: Tool[]): Promise<Tool> {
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

async function writeCall(pen: Pen, tool: Tool): Promise<Call> {
  pen.force(spelling(tool) + CALL.input);
  let input = "";
  for await (const piece of writeValue(pen, { type: "object", ...tool.inputSchema }, CALL.end)) input += piece;
  return { name: tool.name, input };
}

async function* writeAnswer(pen: Pen, { answerTool, output, stops }: Request): AsyncGenerator<string> {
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
