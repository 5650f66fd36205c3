import { fileURLToPath } from "node:url";
import { readText } from "../files/records.ts";
import { messageOf, StepwellError } from "../journal/errors.ts";
import type { EventOf, JournalEvent } from "../journal/events.ts";
import { runNotFound } from "../journal/journal.ts";
import { isObject, type JsonObject } from "../journal/json.ts";
import { findRun } from "../journal/look-up.ts";
import { RunState } from "../journal/state.ts";
import type { Store } from "../journal/store.ts";
import { type RecordedRun, readThread, withoutClaims } from "../runtime/copy.ts";
import { openStore } from "../runtime/create.ts";
import { isMissing } from "../stores/missing.ts";
import { redact } from "./redact.ts";

/** A run with all that is needed to replay it. The events in it have a format version of their own. */
export interface Recording {
  stepwell: "recording";
  version: 1;
  /** The runs of its thread up to it. */
  runs: RecordedRun[];
}

/** A file written by `stepwell show --export`, its contents, or a run in a store. */
export type RecordingSource = string | URL | Recording | { store: string | Store; runId: string };

/** The run that a recording is of. */
export const subjectOf = ({ runs }: Recording): RecordedRun => runs.at(-1) as RecordedRun;

/** How that run began. */
export const headerOf = (recording: Recording) => subjectOf(recording).events[0] as EventOf<"run-created">;

/** A run as its store has it. */
export async function record(store: Store, runId: string): Promise<Recording> {
  const run = await findRun(store, runId);
  if (!run) throw runNotFound(runId);
  return { stepwell: "recording", version: 1, runs: await readThread(store, run) };
}

/** A recording as a file that can be shared: one event a line, with no secrets and nothing of this machine but `launch`. */
export function toFile({ runs, ...rest }: Recording, launch?: object): string {
  const shared = (event: JournalEvent): JournalEvent => {
    if (event.type === "run-created") return { ...event, launch: launch as JsonObject };
    if (event.type === "run-started") return { ...event, worker: { machine: "", pid: 0 } };
    if (event.type === "run-paused" || event.type === "run-ended" || event.type === "ended")
      return withoutClaims({ ...event, error: event.error && { ...event.error, stack: undefined } });
    return withoutClaims(event);
  };
  const listed = redact(runs.map(({ id, events }) => ({ id, events: events.map(shared) }))).map(
    ({ id, events }) =>
      `{"id":${JSON.stringify(id)},"events":[\n${events.map((event) => JSON.stringify(event)).join(",\n")}\n]}`,
  );
  return `${JSON.stringify(rest).slice(0, -1)},"runs":[\n${listed.join(",\n")}\n]}\n`;
}

/** Reads a recording, and refuses one that is damaged. */
export async function readRecording(source: RecordingSource): Promise<Recording> {
  if (isObject(source) && "runId" in source) {
    const { store: given, runId } = source as { store: string | Store; runId: string };
    if (await isMissing(given)) throw runNotFound(runId);
    const store = await openStore(given);
    return record(store, runId).finally(() => store === given || store.close());
  }
  const file = source instanceof URL ? fileURLToPath(source) : typeof source === "string" ? source : undefined;
  try {
    return checked(file === undefined ? source : JSON.parse(readText(file)));
  } catch (cause) {
    const message = `${file ?? "The recording"} cannot be replayed. ${messageOf(cause)}`;
    throw new StepwellError("invalid_input", message, { value: file, cause });
  }
}

function checked(given: unknown): Recording {
  const { stepwell, version, runs } = Object(given);
  if (stepwell !== "recording") throw new Error('It is not a recording. Make one with "stepwell show <run> --export".');
  if (version !== 1) throw new Error(`It has version ${version}, which this one cannot read. Upgrade stepwell.`);
  if (!Array.isArray(runs) || runs.length === 0) throw new Error("It holds no run.");
  for (const run of runs) {
    if (typeof run?.id !== "string" || !Array.isArray(run.events) || run.events[0]?.type !== "run-created")
      throw new Error("One of its runs lacks its beginning.");
    const state = new RunState(run.id);
    for (const event of run.events) state.apply(Object(event));
  }
  return given as Recording;
}
