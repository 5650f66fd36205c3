import {
  answerTo,
  copyOf,
  type Definition,
  type Interceptor,
  isolatedRuntime,
  type PlannedStep,
  RecordedResults,
  type RecordedRun,
  RunView,
  readRuns,
  stubbed,
  toCallResult,
  toolNameOf,
  withoutWrites,
} from "../../extend.ts";
import type { Model, Request, Run, Runtime } from "../../index.ts";
import { StepwellError, ToolError } from "../../util/errors.ts";
import { asText, parseJson } from "../../util/json.ts";
import { withRecordedTools } from "../replay/recorded-tools.ts";
import { type Recording, readRecording, subjectOf } from "../replay/recording.ts";
import type { CheckedCase, Fault } from "./cases/case.ts";
import { type ChatMessage, nextMessage, type RunHelper } from "./simulated-user.ts";

/** What a case is run with. */
export interface RunCaseOptions {
  definition: Definition;
  model: Model | undefined;
  deps: unknown;
  writes: boolean;
  user: { model: Model | undefined; turns: number; runHelper: RunHelper };
  signal: AbortSignal;
  /** Awaited before each real write. */
  beforeWrite(): Promise<unknown>;
}

/** What happened when a case was run. */
export interface CaseRun {
  /** The last of its runs. */
  run: Run;
  /** Its whole thread, which begins with a recording's earlier runs. */
  thread: RecordedRun[];
  /** The runs that the trial itself has made. */
  runs: RunView[];
  conversation: ChatMessage[];
  /** The milliseconds that the agent took, without those of a simulated user. */
  ms: number;
}

/** Runs a case once, in an isolated runtime. */
export async function runCase(item: CheckedCase, options: RunCaseOptions): Promise<CaseRun> {
  const { definition, model, deps, signal } = options;
  const recording = item.recording && (await readRecording(item.recording));
  const threadId = "trial";
  const newId = () => crypto.randomUUID();
  const past = (recording ? recording.runs.slice(0, -1) : []).map(({ id, events }) => ({
    id,
    events: copyOf(events, { runId: id, threadId, newId, isPaidFor: true }),
  }));
  const interceptor = trialInterceptor(item, recording || undefined, options);
  const { runtime, store } = await isolatedRuntime({ definition, model, interceptor, runs: past });
  const runOptions = { threadId, tenantId: item.tenantId, userId: item.userId, data: item.data, deps, signal };
  try {
    const result = await converse(item, options, (input, paused) =>
      paused
        ? answer(runtime, paused, input, { deps, signal })
        : runtime.run(definition.name, inputFor(definition, input), runOptions),
    );
    const thread = await readRuns(store, result.run.id);
    return { ...result, thread, runs: thread.slice(past.length).map((run) => new RunView(run)) };
  } finally {
    await runtime.close();
  }
}

/** Sends the input, then the follow-ups, then what a simulated user says. A message answers an open question. */
async function converse(
  { id, input, followUps = [], user: scenario }: CheckedCase,
  { user }: RunCaseOptions,
  send: (input: unknown, paused: Run | undefined) => Promise<Run>,
): Promise<Pick<CaseRun, "run" | "conversation" | "ms">> {
  const script: unknown[] = [...(input === undefined ? [] : [input]), ...followUps];
  const conversation: ChatMessage[] = [];
  let [run, ms]: [Run | undefined, number] = [undefined, 0];
  for (let left = scenario === undefined ? 0 : user.turns; script.length > 0 || left > 0; ) {
    const question = run?.requests[0]?.kind === "question" ? run.requests[0].question : undefined;
    if (run && run.status !== "done" && question === undefined) break;
    if (script.length === 0) {
      const next = await nextMessage(String(scenario), conversation, user.model, user.runHelper);
      if (!next) break;
      script.push(next.text);
      left = next.isLast ? 0 : left - 1;
    }
    const [message, start] = [script.shift(), performance.now()];
    run = await send(message, question === undefined ? undefined : run);
    ms += performance.now() - start;
    const asked = run.requests.find(({ kind }) => kind === "question")?.question;
    conversation.push({ role: "user", text: asText(message) }, { role: "assistant", text: asked ?? run.text });
  }
  if (!run)
    throw new StepwellError(
      "invalid_output",
      `The simulated user of case ${id} ended the conversation without sending a message.`,
    );
  return { run, conversation, ms };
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

/** Injects a case's faults, decides its approvals and skips sleeps. Tools run, are replayed, or may only read. */
function trialInterceptor(
  { faults = [], approve }: CheckedCase,
  recording: Recording | undefined,
  { writes, beforeWrite }: { writes: boolean; beforeWrite(): Promise<unknown> },
): Interceptor {
  const live: Required<Interceptor>["step"] = async (scope, _key, planned, run) => {
    if (planned.options.effect === "write") await scope.execution.hold(beforeWrite());
    return run(planned);
  };
  const inner: Interceptor = recording
    ? withRecordedTools(new RunView(subjectOf(recording)))
    : writes
      ? {}
      : withoutWrites(new RecordedResults({ records: [] }));
  const pendingFaults = faults.map((fault) => ({ fault, left: fault.times ?? 1 }));
  return {
    step(scope, key, planned, run) {
      const tool = toolNameOf(planned.options);
      const next = pendingFaults.find(({ fault, left }) => fault.toolName === tool && left > 0);
      if (next) next.left--;
      const runWithFault = next ? (given: PlannedStep) => run(withFault(given, next.fault)) : run;
      return (inner.step ?? live)(scope, key, planned, runWithFault);
    },
    decide: async (scope, key, question) =>
      question.kind === "approval" && approve !== undefined
        ? { approve, by: "eval" }
        : inner.decide?.(scope, key, question),
    sleep: async () => {},
    screened: inner.screened,
  };
}

function withFault(
  planned: PlannedStep,
  { error = "The service is unavailable.", timeout, output }: Fault,
): PlannedStep {
  if (!timeout) {
    const { work, options } = stubbed(planned, () =>
      output === undefined ? Promise.reject(new ToolError(error, { code: "injected" })) : toCallResult(output),
    );
    return { work, options: { ...options, retries: planned.options.retries } };
  }
  return {
    ...planned,
    async work(step) {
      await planned.work(step);
      throw new StepwellError("injected", "It timed out.");
    },
  };
}
