import { SUBJECT, unknownValue } from "../prompts.ts";
import type { Call, Pen } from "../types.ts";
import { jsonGrammar } from "./grammar.ts";
import { CALL } from "./messages.ts";
import type { Request, Tool } from "./request.ts";
import { type History, isRepeat, looksUp, readHistory, runsAhead, suspectValue } from "./review.ts";
import { upTo } from "./text.ts";
import { chooseTool, writeAnswer, writeCall } from "./write.ts";

/**
 * A small model would sooner make a fact up than fetch it, yet calls a tool for anything that it is asked.
 * So its odds of answering are not taken at face value. These are the probabilities at which each decision tips.
 */
const ODDS = {
  /** It answers the user without any call. */
  opening: 0.5,
  /** From here up to `opening` it is torn, and is asked what the request is about. */
  torn: 0.02,
  /** It then takes the request for general knowledge, and answers. */
  general: 0.8,
  /** It would have opened a call by itself, so the request is plainly one for its tools, and its calls are trusted more. */
  plain: 0.15,
  /** Once a call is opened for it, answering is this many times likelier than opening one was: no tool fits. */
  unfit: 5,
  /** It answers after results, and nothing else is considered. */
  done: 0.995,
  /** Above this it would rather answer. */
  reluctant: 0.9,
  /** Below this it plainly wants a call, and its first choice of tool stands. */
  busy: 0.1,
  /** Another call follows in the same reply. */
  another: 0.5,
  /** What follows is the answer, and so no further call. */
  thenAnswer: 0.8,
};

/** How likely a tool must be to win over answering. A needless look-up costs seconds; a needless action does harm. */
const bar = (tool: Tool, answer: number) =>
  looksUp(tool) ? Math.max(answer / 250, 0.001) : Math.max(answer / 2, 0.05);

const MAX_TOOLS_TRIED = 4;
/** After this many fruitless replies in a row, the model is no longer talked into going on. */
const MAX_SETBACKS = 3;

/** Has the model write one reply: either text, which is yielded as it comes, or calls, each once it is whole. */
export async function* writeReply(pen: Pen, request: Request): AsyncGenerator<string | Call> {
  if (request.tools.length === 0) {
    yield* request.output ? pen.sample(jsonGrammar(request.output)) : upTo(pen.sample(), request.stops);
    return;
  }
  const history = readHistory(request);
  const restart = pen.mark();
  const opening = history.atWork ? 0 : await pen.chance(CALL.open);
  history.isPlain = opening >= ODDS.plain;
  const isSpared = !history.atWork && !request.mustCall && (await needsNoTool(pen, request, opening));
  pen.force(CALL.open + CALL.name);
  const first = isSpared ? undefined : await bestCall(pen, request, history);
  const suspect = first && !request.mustCall && suspectValue(first.call, first.tool, history);
  if (!first) {
    yield* writeAnswer(pen, request);
  } else if (!suspect) {
    const made: Call[] = [];
    for (let call: Call | undefined = first.call; call; call = await furtherCall(pen, request, history, made)) {
      made.push(call);
      yield call;
    }
  } else {
    // Told what it lacks, the model is good at naming the tool that finds it.
    restart();
    pen.force(unknownValue(suspect.key) + CALL.open + CALL.name);
    const instead = await bestCall(pen, request, history, first.tool);
    if (instead) yield instead.call;
    // The value may be right after all, and the tool will say if it is not. But nothing is done to an invented id.
    else if (looksUp(first.tool) || !suspect.invented) yield first.call;
    else yield* writeAnswer(pen, request);
  }
}

/** Settles a close choice between answering and calling, if need be by a question to the model that is then taken back. */
async function needsNoTool(pen: Pen, { answerTool }: Request, opening: number): Promise<boolean> {
  const undo = pen.mark();
  pen.force(CALL.open + CALL.name);
  const answer = await pen.chance(answerTool);
  undo();
  if (answer < ODDS.torn || answer > ODDS.opening || opening >= Math.max(ODDS.plain, answer)) return false;
  if (answer > ODDS.unfit * Math.max(opening, ODDS.torn / 2)) return true;
  pen.force(SUBJECT.question);
  const general = await pen.chance(SUBJECT.general);
  const own = await pen.chance(SUBJECT.own);
  undo();
  return general > ODDS.general * (general + own);
}

/**
 * The likeliest call that is worth making. If the model should answer there is none, and the pen is left before a name.
 * `stuck` is a tool whose argument has yet to be found: it is passed over, and so is any other call with that flaw.
 */
async function bestCall(
  pen: Pen,
  request: Request,
  history: History,
  stuck?: Tool,
): Promise<{ call: Call; tool: Tool } | undefined> {
  const left = new Set(request.callable.filter((tool) => tool !== stuck));
  if (left.size === 0) return undefined;
  const answer = request.mustCall ? 0 : await pen.chance(request.answerTool);
  const atWork = stuck || history.atWork;
  const enough = history.setbacks >= MAX_SETBACKS ? ODDS.busy : atWork ? ODDS.done : ODDS.opening;
  if (answer > enough) return undefined;
  const undo = pen.mark();
  for (let tried = 0; left.size > 0 && tried < MAX_TOOLS_TRIED; tried++) {
    const tool = await chooseTool(pen, [...left]);
    left.delete(tool);
    const isOwnChoice = tried === 0 && answer < ODDS.busy && (!stuck || looksUp(tool));
    if (!isOwnChoice && (await pen.chance(tool.name)) < bar(tool, answer)) continue;
    const call = await writeCall(pen, tool, history);
    const flawed =
      isRepeat(call, history.current) ||
      (stuck && suspectValue(call, tool, history)) ||
      // A call that the model had to be talked into must follow a lead.
      (answer > ODDS.reluctant &&
        history.setbacks === 0 &&
        (runsAhead(call, tool, history) || suspectValue(call, tool, history)));
    if (request.mustCall || !flawed) return { call, tool };
    undo();
  }
  return undefined;
}

/** One more call for the same reply. A doubtful one is dropped: it can be made once the results are in. */
async function furtherCall(pen: Pen, request: Request, history: History, made: Call[]): Promise<Call | undefined> {
  pen.force(CALL.close);
  if ((await pen.chance("\n")) < ODDS.another) return undefined;
  pen.force(`\n${CALL.open}${CALL.name}`);
  if ((await pen.chance(request.answerTool)) > ODDS.thenAnswer) return undefined;
  const undo = pen.mark();
  let tool = await chooseTool(pen, request.callable);
  let call = await writeCall(pen, tool, history);
  const others = request.callable.filter((other) => !made.some(({ name }) => name === other.name));
  // It knows that part of the request is left, and has only copied the call before.
  if (history.isPlain && isRepeat(call, made) && others.length > 0) {
    undo();
    tool = await chooseTool(pen, others);
    call = await writeCall(pen, tool, history);
  }
  const isSafe = made.some(({ name }) => name === tool.name) || (history.isPlain && looksUp(tool));
  const doubtful =
    isRepeat(call, [...history.current, ...made]) ||
    suspectValue(call, tool, history) ||
    (!isSafe && runsAhead(call, tool, history));
  return doubtful ? undefined : call;
}
