import type { JSONSchema7Definition } from "@ai-sdk/provider";
import { ANSWER, SUBJECT, unknownValue } from "../prompts.ts";
import type { Call, Decoder } from "../types.ts";
import { hasUngroundedText, isUnused, omittedStrings, suspectValue, withoutGuesses } from "./call-checks.ts";
import { jsonGrammar, literal } from "./grammar.ts";
import { type History, isRepeat, readHistory } from "./history.ts";
import { CALL } from "./messages.ts";
import type { Request, Tool } from "./request.ts";
import { unquote, untilStop } from "./text.ts";

/**
 * A small model tends to invent facts that it should fetch, and also to call tools for questions that need none. Its
 * probability of answering is therefore compared with a separate threshold for each decision.
 */
const THRESHOLDS = {
  /** Above this, the model answers the user without any call. */
  opening: 0.5,
  /** From here up to `opening`, the model is undecided, and is asked what the request is about. */
  undecided: 0.02,
  /** Above this, the request counts as general knowledge, and the model answers. */
  general: 0.8,
  /** Above this probability of opening a call unprompted, the request clearly needs tools. */
  clearCall: 0.15,
  /** No tool fits if, after a forced opening, answering is this many times likelier than opening a call was. */
  noToolRatio: 5,
  /** Above this, the model answers after tool results, and no call is considered. */
  done: 0.995,
  /** Above this, the model prefers to answer, so a call must have grounded arguments. */
  prefersAnswer: 0.9,
  /** Below this, the model clearly wants a call, and its first choice of tool is accepted. */
  prefersCall: 0.1,
  /** Above this, another call follows in the same reply. */
  another: 0.5,
  /** Above this, the next call would be the answer, so the reply ends. */
  thenAnswer: 0.8,
};

/**
 * The probability that a tool needs to win over answering. A needless read costs seconds, but a needless write does
 * harm.
 */
const minToolProbability = (tool: Tool, answer: number) =>
  tool.isReadOnly ? Math.max(answer / 250, 0.001) : Math.max(answer / 2, 0.05);

const MAX_TOOLS_TRIED = 4;
/** After this many failed or empty replies in a row, the model is no longer pushed to make another call. */
const MAX_FAILURES = 3;

/** Generates one reply: either text, which is yielded as it comes, or calls, each yielded once it is complete. */
export async function* writeReply(decoder: Decoder, request: Request): AsyncGenerator<string | Call> {
  if (request.tools.length === 0) {
    yield* request.output ? decoder.sample(jsonGrammar(request.output)) : untilStop(decoder.sample(), request.stops);
    return;
  }
  const history = readHistory(request);
  const restart = decoder.checkpoint();
  const skipsTools = !history.inToolLoop && !request.mustCall && (await needsNoTool(decoder, request));
  decoder.force(CALL.open + CALL.name);
  const first = skipsTools ? undefined : await bestCall(decoder, request, history);
  const suspect = first && !request.mustCall && suspectValue(first.call, first.tool, history);
  if (!first) {
    yield* writeAnswer(decoder, request);
  } else if (!suspect) {
    const made: Call[] = [];
    for (let call: Call | undefined = first.call; call; call = await furtherCall(decoder, request, history, made)) {
      made.push(call);
      yield call;
    }
  } else {
    // When the model is told which value is missing, it usually names the tool that finds it.
    restart();
    decoder.force(unknownValue(suspect.key) + CALL.open + CALL.name);
    const instead = await bestCall(decoder, request, history, first.tool);
    if (instead) yield instead.call;
    // The value may be right, and the tool will fail if it is not. A write gets no invented id, though, unless the caller has demanded a call.
    else if (first.tool.isReadOnly || !suspect.invented) yield first.call;
    else yield* writeAnswer(decoder, request);
  }
}

/** Decides a close choice between answering and calling. It may ask the model a question, which is then rolled back. */
async function needsNoTool(decoder: Decoder, { answerTool }: Request): Promise<boolean> {
  const opening = await decoder.probability(CALL.open);
  const undo = decoder.checkpoint();
  decoder.force(CALL.open + CALL.name);
  const answer = await decoder.probability(answerTool);
  undo();
  if (answer < THRESHOLDS.undecided || answer > THRESHOLDS.opening || opening >= Math.max(THRESHOLDS.clearCall, answer))
    return false;
  if (answer > THRESHOLDS.noToolRatio * Math.max(opening, THRESHOLDS.undecided / 2)) return true;
  decoder.force(SUBJECT.question);
  const general = await decoder.probability(SUBJECT.general);
  const own = await decoder.probability(SUBJECT.own);
  undo();
  return general > THRESHOLDS.general * (general + own);
}

/**
 * The likeliest call that is worth making. If the model should answer, there is none, and the decoder is left just before
 * a tool name. `blockedTool` lacks an argument. It is skipped, and so is any other call with a suspect value.
 */
async function bestCall(
  decoder: Decoder,
  request: Request,
  history: History,
  blockedTool?: Tool,
): Promise<{ call: Call; tool: Tool } | undefined> {
  const left = new Set(request.callable.filter((tool) => tool !== blockedTool));
  if (left.size === 0) return undefined;
  const answer = request.mustCall ? 0 : await decoder.probability(request.answerTool);
  const inToolLoop = blockedTool || history.inToolLoop;
  const answerThreshold =
    history.failures >= MAX_FAILURES ? THRESHOLDS.prefersCall : inToolLoop ? THRESHOLDS.done : THRESHOLDS.opening;
  if (answer > answerThreshold) return undefined;
  const undo = decoder.checkpoint();
  for (let tried = 0; left.size > 0 && tried < MAX_TOOLS_TRIED; tried++) {
    const tool = await chooseTool(decoder, [...left]);
    left.delete(tool);
    const isOwnChoice = tried === 0 && answer < THRESHOLDS.prefersCall && (!blockedTool || tool.isReadOnly);
    if (!isOwnChoice && (await decoder.probability(tool.name)) < minToolProbability(tool, answer)) continue;
    const call = await writeCall(decoder, tool, history);
    const flawed =
      isRepeat(call, history.current) ||
      (blockedTool && suspectValue(call, tool, history)) ||
      // If the model preferred to answer, the call's arguments must be grounded.
      (answer > THRESHOLDS.prefersAnswer &&
        history.failures === 0 &&
        (hasUngroundedText(call, tool, history) || suspectValue(call, tool, history)));
    if (request.mustCall || !flawed) return { call, tool };
    undo();
  }
  return undefined;
}

/** One more call for the same reply. A doubtful one is dropped: it can be made once the results are in. */
async function furtherCall(
  decoder: Decoder,
  request: Request,
  history: History,
  made: Call[],
): Promise<Call | undefined> {
  decoder.force(CALL.close);
  if ((await decoder.probability("\n")) < THRESHOLDS.another) return undefined;
  decoder.force(`\n${CALL.open}${CALL.name}`);
  if ((await decoder.probability(request.answerTool)) > THRESHOLDS.thenAnswer) return undefined;
  const tool = await chooseTool(decoder, request.callable);
  // What a look-up finds may decide whether to act, and on what.
  const hasLookUp = request.callable.some(
    ({ name, isReadOnly }) => isReadOnly && made.some((call) => call.name === name),
  );
  if (hasLookUp && !tool.isReadOnly) return undefined;
  const call = await writeCall(decoder, tool, history);
  const doubtful =
    isRepeat(call, [...history.current, ...made]) ||
    suspectValue(call, tool, history) ||
    (made.every(({ name }) => name !== tool.name) && hasUngroundedText(call, tool, history));
  return doubtful ? undefined : call;
}

/** How many omitted arguments are tried, and how likely the model must have been to add one. */
const OPTIONAL_ARGUMENT = { tried: 3, minProbability: 0.03 };

/** A tool's name as it stands in a call, with the quote and comma that set it apart from longer names. */
const nameInCall = ({ name }: { name: string }) => `${JSON.stringify(name).slice(1)},`;

/** Samples just enough of a name to tell the tools apart, and then rolls the decoder back. */
async function chooseTool(decoder: Decoder, tools: Tool[]): Promise<Tool> {
  let left = tools;
  if (tools.length > 1) {
    const undo = decoder.checkpoint();
    let written = "";
    for await (const piece of decoder.sample(`root ::= ${tools.map(nameInCall).map(literal).join(" | ")}`)) {
      written += piece;
      left = left.filter((tool) => nameInCall(tool).startsWith(written));
      if (left.length === 1) break;
    }
    undo();
  }
  return left[0] as Tool;
}

/** Writes a call of a tool, from its name on. */
async function writeCall(decoder: Decoder, tool: Tool, history: History): Promise<Call> {
  decoder.force(nameInCall(tool) + CALL.input);
  const undo = decoder.checkpoint();
  const input = await collect(writeValue(decoder, { type: "object", ...tool.inputSchema }, CALL.end));
  return withoutGuesses(
    await withOptionalArgument(decoder, { name: tool.name, input }, tool, history, undo),
    tool,
    history,
  );
}

/**
 * The model tends to stop at the required arguments. This offers it each optional string, and keeps one that the user
 * gave.
 */
async function withOptionalArgument(
  decoder: Decoder,
  call: Call,
  tool: Tool,
  history: History,
  undo: () => void,
): Promise<Call> {
  const keys = omittedStrings(call, tool).slice(0, OPTIONAL_ARGUMENT.tried);
  if (keys.length === 0) return call;
  // A closing quote or bracket shares its token with what follows it.
  const [, body = "", closing = ""] = /^(.*?)(["\]}]*)\}$/s.exec(call.input) ?? [];
  let { input } = call;
  for (const key of keys) {
    const lead = `${closing}${body === "{" ? "" : ", "}${JSON.stringify(key)}:`;
    undo();
    decoder.force(` ${body}`);
    if ((await decoder.probability(lead)) < OPTIONAL_ARGUMENT.minProbability) continue;
    decoder.force(lead);
    const value = await collect(writeValue(decoder, tool.inputSchema.properties?.[key] ?? true, `}${CALL.end}`));
    if (!isUnused(JSON.parse(value), call, history)) continue;
    input = `${body}${lead} ${value}}`;
    break;
  }
  undo();
  decoder.force(` ${input}${CALL.end}`);
  return { ...call, input };
}

async function collect(pieces: AsyncIterable<string>): Promise<string> {
  let text = "";
  for await (const piece of pieces) text += piece;
  return text;
}

/** Writes the call by which the model answers, and yields the answer as it comes. */
async function* writeAnswer(decoder: Decoder, { answerTool, output, stops }: Request): AsyncGenerator<string> {
  decoder.force(`${nameInCall({ name: answerTool })}${CALL.input} {"${ANSWER.parameter}":`);
  const json = writeValue(decoder, output ?? { type: "string" }, `}${CALL.end}`);
  yield* output ? json : untilStop(unquote(json), stops);
}

/** The grammar reaches over `end`, as the model closes a value and its call with one token, such as `"}}\n`. */
async function* writeValue(decoder: Decoder, schema: JSONSchema7Definition, end: string): AsyncGenerator<string> {
  let start = " ".length;
  for await (const piece of untilStop(decoder.sample(jsonGrammar(schema, " ", end)), [end])) {
    yield piece.slice(start);
    start = 0;
  }
}
