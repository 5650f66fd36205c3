// A stand-in for an OpenAI-compatible provider. It answers from the prompt alone, checks every prompt, and keeps its own bill.
import { EventEmitter, once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { setTimeout as delay } from "node:timers/promises";
import { countTokens } from "gpt-tokenizer";
import { MODEL, marksIn, OUTCOME, ruleOf } from "./world.js";

const SUMMARY = "Finished: the customer's earlier questions were answered.";
const PLEASANTRIES = "Thank you for your patience, and please write again if there is anything else that we can do.";

const textOf = ({ content }) => (Array.isArray(content) ? content.map(({ text }) => text).join("\n") : (content ?? ""));
export const answerTo = (number, mark) => `Answer ${number} for ${mark}. ${PLEASANTRIES}`;

/** The newest message of the customer. A compaction restates messages, so it is found by its number. */
function newestMessage(messages) {
  const said = messages.filter(({ role }) => role === "user").map(textOf);
  const found = [...said.join("\n").matchAll(/Message (\d+) of \w+ is an? (\w+)(?: of (A-\d+))?/g)];
  const [, number, kind, orderId] = found.sort((a, b) => a[1] - b[1]).at(-1);
  return { number: Number(number), kind, orderId };
}

function replyTo(messages, mark) {
  const { number, kind, orderId } = newestMessage(messages);
  const lastReply = messages.findLastIndex(({ role }) => role === "assistant");
  const news = messages.slice(lastReply + 1).flatMap((message) => textOf(message).match(OUTCOME) ?? []);
  if (messages.some((message) => textOf(message).includes(`Answer ${number} for`)))
    return { number, text: ["Update:", ...news].join(" ") };

  const calls = messages.flatMap(({ tool_calls = [] }) => tool_calls.map(({ id }) => id.split("_").map(Number)));
  const turn = 1 + (calls.findLast(([, of]) => of === number)?.[2] ?? 0);
  const call = (name, input = {}) => {
    const made = { name, arguments: JSON.stringify(input) };
    return { number, turn, call: { index: 0, id: `call_${number}_${turn}`, type: "function", function: made } };
  };
  if (kind === "loop") return turn % 2 ? call("list_orders") : call("search_stored", { query: `parcel ${turn}` });
  if (turn === 1 && kind !== "remark") return call("list_orders");
  if (turn === 2 && kind === "refund") return call("refund", { orderId });
  return { number, turn, text: [answerTo(number, mark), ...news].join(" ") };
}

/**
 * The API key is the shop's id, and the path begins with the name of the calling process. While `outage` is 503 or 429,
 * requests are refused with that status. While it is "cut", they are billed and their streams break off.
 */
export async function startProvider({ chats, check }) {
  const provider = Object.assign(new EventEmitter(), {
    outage: undefined,
    billed: new Map(),
    requests: 0,
    summaries: 0,
  });

  function checkPrompt({ shop, chat, prompt, tokens, isSummary }) {
    const isOwn = (each) => each.shop === shop && each.customer === (chat.customer ?? each.customer);
    const foreign = marksIn(prompt).filter((each) => !isOwn(each) || (each.isChat && each.mark !== chat.mark));
    check("ownPrompt", foreign.length === 0, { shop, chat: chat.mark, foreign });
    check("promptFits", tokens + MODEL.maxOutputTokens <= MODEL.window, { chat: chat.mark, tokens });
    if (isSummary) return;
    const hasRule = prompt.includes(ruleOf(chat.mark));
    if (chat.hasRule && (prompt.includes(SUMMARY) || !hasRule)) check("ruleKept", hasRule, { chat: chat.mark });
    chat.hasRule ||= hasRule;
  }

  async function serve(request, response) {
    const body = await json(request).catch(() => undefined);
    if (!body) return void response.destroy();
    const { messages, tools = [] } = body;
    const shop = request.headers.authorization.replace("Bearer ", "");
    const parts = messages.map(
      (each) => textOf(each) + JSON.stringify(each.tool_calls?.map((call) => call.function) ?? ""),
    );
    const prompt = [...tools.map((each) => JSON.stringify(each.function)), ...parts].join("\n");
    const [tokens, isSummary] = [countTokens(prompt), tools.length === 0];
    // The request for a summary may shorten every line so much that no mark is left whole.
    const unknown = isSummary ? { messages: [{ tokens: 0, turns: 0 }] } : undefined;
    const chat = chats.get(marksIn(prompt).find(({ isChat }) => isChat)?.mark) ?? unknown;
    checkPrompt({ shop, chat, prompt, tokens, isSummary });

    const rule = prompt.includes(ruleOf(chat.mark)) ? `\nRULE: ${ruleOf(chat.mark)}` : "";
    const { number, turn, text, call } = isSummary ? { text: SUMMARY + rule } : replyTo(messages, chat.mark);
    const message = chat.messages[(number ?? chat.messages.length) - 1];
    const { outage } = provider;
    message.metOutage ||= outage !== undefined;
    if (typeof outage === "number")
      return void response.writeHead(outage).end(JSON.stringify({ error: { message: "Try again later." } }));

    const usage = { prompt_tokens: tokens, completion_tokens: countTokens(text ?? JSON.stringify(call.function)) };
    const usd = (usage.prompt_tokens * MODEL.price.input + usage.completion_tokens * MODEL.price.output) / 1e6;
    provider.billed.set(shop, (provider.billed.get(shop) ?? 0) + usd);
    provider.requests++;
    provider.summaries += Number(isSummary);
    message.tokens += tokens;
    message.turns = Math.max(message.turns, turn ?? 0);
    provider.emit("request", { from: request.url.split("/")[1], shop, message });

    const finish_reason = call ? "tool_calls" : "stop";
    if (!body.stream) {
      const choices = [{ message: { role: "assistant", content: text, tool_calls: call && [call] }, finish_reason }];
      return void response
        .writeHead(200, { "content-type": "application/json" })
        .end(JSON.stringify({ choices, usage }));
    }
    const send = (chunk) => response.write(`data: ${JSON.stringify(chunk)}\n\n`);
    response.writeHead(200, { "content-type": "text/event-stream" });
    for (const delta of call ? [{ tool_calls: [call] }] : text.match(/.{1,30}/gs).map((content) => ({ content }))) {
      send({ choices: [{ delta }] });
      await delay(10);
      if (outage === "cut") return void response.destroy();
    }
    send({ choices: [{ delta: {}, finish_reason }], usage });
    response.end("data: [DONE]\n\n");
  }

  const server = createServer((request, response) =>
    serve(request, response).catch((error) => {
      check("noError", false, `The provider could not read a prompt: ${error.stack}`);
      response.writeHead(400).end();
    }),
  );
  await once(server.listen(0, "127.0.0.1"), "listening");
  const close = () => server.close().closeAllConnections();
  return Object.assign(provider, { url: `http://127.0.0.1:${server.address().port}`, close });
}
