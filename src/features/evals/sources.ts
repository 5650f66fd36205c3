// An eval holds the text of the runs that its cases were made of, and is deleted with them.

import { findRun, RunView } from "../../extend.ts";
import { StepwellError, type Store } from "../../index.ts";
import { isRecordedIn, readRecording, subjectOf } from "../replay/recording.ts";
import type { CheckedCase } from "./cases/case.ts";

/** Whose text a case holds. */
export interface Source {
  tenantId?: string;
  threadId?: string;
  userId?: string;
}

/** The users of some cases, and the threads and users of their recordings. */
export async function sourcesOfCases(cases: readonly CheckedCase[]): Promise<Source[]> {
  const sources: Source[] = cases.flatMap(({ tenantId, userId }) =>
    (tenantId ?? userId) === undefined ? [] : { tenantId, userId },
  );
  for (const { recording } of cases) {
    if (!recording) continue;
    const { tenantId, threadId, userId } = new RunView(subjectOf(await readRecording(recording))).header;
    sources.push({ tenantId, threadId, userId });
  }
  return sources;
}

/** Throws if a case was read from this store, which no longer has its run. */
export async function refuseDeleted(cases: readonly CheckedCase[], store: Store): Promise<void> {
  for (const { id, recording: source } of cases) {
    const recording = source && (await readRecording(source));
    if (!recording || !isRecordedIn(recording, store) || (await findRun(store, subjectOf(recording).id))) continue;
    throw new StepwellError(
      "run_not_found",
      `Case ${id} was created from a run that has been deleted. Read the cases again.`,
      { value: id },
    );
  }
}
