import { isAbsolute, relative, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import {
  findRun,
  isMissing,
  type JournalEvent,
  openStore,
  type RecordedRun,
  RunView,
  readRuns,
  runNotFound,
  withoutClaims,
} from "../../extend.ts";
import type { Store } from "../../index.ts";
import { messageOf, StepwellError } from "../../util/errors.ts";
import { readText } from "../../util/files/records.ts";
import { isObject, type JsonObject } from "../../util/json.ts";
import { blankRuns } from "../../util/secrets.ts";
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
export const headerOf = (recording: Recording) => subjectOf(recording).events[0] as RunView["header"];

/** The store from which each recording of this process was read. */
const places = new WeakMap<Recording, unknown>();

/** A run as its store has it. */
export async function record(store: Store, runId: string): Promise<Recording> {
  const run = await findRun(store, runId);
  if (!run) throw runNotFound(runId);
  const recording: Recording = { stepwell: "recording", version: 1, runs: await readRuns(store, run.id) };
  places.set(recording, store.place ?? store);
  return recording;
}

/** The paths of the command line's `launch` from one folder, without those that lie outside it. */
export function pathsWithin(folder: string, { file, mcp }: Record<string, unknown>): { file?: string; mcp?: string } {
  const within = (path: unknown) => {
    const inner = typeof path === "string" ? relative(folder, resolve(folder, path)) : "..";
    return inner.startsWith("..") || isAbsolute(inner) ? undefined : inner.replaceAll("\\", "/");
  };
  return { file: within(file), mcp: within(mcp) };
}

/** What `stepwell replay` needs to find the code, if that lies in the folder from which the run was started. */
function sharedLaunch(launch: JsonObject | undefined): object | undefined {
  if (typeof launch?.cwd !== "string") return undefined;
  const paths = pathsWithin(launch.cwd, launch);
  return paths.file || !launch.file ? { ...paths, allowWrites: launch.allowWrites } : undefined;
}

/** A recording as a file that can be shared: one event a line, with no secrets, and no path outside the project. */
export function toFile(recording: Recording): string {
  const { runs, ...rest } = recording;
  const launch = sharedLaunch(headerOf(recording).launch);
  const shared = (event: JournalEvent): JournalEvent => {
    if (event.type === "run-created") return { ...event, launch: launch as JsonObject };
    if (event.type === "run-started") return { ...event, worker: { machine: "", pid: 0 } };
    if (event.type === "run-paused" || event.type === "run-ended" || event.type === "ended")
      return withoutClaims({ ...event, error: event.error && { ...event.error, stack: undefined } });
    if (event.type === "started" && event.claim) return withoutClaims({ ...event, claimed: event.claim.key });
    return withoutClaims(event);
  };
  const listed = redact(blankRuns(runs).map(({ id, events }) => ({ id, events: events.map(shared) }))).map(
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
    return validate(file === undefined ? source : JSON.parse(readText(file)));
  } catch (cause) {
    const message = `${file ?? "The recording"} cannot be replayed. ${messageOf(cause)}`;
    throw new StepwellError("invalid_input", message, { value: file, cause });
  }
}

function validate(given: unknown): Recording {
  const { stepwell, version, runs } = isObject(given) ? given : ({} as Partial<Recording>);
  if (stepwell !== "recording") throw new Error('It is not a recording. Make one with "stepwell show <run> --export".');
  if (version !== 1)
    throw new Error(`It has version ${version}, which this version of Stepwell cannot read. Upgrade stepwell.`);
  if (!Array.isArray(runs) || runs.length === 0) throw new Error("It holds no run.");
  for (const run of runs) {
    if (typeof run?.id !== "string" || !Array.isArray(run.events) || run.events[0]?.type !== "run-created")
      throw new Error("One of its runs lacks its beginning.");
    if (!run.events.every(isObject)) throw new Error("One of its events is not an object.");
    // The fold throws for an event or a format that this version does not know.
    void new RunView(run).run;
  }
  return given as Recording;
}

/** Whether this very object was read from a store. */
export const isRecordedIn = (recording: Recording, store: Store): boolean =>
  places.get(recording) === (store.place ?? store);
