import type { LanguageModelV3Prompt } from "@ai-sdk/provider";
import { ANSWER } from "../prompts.ts";
import type { Call, Pen } from "../types.ts";
import { jsonGrammar, literal } from "./grammar.ts";
import { CALL } from "./messages.ts";
import type { Request, Tool } from "./request.ts";
import { reviewer } from "./review.ts";
import { unquote, upTo } from "./text.ts";
const dbg = (...a: unknown[]) => (globalThis as any).DBG?.(...a);

/** Has the model write one reply. Yields its text as it comes, and each call once it is whole. */
export async function* writeReply(pen: Pen, prompt: LanguageModelV3Prompt, request: Request, stops: string[]): AsyncGenerator<string | Call> {
  if (request.tools.length === 0) {
    yield* request.output ? pen.sample(jsonGrammar(request.output)) : upTo(pen.sample(), stops);
    return;
  }
  const free = prompt.at(-1)?.role !== "tool" && !request.mustCall && !request.output;
  if (free) {
    const p = await pen.chance(CALL.open);
    dbg(`P(call)=${p.toFixed(3)}`);
    if (p < Number(process.env.T ?? 0.02)) { yield* upTo(pen.sample(), [...stops, CALL.open]); return; }
  }
  const review = reviewer(prompt, request.tools);
  const calls: Call[] = [];
  let tools = request.callable;
  pen.force(CALL.open + CALL.name);
  for (;;) {
    const undo = pen.mark();
    if ((globalThis as any).DBG) dbg(`P(ans)=${(await pen.chance("final")).toFixed(3)}`);
    const name = await chooseName(pen, [...tools.map((t) => t.name), ...(request.mustCall ? [] : [request.answerTool])]);
    const tool = tools.find((t) => t.name === name);
    if (!tool) {
      if (calls.length) return;
      pen.force(` {"${ANSWER.parameter}":`);
      yield* upTo(unquote(pen.sample(jsonGrammar({ type: "string" }, " ", "}}\n"))), stops);
      return;
    }
    const call = { name, input: await writeInput(pen, tool) };
    if (!request.mustCall && !review(call, calls)) {
      dbg(`REJECT ${name} ${call.input}`);
      if (calls.length) return;
      undo();
      tools = tools.filter((t) => t !== tool);
      continue;
    }
    calls.push(call);
    yield call;
    pen.force(CALL.close);
    const more = await pen.chance("\n");
    dbg(`P(more)=${more.toFixed(3)}`);
    if (more < 0.5) return;
    pen.force(`\n${CALL.open}${CALL.name}`);
  }
}

async function chooseName(pen: Pen, names: string[]): Promise<string> {
  const spellings = names.map((name) => `${JSON.stringify(name).slice(1)},`);
  const undo = pen.mark();
  let written = "";
  const left = () => spellings.filter((spelling) => spelling.startsWith(written));
  if (names.length > 1) {
    for await (const piece of pen.sample(`root ::= ${spellings.map(literal).join(" | ")}`)) {
      written += piece;
      if (left().length === 1) break;
    }
  }
  const [spelling = ""] = left();
  undo();
  pen.force(spelling + CALL.input);
  return names[spellings.indexOf(spelling)] as string;
}

async function writeInput(pen: Pen, tool: Tool): Promise<string> {
  let text = "";
  for await (const piece of pen.sample(jsonGrammar({ type: "object", ...tool.inputSchema }, " ", CALL.end))) {
    text += piece;
    if (text.endsWith(CALL.end)) break;
  }
  return text.slice(1, -CALL.end.length);
}
