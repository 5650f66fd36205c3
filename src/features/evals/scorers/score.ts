import type { Awaitable } from "../../../extend.ts";
import type { Model, Run } from "../../../index.ts";
import { messageOf } from "../../../util/errors.ts";
import { isObject } from "../../../util/json.ts";
import { clip } from "../../../util/text.ts";
import type { CheckedCase } from "../cases/case.ts";
import type { TrialCall } from "../run-facts.ts";
import type { ChatMessage, RunHelper } from "../simulated-user.ts";

/** One trial of one case, as a scorer receives it. */
// biome-ignore lint/suspicious/noExplicitAny: `Trial` alone stands for one with any deps
export interface Trial<Deps = any, Output = unknown> {
  case: CheckedCase;
  /** The last run of the conversation. */
  run: Run;
  /** That run's answer. */
  text: string;
  output: Output | undefined;
  /** All tool calls, including nested and refused calls. */
  calls: TrialCall[];
  conversation: ChatMessage[];
  /** The text of the agent's last request. */
  readonly prompt: string;
  /** What the suite's `state` returned. */
  state: unknown;
  deps: Deps;
  signal: AbortSignal;
}

/** What only our own scorers are given. */
export const HELPERS: unique symbol = Symbol.for("stepwell.help");

/** A trial with the means to ask a model, and with all of its runs. */
export type InternalTrial = Trial & { [HELPERS]: TrialHelpers };

interface TrialHelpers {
  judge: Model | undefined;
  runHelper: RunHelper;
  /** Every run of the conversation. */
  runs: Run[];
  /** Whether the subject is a plain agent, and no workflow or pattern. */
  isAgent: boolean;
}

/**
 * A scorer's result. A number from 0 to 1 passes if it is at least 0.5. `ask` leaves the score to a person, and
 * `undefined` means that the scorer does not apply.
 */
export type Verdict =
  boolean | number | { pass: boolean; score?: number; reason?: string } | { ask: string } | undefined;

/** Scores a trial. If a scorer throws, the trial counts as an error. */
// biome-ignore lint/suspicious/noExplicitAny: as for `Trial`
export type Scorer<Deps = any, Output = unknown> = (trial: Trial<Deps, Output>) => Awaitable<Verdict>;

const ROLE = Symbol.for("stepwell.scorer-role");

/** `"expected"`: its only job is to compare the answer with `expected`. `"judge"`: it asks a model. */
type Role = "expected" | "judge";

/** Marks one of our own scorers. */
export const withRole = (role: Role, scorer: Scorer): Scorer => Object.assign(scorer, { [ROLE]: role });

/** The mark of a scorer, if it is one of ours and has one. */
export const roleOf = (scorer: Scorer | undefined): Role | undefined => scorer && Reflect.get(scorer, ROLE);

/** A verdict as a report has it. */
export interface Score {
  pass: boolean;
  /** From 0 to 1. */
  score: number;
  reason?: string;
  /** What a person has yet to be asked. */
  ask?: string;
  /** The scorer threw, and `reason` is its error. */
  isError?: true;
}

const MAX_REASON = 1000;

/** The scores of those scorers that apply. */
export async function scoresOf(scorers: Record<string, Scorer>, trial: Trial): Promise<Record<string, Score>> {
  const scores: [string, Score][] = [];
  for (const [name, scorer] of Object.entries(scorers)) {
    try {
      const verdict = await scorer(trial);
      if (verdict !== undefined) scores.push([name, toScore(verdict)]);
    } catch (error) {
      scores.push([name, { pass: false, score: 0, reason: clip(messageOf(error), MAX_REASON), isError: true }]);
    }
  }
  return Object.fromEntries(scores);
}

function toScore(verdict: unknown): Score {
  const given: Record<string, unknown> =
    typeof verdict === "number"
      ? { pass: verdict >= 0.5, score: verdict }
      : typeof verdict === "boolean"
        ? { pass: verdict }
        : isObject(verdict)
          ? verdict
          : {};
  const { pass, score = Number(pass), reason, ask } = given;
  if (typeof ask === "string") return { pass: false, score: 0, ask };
  if (typeof pass !== "boolean" || typeof score !== "number" || !(score >= 0 && score <= 1))
    throw new Error(
      `A scorer must return true, false, a number from 0 to 1 or { pass }, not ${typeof verdict === "number" ? verdict : shown(verdict)}.`,
    );
  return { pass, score, reason: reason === undefined ? undefined : clip(String(reason), MAX_REASON) };
}

/** A pass, or a failure for a reason. */
export const unless = (fault: string | false | undefined): Verdict => (fault ? { pass: false, reason: fault } : true);

/** A value, short enough for a reason. */
export const shown = (value: unknown): string => clip(JSON.stringify(value) ?? "nothing", 200);
