import { fileURLToPath } from "node:url";
import { type Awaitable, definitionOf } from "../../extend.ts";
import type { ModelSource, Runnable } from "../../index.ts";
import { invalidOption } from "../../util/errors.ts";
import { isObject } from "../../util/json.ts";
import { checkOptions } from "../../util/options.ts";
import { readRecording } from "../replay/recording.ts";
import type { Case, CheckedCase } from "./cases/case.ts";
import { toCases } from "./cases/check.ts";
import { readCases } from "./cases/file.ts";
import { caseOf } from "./cases/past.ts";
import type { Scorer } from "./scorers/score.ts";

/** An agent with something changed. */
export interface Variant {
  agent?: Suite["agent"];
  /** Replaces the model of every agent. */
  model?: ModelSource;
  instructions?: string;
  /** The names of tools and middleware to take out. */
  without?: readonly string[];
}

/** An agent, the cases to try it on, and how they are scored. */
// biome-ignore lint/suspicious/noExplicitAny: `Suite` alone stands for one with any deps and output
export interface Suite<Deps = any, Output = any> {
  /** The suite's name. By default it is the agent's name. */
  name?: string;
  /** The agent to evaluate, or a function that creates an agent for each trial. */
  agent: Runnable<never, Output> | ((item: Case) => Awaitable<Runnable<never, Output>>);
  /** A list, or a CSV, JSON Lines or YAML file. */
  cases: string | URL | Awaitable<readonly Case[]>;
  /** Makes a fresh environment for one trial. It is the run's `deps`. */
  setup?(item: Case): Awaitable<Deps>;
  /** Reads the environment when the trial is over, to be compared with the case's `state`. */
  state?(deps: Deps): unknown;
  teardown?(deps: Deps): unknown;
  /**
   * Scorers to use in addition to the built-in scorers that the cases' fields select. A scorer replaces the built-in
   * scorer of the same name: `exact` replaces the check of `expected`.
   */
  scorers?: Record<string, Scorer<Deps, NoInfer<Output>>>;
  /** Variants of the agent, by name. Each is compared with the first. */
  variants?: Record<string, Variant>;
  /** How often each case is tried. Default 1. */
  trials?: number;
  /** How many trials run at once. Default 1. */
  concurrency?: number;
  /** Only tools and steps that are declared `"read"` run. */
  readOnly?: boolean;
  /** The model that judges rubrics and proposes instructions. By default the agent's model. */
  judgeModel?: ModelSource;
  /** The model that simulates users. By default `judgeModel`. */
  userModel?: ModelSource;
  /** How many messages a simulated user may send. Default 10. */
  userTurns?: number;
}

const COUNTS = { trials: 100, concurrency: 1000, userTurns: 1000 };
const HOOKS = ["setup", "state", "teardown"] as const;
const OPTIONS = ["name", "agent", "cases", "scorers", "variants", "readOnly", "judgeModel", "userModel"];

/** Defines a suite, for `evaluate()` or as the default export of a file for `stepwell eval`. */
export function suite<Deps = undefined, Output = unknown>(options: Suite<Deps, Output>): Suite<Deps, Output> {
  checkOptions(options, [...OPTIONS, ...HOOKS, ...Object.keys(COUNTS)], "a suite");
  const { name = "eval", agent, cases, scorers = {}, variants = { only: {} }, readOnly = false } = options;
  if (typeof name !== "string" || !name.trim()) throw invalidOption("A suite's name must be a string.", name);
  if (cases === undefined) throw invalidOption("A suite needs cases: a list, or the path of a file.");
  if (typeof readOnly !== "boolean") throw invalidOption("A suite's readOnly must be true or false.", readOnly);
  for (const [option, most] of Object.entries(COUNTS)) {
    const value = options[option as keyof typeof COUNTS] ?? 1;
    if (!Number.isInteger(value) || value < 1 || value > most)
      throw invalidOption(`A suite's ${option} must be a whole number from 1 to ${most}.`, value);
  }
  if (!isObject(scorers)) throw invalidOption("Give scorers by name, as in scorers: { f1: scorers.f1() }.", scorers);
  for (const [key, value] of [...HOOKS.map((hook) => [hook, options[hook] ?? isObject]), ...Object.entries(scorers)])
    if (typeof value !== "function") throw invalidOption(`A suite needs a function as its ${key}.`, value);
  if (!isObject(variants) || Object.keys(variants).length === 0)
    throw invalidOption('Give variants by name, as in variants: { now: {}, small: { model: "local" } }.', variants);
  for (const [key, variant] of Object.entries<Variant>(variants)) {
    checkOptions(variant, ["agent", "model", "instructions", "without"], `the variant "${key}"`);
    if (/^\d+$/.test(key))
      throw invalidOption(
        `The variant name "${key}" is a number, so JavaScript would reorder the variants. Add a letter to the name.`,
        key,
      );
  }
  if (typeof agent !== "function" && !definitionOf(agent))
    throw invalidOption("A suite's agent must be an agent, a workflow, or a function that makes one.", agent);
  return options;
}

/** What a suite is called. */
export const nameOf = ({ name, agent }: Suite): string => name ?? definitionOf(agent)?.name ?? "eval";

/** A suite's cases, read and checked. One that is only a recording takes the rest from that. */
export async function casesOf({ cases }: Suite): Promise<CheckedCase[]> {
  const list = cases instanceof URL ? fileURLToPath(cases) : await cases;
  if (typeof list !== "string" && !(Array.isArray(list) && list.length > 0))
    throw invalidOption("The suite has no cases.", list);
  const checked = typeof list === "string" ? await readCases(list) : toCases(list, (index) => `Case ${index + 1}`);
  return Promise.all(
    checked.map(async (item) =>
      item.recording && item.input === undefined
        ? ({ ...caseOf(await readRecording(item.recording)), ...item } as CheckedCase)
        : item,
    ),
  );
}
