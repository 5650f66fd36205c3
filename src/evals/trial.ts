import { Books, type Definition } from "../agent/frame.ts";
import { said } from "../context/summary.ts";
import type { Model, Run, Runtime } from "../index.ts";
import { StepwellError } from "../journal/errors.ts";
import type { JournalEvent, Request } from "../journal/events.ts";
import { asText, parseJson } from "../journal/json.ts";
import type { Message, ReplyPart } from "../model/messages.ts";
import { readRecording } from "../replay/recording.ts";
import { stage } from "../replay/stage.ts";
import { copyOf, type RecordedRun, readThread } from "../runtime/copy.ts";
import { answerTo } from "../runtime/decide.ts";
import type { Checked } from "./cases/case.ts";
import { type Consult, type Line, nextMessage } from "./user.ts";
import { worldOf } from "./world.ts";

/** What one trial is played with. */
export interface Setting {
  definition: Definition;
  model: Model | undefined;
  deps: unknown;
  writes: boolean;
  user: { model: Model | undefined; turns: number; consult: Consult };
  signal: AbortSignal;
  /** Awaited before each real write. */
  beforeWrite(): Promise<unknown>;
}

/** What took place in a trial. */
export interface Played {
  /** The last of its runs. */
  run: Run;
  /** Its whole thread, which begins with a recording's earlier runs. */
  thread: RecordedRun[];
  /** Those of its own runs. */
  events: JournalEvent[];
  lines: Line[];
  /** The milliseconds that the agent took, without those of a simulated user. */
  ms: number;
}

/** Plays a case once, on a store of its own. */
export async function play(item: Checked, setting: Setting): Promise<Played> {
  const { definition, model, deps, signal } = setting;
  const recording = item.recording && (await readRecording(item.recording));
  const threadId = "trial";
  const newId = () => crypto.randomUUID();
  const past = (recording ? recording.runs.slice(0, -1) : []).map(({ id, events }) => ({
    id,
    events: copyOf(events, { runId: id, threadId, newId, isPaidFor: true }),
  }));
  const rehearsal = worldOf(item, recording || undefined, setting);
  const { runtime, store } = await stage({ definition, model, rehearsal, runs: past });
  const options = { threadId, userId: item.userId, data: item.data, deps, signal };
  try {
    const talk = await converse(item, setting, (input, paused) =>
      paused
        ? answer(runtime, paused, input, { deps, signal })
        : runtime.run(definition.name, inputFor(definition, input), options),
    );
    const thread = await readThread(store, talk.run);
    return { ...talk, thread, events: thread.slice(past.length).flatMap(({ events }) => events) };
  } finally {
    await runtime.close();
  }
}

/** Sends the input, then the follow-ups, then what a simulated user says. A message answers an open question. */
async function converse(
  { id, input, followUps = [], user: scenario }: Checked,
  { user }: Setting,
  send: (input: unknown, paused: Run | undefined) => Promise<Run>,
): Promise<Pick<Played, "run" | "lines" | "ms">> {
  const script: unknown[] = [...(input === undefined ? [] : [input]), ...followUps];
  const lines: Line[] = [];
  let [run, ms]: [Run | undefined, number] = [undefined, 0];
  for (let left = scenario === undefined ? 0 : user.turns; script.length > 0 || left > 0; ) {
    const question = run?.requests[0]?.kind === "question" ? run.requests[0].question : undefined;
    if (run && run.status !== "done" && question === undefined) break;
    if (script.length === 0) {
      const next = await nextMessage(String(scenario), lines, user.model, user.consult);
      if (!next) break;
      script.push(next.text);
      left = next.isLast ? 0 : left - 1;
    }
    const [message, start] = [script.shift(), performance.now()];
    run = await send(message, question === undefined ? undefined : run);
    ms += performance.now() - start;
    const asked = run.requests.find(({ kind }) => kind === "question")?.question;
    lines.push({ role: "user", text: asText(message) }, { role: "assistant", text: asked ?? run.text });
  }
  if (!run) throw new StepwellError("invalid_output", `The simulated user of case ${id} left without a word.`);
  return { run, lines, ms };
}

async function answer(runtime: Runtime, { id, requests }: Run, text: unknown, options: object): Promise<Run> {
  const request = requests[0] as Request;
  await runtime.decide(request.id, { answer: typeof text === "string" ? answerTo(request, text) : text });
  return runtime.resume(id, options);
}

/** A cell can only hold an object as JSON text, and a YAML file may hold a number where text is meant. */
function inputFor({ kind, input: schema }: Definition, input: unknown): unknown {
  if (kind === "agent" && !schema) return typeof input === "object" ? input : asText(input);
  return typeof input === "string" && /^\s*[[{]/.test(input) ? (parseJson(input) ?? input) : input;
}

/** All that a thread's own agent was told, and what of it is still in its prompt. */
export function knowledgeOf(thread: readonly RecordedRun[]): { instructions: string; said: string; prompt: string } {
  const books = new Books();
  for (const { events } of thread) for (const event of events) books.apply(event);
  const { setup, messages, prompt } = books.conversation.root;
  const { instructions = "" } = setup;
  const words = (part: ReplyPart) => (part.type === "tool-result" ? asText(part.output.value) : said(part));
  // The last reply is no part of the last request.
  const textOf = (list: readonly Message[]) =>
    [
      instructions,
      ...list
        .slice(0, list.at(-1)?.role === "assistant" ? -1 : undefined)
        .flatMap(({ content }) => content.flatMap(words)),
    ].join("\n");
  return { instructions, said: textOf(messages), prompt: textOf(prompt.messages) };
}
