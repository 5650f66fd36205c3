import { join } from "node:path";
import { agent, model } from "../../src/index.ts";
import { open, tempDir } from "./helpers.ts";
import { connect, serve } from "./wire-providers.ts";

/** The recording's client took a call of this tool as the answer, and asked no more. */
const LAST_TOOL = "final_result";

/** The calls that the recorded model made, each with the result that the recorded client gave it. */
export const callsIn = ({ steps }) =>
  steps.flatMap(({ items = [] }, index) => {
    const calls = items.filter(({ kind }) => kind === "call");
    const results = steps[index + 1]?.history.filter(({ kind }) => kind === "result") ?? [];
    const resultOf = ({ id }, position) =>
      results.find((result) => id && result.id === id) ?? results.at(position - calls.length);
    return calls.map((call, position) => ({ ...call, step: index, result: resultOf(call, position)?.text }));
  });

/** Whether the user speaks before a step: at the start, and after each answer. */
export const opensRun = (steps, index) =>
  index === 0 || Boolean(steps[index - 1].items?.every(({ kind }) => kind !== "call"));

/**
 * Plays the user's part of a recording on the thread "t", while a real package gets the recorded replies. With
 * `restart`, the runtime is closed and another is opened on its file before each batch of calls and each message.
 * A retry for which no reply is left cancels the run, so that no recorded wait is sat out.
 */
export async function replay(recording, packageName, { restart = false, settings = {} } = {}) {
  const { steps, modelId, instructions, outputSchema, isStreamed } = recording;
  const fetch = serve(...steps.map(({ response }) => response));
  const [ran, events, runs, store] = [[], [], [], restart ? join(tempDir(), "runs.db") : ":memory:"];
  const stop = new AbortController();
  const onEvent = (event) => {
    events.push(event);
    if (event.type === "retry" && fetch.requests.length === steps.length) stop.abort();
  };
  const boot = () => {
    const subject = agent({
      model: model(connect(packageName, modelId, fetch), settings),
      instructions,
      outputSchema,
      tools: toolsOf(recording, ran, restart),
      stopWhen: ({ toolCalls }) => toolCalls.some(({ toolName }) => toolName === LAST_TOOL),
    });
    return open({ store, agents: [subject], onEvent });
  };
  let runtime = await boot();
  const reopen = async () => {
    await runtime.close();
    runtime = await boot();
  };

  const { signal } = stop;
  const options = { threadId: "t", signal };
  for (const [index, { history }] of steps.entries()) {
    if (!opensRun(steps, index)) continue;
    if (restart) await reopen();
    const input = history.at(-1).text;
    let run = await (isStreamed
      ? runtime.stream("agent", input, options).result
      : runtime.run("agent", input, options));
    while (run.status === "paused") {
      await reopen();
      for (const { id } of run.requests) await runtime.decide(id, { approve: true });
      run = await (isStreamed ? runtime.resumeStream(run.id, { signal }).result : runtime.resume(run.id, { signal }));
    }
    runs.push(run);
  }
  return { runtime, runs, ran, events, requests: fetch.requests };
}

function toolsOf(recording, ran, needsApproval) {
  const calls = callsIn(recording);
  // One client offered more tools as it went along.
  const schemas = { ...Object.fromEntries(calls.map(({ name }) => [name, { type: "object" }])), ...recording.schemas };
  const tools = Object.entries(schemas).map(([name, inputSchema]) => {
    const execute = (input) => {
      const earlier = ran.filter((call) => call.name === name).length;
      ran.push({ name, input });
      return calls.filter((call) => call.name === name)[earlier].result;
    };
    return [name, { inputSchema, needsApproval, execute }];
  });
  return Object.fromEntries(tools);
}
