import { checkOptions } from "../agent/checks.ts";
import { Books, type Definition, requireDefinition } from "../agent/frame.ts";
import { type Run, type Runnable, StepwellError } from "../index.ts";
import { invalidOption } from "../journal/errors.ts";
import { isOver, type JournalEvent } from "../journal/events.ts";
import { RunState } from "../journal/state.ts";
import { type ModelSource, model as modelOf } from "../names.ts";
import { toRun } from "../runtime/run.ts";
import { canned } from "./canned.ts";
import { compare, type Difference } from "./compare.ts";
import { cuesOf } from "./cues.ts";
import { diffOf } from "./diff.ts";
import { headerOf, type Recording, type RecordingSource, readRecording, subjectOf } from "./recording.ts";
import { type Setting, stage } from "./stage.ts";
import { Tape } from "./tape.ts";

/** How a recording is replayed. */
export interface ReplayOptions {
  /** Answers in place of the recorded replies. Tool results still come from the recording. */
  model?: ModelSource;
  /** For code outside tools and steps that needs them, such as `instructions` and `needsApproval`. */
  deps?: unknown;
}

/** Where today's code first leaves a recording. */
export interface Divergence {
  path: string;
  what: string;
  diff: string;
}

/** What a replay came to. */
export interface Replayed {
  run: Run;
  recorded: Run;
  divergence: Divergence | undefined;
}

/**
 * Runs today's code against a recorded run, with no model and no side effect. Resolves to the run if it does all that
 * the recorded one did, and otherwise throws the first difference as a diff, which fails a test.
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
  const { id, events } = subjectOf(recording);
  const header = headerOf(recording);
  if (header.kind !== definition.kind) {
    const message = `The recording is of the ${header.kind} "${header.agent}", and cannot be replayed on the ${definition.kind} "${definition.name}".`;
    throw invalidOption(message, definition.name);
  }
  const state = new RunState(id);
  for (const event of events) state.apply(event);
  const recorded = toRun(state);
  const earlier = recording.runs.slice(0, -1);
  const runs = [...earlier, { id, events: [{ ...header, agent: definition.name }] }];
  const drive = async (setting: Pick<Setting, "rehearsal" | "model" | "now">) =>
    (await stage({ definition, runs, ...setting })).runtime.resume(id, { deps: options.deps });

  let [run, found]: [Run | undefined, Difference | undefined] = [undefined, undefined];
  if (options.model === undefined) {
    const tape = tapeOf(recording, recorded);
    run = await drive({ rehearsal: tape, now: () => tape.now });
    found = tape.difference ?? endings(recorded, run, tape.leftover);
  } else {
    const rehearsal = canned(events, (missing) => {
      found ??= missing;
    });
    run = await drive({ rehearsal, model: modelOf(options.model) });
    // A live model has words of its own, so only its end and its writes are held against it.
    if (recorded.status === "done" && run.status !== "done") found ??= endings(recorded, run);
    const { path, signature } = rehearsal.stock.skipped ?? {};
    if (path)
      found ??= { path, what: "The run no longer makes this write.", recorded: `runs ${signature}`.trim(), now: "" };
  }
  const divergence = found && { path: found.path, what: found.what, diff: await diffOf(found.recorded, found.now) };
  return { run, recorded, divergence };
}

function tapeOf(recording: Recording, recorded: Run): Tape {
  const books = new Books();
  for (const event of recording.runs.slice(0, -1).flatMap(({ events }): JournalEvent[] => events)) books.apply(event);
  const { at, fork } = headerOf(recording);
  return new Tape(cuesOf(subjectOf(recording).events, books), { at, fork, isCut: isCut(recorded) });
}

/** Whether something outside a run stopped it, so that its code would have gone on. */
const isCut = ({ status, requests, error }: Run) =>
  status === "cancelled" || (!isOver(status) && (requests.length === 0 || error !== undefined));

/** An error of today's says more than the step that it kept the run from. */
function endings(recorded: Run, run: Run, leftover?: Difference): Difference | undefined {
  const gist = ({ status, text, output, stopReason, error }: Run) =>
    status === "done"
      ? { status, stopReason, ...(output === undefined ? { text } : { output }) }
      : { status, error: status === "failed" ? error?.message : undefined };
  const isComparable = !isCut(recorded) || run.status === "failed";
  const found = isComparable && compare("The run ends otherwise.", gist(recorded), gist(run));
  const ending = found ? { path: run.error?.path ?? "the end", ...found } : undefined;
  return run.status === "failed" ? (ending ?? leftover) : (leftover ?? ending);
}
