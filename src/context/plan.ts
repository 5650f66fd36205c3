import { Allotment } from "./allotment.ts";
import { clearResults, lastTurns } from "./clear.ts";
import { SCRATCHPAD } from "./desk.ts";
import type { Compaction, Prompt } from "./prompt.ts";
import { prompts } from "./prompts.ts";
import { abridge, tokensIn } from "./tokens.ts";
import type { Transcript } from "./transcript.ts";

// Sizes here are estimated tokens, and `room` is what the budget leaves for messages.

/** Shares of the free room. The last turns get `turns`, or `twoTurns` if that keeps the second to last. */
const FREE = { turns: 0.2, twoTurns: 0.4, window: 0.5, summary: 0.12 };
/** Shares of the whole room. `headroom` is what the user's earlier words must leave empty, so that compactions stay rare. */
const SHARE = { goal: 0.05, plan: 0.2, words: 0.3, result: 0.1, headroom: 0.2 };
const SUMMARY = { least: 80, most: 2000 };
/** The headings of a compaction's own messages. */
const FRAMES = 90;
/** When not all of the user's words can stay, those that read like a rule go last. */
const RULE = /\b(never|always|must|do not|don['’]t|only|rule|remember|important|under no)\b/i;

/** The first step: old results give way to their handles. Gives the compaction and the size that it leaves. */
export function planClearing(transcript: Transcript, room: number): { compaction: Compaction; size: number } {
  const free = transcript.prompt.free(room);
  const { cuts, saved } = clearResults(transcript, lastTurns(transcript, FREE.turns * free, FREE.twoTurns * free));
  const reminder = reminderOf(transcript, room);
  return { compaction: { cuts, reminder }, size: transcript.prompt.tokens() - saved + tokensIn(reminder) };
}

/**
 * The second step: old turns go. The room is handed out in order of worth: the application's pins, the request, pinned
 * results, the last turn, the user's other words, the summary, and more turns. Gives the compaction and the tokens left
 * for its summary, or nothing if the pins alone are too large.
 */
export function planDropping(
  transcript: Transcript,
  room: number,
  { isDropping, dropsFiles }: { isDropping: boolean; dropsFiles: boolean },
): { compaction: Compaction & { from: number }; summary: number } | undefined {
  const { prompt, desk } = transcript;
  const [free, reminder] = [prompt.free(room), reminderOf(transcript, room)];
  const reply = prompt.slots.findLastIndex(({ source }) => source === "model");
  const afterTurn = prompt.messages[reply + 1]?.role === "tool" ? reply + 2 : reply + 1;
  const allot = new Allotment(prompt, room - FRAMES - tokensIn(reminder), dropsFiles);
  const pins = [...desk.pins.values()].filter(({ index }) => index === undefined);
  if (!pins.every(({ text }) => allot.take(tokensIn(text) + 2, SHARE.result * room))) return undefined;

  const words = prompt.slots.flatMap(({ source }, position) => (source === "user" ? position : []));
  const request = words.filter((at, n) => prompt.slots[at]?.index === transcript.request || n === words.length - 1);
  const others = words.filter((position) => !request.includes(position));
  const forOthers = Math.min(allot.cost(others), SHARE.words * allot.left);
  const forTurn = request.some((position) => position > reply)
    ? 0
    : Math.min(prompt.tokens(reply, afterTurn), SHARE.result * room);
  for (const [count, position] of request.entries())
    allot.keep(position, (allot.left - forOthers - forTurn) / (request.length - count));

  for (const pin of [...desk.pins.values()].reverse()) {
    const isOwn = pin.index !== undefined && pin.index !== prompt.slots[reply + 1]?.index;
    if (isOwn && allot.take(tokensIn(pin.text) + 2, forOthers + forTurn)) pins.push(pin);
  }
  const keepsTurn = reply >= 0 && allot.keepTurn(reply, afterTurn, allot.left - forOthers);
  const unread =
    keepsTurn || afterTurn < reply + 2
      ? ""
      : outcomesOf(prompt, reply + 1, Math.min(SHARE.result * room, allot.left - forOthers));
  allot.left -= tokensIn(unread);
  chooseWords(allot, prompt, others, room);
  const summary = Math.max(0, Math.min(Math.max(FREE.summary * free, SUMMARY.least), SUMMARY.most, allot.left));
  allot.left -= summary;

  // What follows the last turn is ours or the user's, and each message of it stands by itself.
  const recalled = prompt.slots.findLastIndex(({ source }) => source === "recalled");
  const notices = prompt.slots.flatMap(({ source }, at) => (source === "notice" && at >= afterTurn ? at : []));
  for (const position of recalled < 0 ? notices : [...notices, recalled]) allot.keepWhole(position);
  const wanted = isDropping
    ? lastTurns(transcript, FREE.window * free)
    : lastTurns(transcript, FREE.turns * free, FREE.twoTurns * free);
  const from = allot.extend(keepsTurn ? Math.min(wanted, reply) : afterTurn, prompt.messages.length);

  const compaction = {
    cuts: allot.cuts.sort((a, b) => a[0] - b[0]),
    from,
    kept: [...allot.kept].filter((position) => position < from).sort((a, b) => a - b),
    pinned: pins.length > 0 ? prompts.pinned(pins.map(({ text }) => text)) : undefined,
    reminder: [reminder, unread].filter(Boolean).join("\n"),
  };
  return { compaction, summary };
}

/** The results of a turn that is itself too large to keep. The model must hear of them, or it would make the calls again. */
function outcomesOf(prompt: Prompt, position: number, tokens: number): string {
  const pieces = prompt.pieces(position);
  const lines = pieces.map(({ handle, text }, part) => {
    const { toolName } = Object(prompt.messages[position]?.content[part]);
    return `${toolName} (${handle}): ${abridge(text, Math.max(8, tokens / pieces.length - 30))}`;
  });
  return tokens < 20 ? "" : abridge(prompts.lastResults(lines), tokens);
}

/** All of the user's earlier words if they fit. If not, the first stays, and a share of the room goes to rules and the newest. */
function chooseWords(allot: Allotment, prompt: Prompt, words: number[], room: number): void {
  const cost = allot.cost(words);
  if (cost <= allot.left - SHARE.headroom * room || cost <= Math.min(allot.left, SHARE.words * room)) {
    for (const position of words) allot.keepWhole(position);
    return;
  }
  const [first, ...newest] = [...words.slice(0, 1), ...words.slice(1).reverse()];
  const forNewest = Math.min(allot.cost(newest), SHARE.words * allot.left);
  if (first !== undefined) allot.keep(first, allot.left - forNewest);
  const floor = allot.left - Math.min(SHARE.words * room, Math.max(forNewest, allot.left - SHARE.headroom * room));
  const half = (allot.left + floor) / 2;
  for (const position of newest) if (RULE.test(prompt.pieces(position)[0]?.text ?? "")) allot.keepWhole(position, half);
  for (const position of newest) allot.keepWhole(position, floor);
}

/** The goal, the plan and the scratchpad. The goal is left out when the prompt is about to end with it anyway. */
function reminderOf({ prompt, desk, request, messages }: Transcript, room: number): string {
  const isAnswered = prompt.slots.findLast(({ source }) => source === "model" || source === "user")?.source === "model";
  const goal = isAnswered ? messages[request]?.content.flatMap((part) => (part.type === "text" ? part.text : [])) : [];
  return prompts.reminder({
    goal: abridge(goal?.join("\n") ?? "", Math.max(30, SHARE.goal * room)),
    plan: abridge(desk.todos.map(({ text, status }) => `- [${status}] ${text}`).join("\n"), SHARE.plan * room),
    scratchpad: abridge(desk.notes.get(SCRATCHPAD) ?? "", SHARE.words * room),
    notes: abridge([...desk.notes.keys()].filter((name) => name !== SCRATCHPAD).join(", "), SHARE.goal * room),
  });
}
