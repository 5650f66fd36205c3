import { Allotment } from "./allotment.ts";
import { clearResults, lastTurns } from "./clear.ts";
import { SCRATCHPAD } from "./desk.ts";
import type { Compaction, Prompt } from "./prompt.ts";
import { prompts } from "./prompts.ts";
import { abridge, tokensIn } from "./tokens.ts";
import type { Transcript } from "./transcript.ts";

// Sizes here are estimated tokens, and `room` is what the budget leaves for messages.

/** Shares of the room. The last turns get `turns`, or `twoTurns` if that keeps the second to last. */
const SHARE = { turns: 0.2, twoTurns: 0.4, window: 0.5, summary: 0.12, goal: 0.05, words: 0.3 };
const SUMMARY = { least: 40, most: 2000 };
/** The headings of a compaction's own messages. */
const FRAMES = 90;
/** When not all of the user's words can stay, those that read like a rule go last. */
const RULE = /\b(never|always|must|do not|don['’]t|only|rule|remember|important|under no)\b/i;

/** The first step: old results give way to their handles. Gives the compaction and the size that it leaves. */
export function planClearing(transcript: Transcript, room: number): { compaction: Compaction; size: number } {
  const { cuts, saved } = clearResults(transcript, lastTurns(transcript, SHARE.turns * room, SHARE.twoTurns * room));
  const reminder = reminderOf(transcript, room);
  return { compaction: { cuts, reminder }, size: transcript.prompt.tokens() - saved + tokensIn(reminder) };
}

/**
 * The second step: old turns go. The room is handed out in order of worth: the request, pinned facts, the last turn,
 * the user's other words, the summary, and more turns. Gives the compaction, and the tokens left for its summary.
 */
export function planDropping(
  transcript: Transcript,
  room: number,
  { isWindow, dropsFiles }: { isWindow: boolean; dropsFiles: boolean },
): { compaction: Compaction & { from: number }; summary: number } {
  const { prompt } = transcript;
  const [end, reminder] = [prompt.messages.length, reminderOf(transcript, room)];
  const reply = prompt.slots.findLastIndex(({ source }) => source === "model");
  const afterTurn = prompt.messages[reply + 1]?.role === "tool" ? reply + 2 : reply + 1;
  const lastTurn = reply < 0 ? 0 : prompt.tokens(reply, afterTurn);
  const allot = new Allotment(prompt, room - FRAMES - tokensIn(reminder), dropsFiles);

  const words = prompt.slots.flatMap(({ source }, position) => (source === "user" ? position : []));
  const request = words.filter((at, n) => prompt.slots[at]?.index === transcript.request || n === words.length - 1);
  const others = words.filter((position) => !request.includes(position));
  const forOthers = Math.min(allot.cost(others), SHARE.words * room);
  const forTurn = request.some((position) => position > reply) ? 0 : Math.min(lastTurn, SHARE.words * room);
  for (const [count, position] of request.entries())
    allot.keep(position, (allot.left - forOthers - forTurn) / (request.length - count));

  const pins = [...transcript.desk.pins.values()].filter(
    ({ index }) => index === undefined || index !== prompt.slots[reply + 1]?.index,
  );
  const pinned = pins
    .reverse()
    .filter(({ text }) => allot.take(tokensIn(text) + 2, forOthers))
    .reverse();
  const keepsTurn = reply >= 0 && allot.keepTurn(reply, afterTurn, allot.left - forOthers);
  chooseWords(allot, prompt, others, room);
  const summary = Math.max(0, Math.min(Math.max(SHARE.summary * room, SUMMARY.least), SUMMARY.most, allot.left));
  allot.left -= summary;

  // What follows the last turn is ours or the user's, and each message of it stands by itself.
  const recalled = prompt.slots.findLastIndex(({ source }) => source === "recalled");
  const notices = prompt.slots.flatMap(({ source }, at) => (source === "notice" && at >= afterTurn ? at : []));
  for (const position of recalled < 0 ? notices : [...notices, recalled]) allot.keepWhole(position);
  const wanted = isWindow
    ? lastTurns(transcript, SHARE.window * room)
    : lastTurns(transcript, SHARE.turns * room, SHARE.twoTurns * room);
  const from = allot.extend(keepsTurn ? Math.min(wanted, reply) : afterTurn, end);

  const { cuts, kept } = allot;
  const compaction = {
    cuts: cuts.sort((a, b) => a[0] - b[0]),
    from,
    kept: [...kept].filter((position) => position < from).sort((a, b) => a - b),
    pinned: pinned.length > 0 ? prompts.pinned(pinned.map(({ text }) => text)) : undefined,
    reminder,
  };
  return { compaction, summary };
}

/** All of the user's earlier words if they fit. If not, a share of the room goes to the first, the rules and the newest. */
function chooseWords(allot: Allotment, prompt: Prompt, words: number[], room: number): void {
  const spare = allot.left - allot.cost(words);
  if (spare >= Math.min(SUMMARY.least, 0.02 * room)) {
    for (const position of words) allot.keepWhole(position);
    return;
  }
  const floor = Math.max(0, allot.left - SHARE.words * room);
  const [first, ...newest] = [...words.slice(0, 1), ...words.slice(1).reverse()];
  if (first !== undefined) allot.keep(first, Math.max(allot.left - floor, 0.8 * allot.left));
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
    plan: abridge(desk.todos.map(({ text, status }) => `- [${status}] ${text}`).join("\n"), SHARE.turns * room),
    scratchpad: abridge(desk.notes.get(SCRATCHPAD) ?? "", SHARE.words * room),
    notes: abridge([...desk.notes.keys()].filter((name) => name !== SCRATCHPAD).join(", "), SHARE.goal * room),
  });
}
