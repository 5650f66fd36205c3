import {
  CALL_REASONS,
  type Definition,
  foldThread,
  type IsolatedRuntimeOptions,
  isOver,
  isolatedRuntime,
  type JournalEvent,
  RequestLog,
  RunView,
  recordedSteps,
  requireDefinition,
} from "../../extend.ts";
import { type ModelSource, model as modelOf, type Run, type Runnable, StepwellError } from "../../index.ts";
import { invalidOption } from "../../util/errors.ts";
import { checkOptions } from "../../util/options.ts";
import { compare, type Difference } from "./compare.ts";
import { diffOf } from "./diff.ts";
import { withRecordedTools } from "./recorded-tools.ts";
import { type Recording, type RecordingSource, readRecording, subjectOf } from "./recording.ts";
import { Replayer } from "./replayer.ts";

/** How a recording is replayed. */
export interface ReplayOptions {
  /** A model that answers instead of the recorded replies. Tool results still come from the recording. */
  model?: ModelSource;
  /** For code outside tools and steps that needs them, such as `instructions` and `needsApproval`. */
  deps?: unknown;
}

/** The first difference between today's code and a recording. */
export interface Divergence {
  path: string;
  what: string;
  diff: string;
}

/** The result of a replay. */
export interface Replayed {
  run: Run;
  recorded: Run;
  divergence: Divergence | undefined;
}

/**
 * Runs the current code against a recorded run, with no model and no side effect. Resolves to the run if it does
 * everything that the recorded run did, and otherwise throws the first difference as a diff, which fails a test.
 */
export async function replay<Output>(
  recording: RecordingSource,
  agent: Runnable<never, Output>,
  options: ReplayOptions = {},
): Promise<Run<Output>> {
  const { run, divergence } = await replayed(await readRecording(recording), requireDefinition(agent), options);
  if (!divergence) return run as Run<Output>;
  const message = `The replay diverges at ${divergence.path}. ${divergence.what}\n\n${divergence.diff}\n`;
  throw new StepwellError("diverged", message, { value: divergence });
}

/** Replays a recording, and says where it diverged. */
export async function replayed(
  recording: Recording,
  definition: Definition,
  options: ReplayOptions,
): Promise<Replayed> {
  checkOptions(options, ["model", "deps"], "a replay");
  const view = new RunView(subjectOf(recording));
  const { id, header, run: recorded } = view;
  if (header.kind !== definition.kind) {
    const message = `The recording is of the ${header.kind} "${header.agent}", and cannot be replayed on the ${definition.kind} "${definition.name}".`;
    throw invalidOption(message, definition.name);
  }

  const earlier = recording.runs.slice(0, -1);
  // What a fork has copied was done under other instructions, or has been given other results. So it is not replayed.
  const from =
    header.fork && options.model === undefined ? view.events.findIndex(({ type }) => type === "run-started") : 1;
  const runs = [
    ...earlier,
    { id, events: [{ ...header, agent: definition.name }, ...view.events.slice(1, Math.max(1, from))] },
  ];
  async function resumeWith(
    overrides: Pick<IsolatedRuntimeOptions, "interceptor" | "model" | "now" | "mayLeaveThread">,
    move: readonly JournalEvent[] = [],
  ) {
    const { runtime, store } = await isolatedRuntime({ definition, runs, ...overrides });
    const run = await runtime.resume(id, { deps: options.deps });
    if (move.length === 0 || run.status !== "paused") return run;
    await store.append({ runId: id, after: (await store.read(id)).length, events: [...move] });
    return runtime.resume(id, { deps: options.deps });
  }

  let [run, found]: [Run | undefined, Difference | undefined] = [undefined, undefined];
  if (options.model === undefined) {
    const steps = recordedSteps(view, new RequestLog(foldThread(earlier)), from);
    const replayer = new Replayer(steps, header, wasInterrupted(recorded));
    const mayLeaveThread = view.events.some(({ type }) => type === "backgrounded");
    run = await resumeWith(
      { interceptor: replayer, now: () => replayer.now, mayLeaveThread },
      steps.move as JournalEvent[],
    );
    found = replayer.difference ?? compareEndings(recorded, run, replayer.unreached);
  } else {
    const interceptor = withRecordedTools(view, (missing) => {
      found ??= missing;
    });
    run = await resumeWith({ interceptor, model: modelOf(options.model) });
    // A live model words things differently, so only how the run ends and what it writes are compared.
    if (recorded.status === "done" && run.status !== "done") found ??= compareEndings(recorded, run);
    const { path, signature } = interceptor.results.skipped ?? {};
    if (path)
      found ??= { path, what: "The run no longer makes this write.", recorded: `runs ${signature}`.trim(), now: "" };
  }
  const divergence = found && { path: found.path, what: found.what, diff: await diffOf(found.recorded, found.now) };
  return { run, recorded, divergence };
}

/** Whether something outside a run stopped it, so that its code would have gone on. */
const wasInterrupted = ({ status, requests, error }: Run) =>
  status === "cancelled" || (!isOver(status) && (requests.length === 0 || error !== undefined));

/** If today's run has failed, its error says more than the first step that it did not reach. */
function compareEndings(recorded: Run, run: Run, unreached?: Difference): Difference | undefined {
  // The reasons that follow from calls add nothing to the comparison of those calls.
  const endingOf = ({ status, text, output, stopReason, error }: Run) =>
    status === "done"
      ? {
          status,
          stopReason: CALL_REASONS.includes(stopReason) ? undefined : stopReason,
          ...(output === undefined ? { text } : { output }),
        }
      : { status, error: status === "failed" ? error?.message : undefined };
  const isComparable = !wasInterrupted(recorded) || run.status === "failed";
  const found = isComparable && compare("The run ends differently.", endingOf(recorded), endingOf(run));
  const ending = found ? { path: run.error?.path ?? "the end", ...found } : undefined;
  return run.status === "failed" ? (ending ?? unreached) : (unreached ?? ending);
}
