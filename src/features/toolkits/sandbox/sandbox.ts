import { StepwellError } from "../../../index.ts";
import { type Duration, toMillis } from "../../../util/duration.ts";
import { invalidOption } from "../../../util/errors.ts";
import { checkOptions } from "../../../util/options.ts";

/** A place to run code that nobody trusts. Implement it to plug in Docker or a hosted service. */
export interface Sandbox {
  /** Such as `"javascript"`, `"python"` and `"shell"`. */
  readonly languages: readonly string[];
  /** Whether code in it can reach any network, and change anything that outlasts it. */
  readonly reach: { network: boolean; files: boolean };
  /** Tells a model what is there, in a sentence. */
  readonly description: string;
  /** Resolves however the code ends. It leaves no process behind. */
  run(job: Job): Promise<JobResult>;
}

/** Code to run. */
export interface Job {
  language: string;
  code: string;
  /** Text files beside it, by name. */
  files?: Record<string, string>;
  signal?: AbortSignal;
}

/** How some code ended. */
export interface JobResult {
  stdout: string;
  stderr: string;
  exitCode: number;
  /** The limit at which it was stopped. */
  stopped?: "time" | "memory" | "output";
}

/** What one job may use. Sizes are bytes. */
export interface SandboxLimits {
  time?: Duration;
  memory?: number;
  output?: number;
}

/** Limits with their defaults, as numbers. */
export function readLimits<T extends Record<string, number>>(given: object, defaults: T, owner: string): T {
  checkOptions(given, Object.keys(defaults), `the limits of ${owner}`);
  const entries = Object.entries(defaults).map(([name, fallback]) => {
    const raw = (given as Partial<T>)[name] ?? fallback;
    const value = name === "time" ? Math.ceil(toMillis(raw, `The time limit of ${owner}`)) : raw;
    const least = name === "memory" ? 2 ** 24 : 1;
    if (Number.isInteger(value) && value >= least && (name !== "time" || value < 2 ** 30)) return [name, value];
    throw invalidOption(`The ${name} limit of ${owner} must be a whole number of at least ${least}, not ${raw}.`, raw);
  });
  return Object.fromEntries(entries);
}

/** The error for isolation or a language that is not there. Nothing weaker is ever used in its place. */
export const unavailable = (message: string): StepwellError => new StepwellError("sandbox_unavailable", message);

/** Refuses a job that a sandbox cannot run. */
export function checkJob({ languages }: Pick<Sandbox, "languages">, { language, code }: Job): void {
  if (!languages.includes(language))
    throw unavailable(`This sandbox cannot run ${language}. It runs ${languages.join(", ")}.`);
  if (typeof code !== "string") throw invalidOption("A job's code must be a string.", code);
}

/** How a job ended, as a model reads it. */
export function describe({ stdout, stderr, exitCode, stopped }: JobResult): string {
  const end = stopped ? `(Stopped at its ${stopped} limit.)` : exitCode !== 0 && `(Exit code ${exitCode}.)`;
  return (
    [stdout.trimEnd(), stderr.trimEnd(), end].filter(Boolean).join("\n") ||
    "It ran, and printed nothing. Print what you want to see."
  );
}
