import { hash } from "../journal/text.ts";

/** A run's trace follows from its id, so that every process that takes the run up adds to the same one. */
export const traceIdOf = (runId: string): string => hash(`trace ${runId}`, 32);

/** `life` counts how often the run has ended before, as a failed one can be resumed. */
export const spanIdOf = (runId: string, life: number, path = ""): string => hash(`${runId} ${life} ${path}`, 16);
