import type { Message, ToolResultPart } from "../model/messages.ts";
import { textOf } from "../model/messages.ts";
import { describeCall } from "../thread/background.ts";
import type { Piece } from "../thread/cuts.ts";
import { MARKER_TOKENS, withCut } from "../thread/cuts.ts";
import type { Prompt } from "../thread/prompt.ts";
import { transcriptPrompts } from "../thread/prompts.ts";
import { abridge, tokensIn } from "../thread/tokens.ts";
import type { Transcript } from "../thread/transcript.ts";
import { SCRATCHPAD } from "../thread/transcript.ts";
import type { Compaction, Excerpts, Sentence } from "../thread/values.ts";
import { ContextBudget, clearResults, lastTurns } from "./budget.ts";
import { chooseExcerpts, excerptTokens, sentencesOf } from "./excerpts.ts";

// Sizes here are estimated tokens, and `room` is what the budget leaves for messages.

/** Shares of the free room. The last turns get `turns`, or `twoTurns` if that keeps the second to last. */
const FREE = { turns: 0.2, twoTurns: 0.4, window: 0.5, summary: 0.12 };
/** Shares of the whole room. `headroom` is what the user's earlier words must leave empty, so that compactions stay rare. */
const SHARE = { goal: 0.05, plan: 0.2, words: 0.3, result: 0.1, headroom: 0.2 };
const SUMMARY = { least: 80, most: 2000 };
/** The headings of a compaction's own messages. */
const FRAMES = 90;
/** Shares of the room once the user's messages no longer fit whole: what they leave empty, and the least for the newest. */
const OVERFLOW = { headroom: 0.4, newest: 0.15 };

/** The first step: old results are replaced by references. Returns the compaction and the size that it leaves. */
export function planClearing(transcript: Transcript, room: number): { compaction: Compaction; size: number } {
  const free = transcript.prompt.free(room);
  const { cuts, saved } = clearResults(transcript, lastTurns(transcript, FREE.turns * free, FREE.twoTurns * free));
  const reminder = reminderOf(transcript, room);
  return { compaction: { cuts, reminder }, size: transcript.prompt.tokens() - saved + tokensIn(reminder) };
}

/** A compaction that drops old turns. */
interface DropPlan {
  compaction: Compaction & { from: number };
  /** The tokens left for its summary. */
  summary: number;
  /** Its excerpts, in the same room, once a summariser has quoted some rules. */
  excerptsWith(quotes: string[]): Excerpts | undefined;
}

/**
 * The second step: old turns are dropped. The room is handed out in order of worth: the application's pins, the request, pinned
 * results, the last turn, the user's other words, the summary, and more turns. Returns nothing if
 * the pins alone are too large.
 */
export function planDropping(
  transcript: Transcript,
  room: number,
  { isDropping, dropsFiles }: { isDropping: boolean; dropsFiles: boolean },
): DropPlan | undefined {
  const { prompt } = transcript;
  const [free, reminder] = [prompt.free(room), reminderOf(transcript, room)];
  const reply = prompt.slots.findLastIndex(({ source }) => source === "model");
  const afterTurn = prompt.messages[reply + 1]?.role === "tool" ? reply + 2 : reply + 1;
  const budget = new ContextBudget(prompt, room - FRAMES - tokensIn(reminder), dropsFiles);
  const pins = [...transcript.pins.values()].filter(({ index }) => index === undefined);
  if (!pins.every(({ text }) => budget.take(tokensIn(text) + 2, SHARE.result * room))) return undefined;

  const said = prompt.slots.flatMap(({ source }, position) => (source === "user" ? position : []));
  const request = said.filter(
    (at, n) => prompt.slots[at]?.index === (transcript.request?.index ?? -1) || n === said.length - 1,
  );
  const others = said.filter((position) => !request.includes(position));
  const forOthers = Math.min(budget.cost(others) + excerptTokens(prompt.excerpts.sentences), SHARE.words * budget.left);
  const forTurn = request.some((position) => position > reply)
    ? 0
    : Math.min(prompt.tokens(reply, afterTurn), SHARE.result * room);
  for (const [count, position] of request.entries())
    budget.keep(position, (budget.left - forOthers - forTurn) / (request.length - count));

  for (const pin of [...transcript.pins.values()].reverse()) {
    const isOwn = pin.index !== undefined && pin.index !== prompt.slots[reply + 1]?.index;
    if (isOwn && budget.take(tokensIn(pin.text) + 2, forOthers + forTurn)) pins.push(pin);
  }
  const keepsTurn = reply >= 0 && budget.keepTurn(reply, afterTurn, budget.left - forOthers);
  const unread =
    keepsTurn || afterTurn < reply + 2
      ? ""
      : outcomesOf(prompt, reply + 1, Math.min(SHARE.result * room, budget.left - forOthers));
  budget.left -= tokensIn(unread);
  // No model has read these, and a model that does not see a result makes the call again.
  const reports = prompt.slots.flatMap(({ source }, at) => (source === "report" && at >= afterTurn ? at : []));
  for (const [count, position] of reports.entries())
    budget.keep(position, Math.max(MARKER_TOKENS, (budget.left - forOthers) / (reports.length - count)));
  const words = chooseWords(budget, prompt, others, room);
  const summary = Math.max(0, Math.min(Math.max(FREE.summary * free, SUMMARY.least), SUMMARY.most, budget.left));
  budget.left -= summary;

  // What follows the last turn is ours or the user's, and each message of it stands by itself.
  const recalled = prompt.slots.findLastIndex(({ source }) => source === "recalled");
  const notices = prompt.slots.flatMap(({ source }, at) => (source === "notice" && at >= afterTurn ? at : []));
  for (const position of recalled < 0 ? notices : [...notices, recalled]) budget.keepWhole(position);
  const wanted = isDropping
    ? lastTurns(transcript, FREE.window * free)
    : lastTurns(transcript, FREE.turns * free, FREE.twoTurns * free);
  const from = budget.extend(keepsTurn ? Math.min(wanted, reply) : afterTurn, prompt.messages.length);

  // The turns that stay may have brought more of the user's messages with them.
  const whole = new Set(others.slice(1).flatMap((at) => (budget.kept.has(at) ? prompt.slots[at]?.index : [])));
  const sentences = words.sentences.filter(({ index }) => !whole.has(index));
  const excerptsWith = (quotes: string[]) => {
    const excerpts = chooseExcerpts({ ...prompt.excerpts, sentences }, quotes, words.tokens);
    return excerpts.sentences.length > 0 || excerpts.isPartial ? excerpts : undefined;
  };
  const compaction = {
    cuts: budget.cuts.sort((a, b) => a[0] - b[0]),
    from,
    kept: [...budget.kept].filter((position) => position < from).sort((a, b) => a - b),
    excerpts: excerptsWith([]),
    pinned: pins.length > 0 ? transcriptPrompts.pinned(pins.map(({ text }) => text)) : undefined,
    reminder: [reminder, unread].filter(Boolean).join("\n"),
  };
  return { compaction, summary, excerptsWith };
}

/** The results of a turn that is itself too large to keep. The model must be told of them, or it would make the calls again. */
function outcomesOf(prompt: Prompt, position: number, tokens: number): string {
  const pieces = prompt.pieces(position);
  const lines = pieces.map(({ handle, text }, part) => {
    const { toolName } = (prompt.messages[position] as Message).content[part] as ToolResultPart;
    return `${toolName} (${handle}): ${abridge(text, Math.max(8, tokens / pieces.length - 30))}`;
  });
  return tokens < 20 ? "" : abridge(transcriptPrompts.lastResults(lines), tokens);
}

/**
 * Keeps all of the user's earlier messages if they fit. If not, it keeps the first and the newest. Returns the sentences
 * that no message shows any longer, and the tokens that it has set aside for them.
 */
function chooseWords(
  budget: ContextBudget,
  prompt: Prompt,
  words: number[],
  room: number,
): { sentences: Sentence[]; tokens: number } {
  const earlier = prompt.excerpts.sentences;
  const forEarlier = excerptTokens(earlier);
  const allowance = (headroom: number) =>
    Math.max(0, budget.left - headroom * room, Math.min(budget.left, SHARE.words * room));
  if (budget.cost(words) + forEarlier <= allowance(SHARE.headroom)) {
    for (const position of words) budget.keepWhole(position);
    budget.left -= forEarlier;
    return { sentences: earlier, tokens: forEarlier };
  }
  const [first, ...rest] = words;
  const forRest = Math.max(SHARE.words * budget.left, Math.min(forEarlier, (1 - SHARE.words) * budget.left));
  if (first !== undefined) budget.keep(first, budget.left - Math.min(budget.cost(rest) + forEarlier, forRest));
  const older = first === undefined ? earlier : withCutSentences(budget, prompt, first, room);
  const split = rest.map((position) => ({ position, sentences: sentencesAt(prompt, position, room) }));
  const unseen = () =>
    [...older, ...split.flatMap(({ position, sentences }) => (budget.kept.has(position) ? [] : sentences))].sort(
      (a, b) => a.index - b.index || a.n - b.n,
    );

  const share = allowance(OVERFLOW.headroom);
  const floor = budget.left - share;
  const spare = Math.min(share - excerptTokens(unseen()), SHARE.words * room);
  const aboveNewest = budget.left - Math.max(spare, Math.min(share / 2, OVERFLOW.newest * room));
  for (const position of rest.toReversed()) if (!budget.keepWhole(position, aboveNewest)) break;
  const sentences = unseen();
  const tokens = Math.min(excerptTokens(sentences), budget.left - floor);
  budget.left -= tokens;
  return { sentences, tokens };
}

/** The sentences of a message that the user wrote. Of a huge one, only the ends are read. */
function sentencesAt(prompt: Prompt, position: number, room: number): Sentence[] {
  const { index, untrusted } = prompt.slots[position] ?? {};
  const text = prompt.pieces(position)[0]?.text ?? "";
  if (index === undefined || untrusted || text === transcriptPrompts.withheld) return [];
  return sentencesOf(abridge(text, 4 * room), index);
}

/** The earlier excerpts, and the sentences that are cut out of a message that stays. */
function withCutSentences(budget: ContextBudget, prompt: Prompt, position: number, room: number): Sentence[] {
  const earlier = prompt.excerpts.sentences;
  const { index = 0, original } = prompt.slots[position] ?? {};
  const [message, cut] = [prompt.messages[position] as Message, budget.cuts.find(([at]) => at === position)];
  if (!cut && !original) return earlier;
  const { content } = cut ? withCut(message, prompt.pieces(position)[0] as Piece, cut) : message;
  const shown = new Set(sentencesOf(textOf(content), index).map(({ text }) => text.trim()));
  const known = new Set(earlier.flatMap((sentence) => (sentence.index === index ? sentence.text : [])));
  const hidden = sentencesAt(prompt, position, room).filter(({ text }) => !shown.has(text.trim()) && !known.has(text));
  return [...earlier, ...hidden];
}

/** The goal, the plan, the scratchpad and the pending calls. The goal is left out when the prompt is about to end with it anyway. */
function reminderOf({ prompt, request, todos, notes, background }: Transcript, room: number): string {
  const isAnswered = prompt.slots.findLast(({ source }) => source === "model" || source === "user")?.source === "model";
  const goal = isAnswered ? request?.message.content.flatMap((part) => (part.type === "text" ? part.text : [])) : [];
  return transcriptPrompts.reminder({
    goal: abridge(goal?.join("\n") ?? "", Math.max(30, SHARE.goal * room)),
    plan: abridge(todos.map(({ text, status }) => `- [${status}] ${text}`).join("\n"), SHARE.plan * room),
    scratchpad: abridge(notes.get(SCRATCHPAD) ?? "", SHARE.words * room),
    notes: abridge([...notes.keys()].filter((name) => name !== SCRATCHPAD).join(", "), SHARE.goal * room),
    pending: [...background.values()]
      .map((call) => describeCall(call, (SHARE.plan * room) / background.size))
      .join("\n"),
  });
}
