// One customer's chat, in useChat's protocol, and what its history has to show.
import { signIn, until } from "./person.js";
import { answerTo } from "./provider.js";
import { markOf } from "./world.js";

const textOf = ({ parts }) => parts.map(({ type, text }) => (type === "text" ? text : "")).join("");

/** The text that a client shows at the end of a stream, without that of failed attempts. */
function shownBy(chunks) {
  let [text, kept] = ["", ""];
  for (const { type, delta } of chunks) {
    if (type === "start-step") kept = text;
    if (type === "reset-step") text = kept;
    if (type === "text-delta") text += delta;
  }
  return text;
}

export async function openChat(soak, shop, customer, route) {
  const { chats, check } = soak;
  const mark = markOf(shop, customer, chats.size + 1);
  const chat = { id: `chat-${chats.size + 1}`, mark, shop, customer, messages: [] };
  chats.set(mark, chat);
  const client = await signIn(soak, shop, customer, route);

  /** Sends a message, and resolves when its run has ended or waits for a person. `kind` tells the provider what to do. */
  async function say(kind, words, { isDoubled = false } = {}) {
    const number = chat.messages.length + 1;
    const message = { number, kind, text: `Message ${number} of ${mark} is a ${kind}. ${words}`, tokens: 0, turns: 0 };
    chat.messages.push(message);
    const sent = { id: `m${number}`, role: "user", parts: [{ type: "text", text: message.text }] };
    const body = JSON.stringify({ agent: "support", id: chat.id, message: sent, resetStep: true });
    const post = () =>
      client.send("/api/v1/chat", { method: "POST", headers: { "content-type": "application/json" }, body });

    message.from = Date.now();
    const [response, again] = await Promise.all([post(), isDoubled ? post() : undefined]);
    for (const { status, text } of [response, again ?? response])
      if (status !== 200) throw new Error(`${message.text} was answered with ${status}: ${text}`);
    const chunks = Array.from(response.text.matchAll(/^data: (\{.*)$/gm), ([, data]) => JSON.parse(data));
    Object.assign(message, {
      to: Date.now(),
      runId: response.headers.get("x-run-id"),
      bytes: response.text.length,
      isDoubled: isDoubled || response.isRepeat,
      isTimed: kind === "question" && response.target === soak.server && !response.isRepeat,
    });
    if (chunks.at(-1)?.type === "finish" && shownBy(chunks) !== "")
      return Object.assign(message, { streamed: shownBy(chunks) });

    const { requests } = await until(`the run of ${message.text}`, async () => {
      const run = await client.get(message.runId);
      return (run.outcome || run.requests.length > 0) && run;
    });
    return Object.assign(message, { isTimed: false, request: requests[0] });
  }

  async function history(before) {
    const page = await client.chatHistory(chat.id, { before });
    return page.length < 100 ? page : [...(await history(page[0].id)), ...page];
  }

  /** Checks that each message is stored once and has its one answer. Resolves to the texts of the replies. */
  async function checkHistory() {
    const stored = await history();
    const [said, replies] = ["user", "assistant"].map((role) =>
      stored.filter((each) => each.role === role).map(textOf),
    );
    for (const message of chat.messages) {
      const copies = said.filter((text) => text === message.text).length;
      if (message.isDoubled) check("doubleSend", copies === 1, { message, copies });
      if (message.request?.kind === "limit") continue;
      const answer = answerTo(message.number, mark);
      const answers = replies.filter((text) => text.startsWith(answer));
      const isAnswered = copies === 1 && answers.length === 1 && (message.streamed ?? answers[0]) === answers[0];
      // The run of a refund that has moved to the background has no answer of its own. The chat gets a report.
      if (message.isInBackground) continue;
      check("answered", isAnswered, { message, copies, answers });
      if (message.metKill) check("killedInReply", isAnswered, message);
      if (message.metOutage) check("outage", isAnswered, message);
    }
    return replies;
  }

  return Object.assign(chat, { client, say, checkHistory });
}
