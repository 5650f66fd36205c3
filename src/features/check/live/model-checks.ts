// The checks that depend on the model alone, and not on an agent's schemas.

import { randomInt } from "node:crypto";
import { textOf } from "../../../extend.ts";
import { type Reply, tool } from "../../../index.ts";
import { counted } from "../../../util/format.ts";
import type { JsonObject } from "../../../util/json.ts";
import { clip } from "../../../util/text.ts";
import { failed, passed, skipped, unconfirmed, type Verdict } from "./outcome.ts";
import type { Prober, Trace } from "./prober.ts";
import { LOOKUP_TOOL, prompts } from "./prompts.ts";

/** A little over the longest prefix that a provider demands before it caches, which is 4,096 tokens. */
const CACHED_TOKENS = 4500;
/** Assumed where the window is unknown, since some servers cut a longer prompt without an error. */
const SMALL_WINDOW = 4000;

/** Whether the model answers at all, with the key and the settings that it has. */
export async function checkReply(prober: Prober): Promise<Verdict> {
  const { replies, problem } = await prober.send({ input: prompts.reply() });
  if (problem) return problem.verdict;
  return textOf(replies[0]?.content ?? []).trim()
    ? passed("The model answers.")
    : unconfirmed(`The request was accepted, but ${describe(replies[0])}`);
}

/** Whether a reply comes in pieces. Later probes are streamed too, unless this one fails. */
export async function checkStream(prober: Prober): Promise<Verdict> {
  prober.isStreaming = true;
  const { replies, pieces, problem } = await prober.send({ input: prompts.count() });
  prober.isStreaming = !problem;
  if (problem) return problem.verdict;
  if (pieces > 1) return passed(`The reply came in ${pieces} pieces.`);
  return unconfirmed(
    pieces === 1
      ? "The reply came in one piece. A proxy may be buffering it."
      : `The request was accepted, but ${describe(replies[0])}`,
  );
}

/** Whether the model calls a tool, and then reads its result. */
export async function checkCall(prober: Prober): Promise<{ call: Verdict; result: Verdict; isToolRefused?: boolean }> {
  const { codes, ...trace } = await lookUp(prober, prompts.call());
  const { replies, problem } = trace;
  if (callsIn(replies[0]).length === 0)
    return {
      call: noCall(trace),
      result: skipped("There was no call to answer."),
      isToolRefused: replies.length === 0 && problem?.isRefusal,
    };
  if (codes.length === 0 || !callsIn(replies[0]).some(isValid)) {
    const call = unconfirmed("The model called the tool, with arguments that do not fit. Try a stronger model.");
    return { call, result: problem?.verdict ?? skipped("There was no valid call to answer.") };
  }
  const call = passed("The model called a test tool.");
  if (problem) return { call, result: problem.verdict };
  const isRead = codes.some((code) => textOf(replies[1]?.content ?? []).includes(code));
  const result = isRead
    ? passed("The tool's result was sent to the model, and the model quoted it.")
    : unconfirmed(`The result was accepted, but the model did not quote it: ${describe(replies[1])}`);
  return { call, result };
}

/** Whether one reply can hold two calls, and their results can go back together. */
export async function checkParallel(prober: Prober): Promise<Verdict> {
  const trace = await lookUp(prober, prompts.parallel());
  if (trace.problem) return trace.problem.verdict;
  const made = callsIn(trace.replies[0]);
  const calls = made.length;
  if (calls === 0) return noCall(trace);
  if (calls === 1) return unconfirmed("The model made one call at a time. That works, and takes more turns.");
  if (!made.every(isValid) || !trace.replies[1])
    return unconfirmed(`The model made ${calls} calls, and not all had valid arguments. Try a stronger model.`);
  return passed(
    `${calls} calls came in one ${prober.isStreaming ? "streamed " : ""}reply, and their results were accepted.`,
  );
}

/** Whether a repeated prompt is read from the provider's cache. It costs nothing if an earlier check saw that. */
export async function checkCache(prober: Prober, window = SMALL_WINDOW): Promise<Verdict> {
  const tokens = Math.min(CACHED_TOKENS, Math.floor(window / 2));
  for (let sent = 0; sent < 2 && prober.usage.cacheReadTokens === 0; sent++) {
    const probe = { input: prompts.reply(), instructions: prompts.filler(tokens), context: { budget: Infinity } };
    const { problem } = await prober.send(probe);
    if (problem?.code === "context_overflow") return skipped("The model's window is too small for a prompt to cache.");
    if (problem) return problem.verdict;
  }
  const { cacheReadTokens } = prober.usage;
  if (cacheReadTokens > 0) return passed(`${counted(cacheReadTokens, "token")} came from the provider's cache.`);
  return unconfirmed(
    `A prompt of about ${counted(tokens, "token")} was sent twice, and no cached token was reported. Some providers do not always cache, or do not report it. Budget for the full input price.`,
  );
}

/** Whether the provider says what a request used, which costs and caps rest on. */
export function checkUsage({ uncounted, usage: { unreported } }: Prober): Verdict {
  const lost = unreported > 0 ? ` The cost of ${counted(unreported, "attempt")} that ended early is unknown.` : "";
  if (uncounted === 0) return passed(`Every reply came with its token counts.${lost}`);
  return unconfirmed(
    `No token counts came for ${counted(uncounted, "request")}. The cost of such a run is unknown, and limits count the highest possible cost.`,
  );
}

/** Offers a tool whose results the model cannot guess. `codes` are those that it got. */
async function lookUp(prober: Prober, input: string): Promise<Trace & { codes: string[] }> {
  const codes: string[] = [];
  const lookup = tool({
    description: prompts.lookupTool(),
    inputSchema: { type: "object", properties: { room: { type: "string" } }, required: ["room"] },
    effect: "read",
    execute() {
      codes.push(`K${randomInt(1000, 10_000)}`);
      return codes.at(-1);
    },
  });
  const tools = { [LOOKUP_TOOL]: lookup };
  return { ...(await prober.send({ input, tools, turns: 2 })), codes };
}

/** The arguments of a reply's calls of the test tool. */
const callsIn = (reply: Reply | undefined): JsonObject[] =>
  reply?.content.flatMap((part) => (part.type === "tool-call" && part.toolName === LOOKUP_TOOL ? [part.input] : [])) ??
  [];

const isValid = ({ room }: JsonObject) => typeof room === "string";

/** Tells a provider that refuses tools from a server that garbles calls, and from a model that chose not to call. */
function noCall({ replies: [reply], problem, fault }: Trace): Verdict {
  if (problem) return problem.verdict;
  if (fault?.code === "call_in_text") return failed(fault.message);
  return unconfirmed(`The provider accepted the tool, but the model did not call it: ${describe(reply)}`);
}

/** What a model did in place of what it was asked. */
function describe(reply: Reply | undefined): string {
  if (reply?.finishReason === "refusal") return "it declined to answer.";
  if (reply?.finishReason === "length") return "it reached the output limit. Raise maxOutputTokens, or the cap.";
  if (reply?.finishReason === "rejected") return `the provider rejected its call (${reply.problem}).`;
  const text = textOf(reply?.content ?? []).trim();
  return text ? `it said "${clip(text, 100)}"` : "it wrote no text.";
}
