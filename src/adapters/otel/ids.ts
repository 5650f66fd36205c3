import { hash } from "../../util/hash.ts";

/** A run's trace follows from its id, so that every process that executes the run adds to the same one. */
export const traceIdOf = (runId: string): string => hash(`trace ${runId}`, 32);

/** `attempt` counts how often the run has ended before, since a failed run can be resumed. */
export const spanIdOf = (runId: string, attempt: number, path = ""): string => hash(`${runId} ${attempt} ${path}`, 16);
