import { describeIncomplete, isIncomplete } from "../../../extend.ts";
import { type AgentOptions, agent, type Middleware, type Runnable, StepwellError } from "../../../index.ts";
import { type Critic, type Judgement, judgeAttempt } from "../critic.ts";
import {
  checkCounts,
  checkRunnable,
  DELEGATED_ANY_OUTCOME,
  missing,
  type OutputOf,
  type PatternOptions,
  pattern,
  type Result,
  recordSettings,
  type WithOutputSchema,
} from "../pattern.ts";
import { type PlanAgentOptions, planAgents } from "./agents.ts";
import { type Draft, draft, MAX_DRAFTS } from "./draft.ts";
import { execute, type Hold, type PlanRun, type Problem, type Progress, type Settings } from "./execute.ts";
import type { PlanStep } from "./steps.ts";

/** The options of a planning agent. */
export interface PlanOptions extends PatternOptions, PlanAgentOptions, Pick<AgentOptions, "outputSchema"> {
  /** Has a person approve or edit each plan. */
  approve?: boolean;
  /** The maximum number of steps in one plan. Default 12. */
  steps?: number;
  /** How many times a failed step or check may lead to a new plan. Default 2. */
  replans?: number;
  /** How many levels deep a step may be broken down. Default 1. */
  depth?: number;
  /** Checks a step's result. Return a string that says what is wrong to fail the step, which leads to a new plan. */
  validate?(result: Result, step: PlanStep): true | string | PromiseLike<true | string>;
  /** Runs one step at a time, and has the planner revise the rest of the plan after each. */
  revise?: boolean;
  /**
   * Judges whether the answer completes the task. A rejection leads to a new plan. `true` uses an agent with `model`.
   */
  critic?: Critic<Result> | boolean;
}

const OWN =
  "model stepModel instructions tools context outputSchema approve steps replans depth validate revise critic".split(
    " ",
  );

/** What the run's own plan has, and that of a split step has not. */
interface Ending {
  outputSchema?: object;
  critic?: Critic<Result>;
}

/**
 * Plans a task as a graph of steps, runs independent steps in parallel, and plans again when a step or a check fails.
 */
export function planAndExecute<const Out extends object | undefined = undefined>(
  options: WithOutputSchema<PlanOptions, Out>,
): Runnable<unknown, OutputOf<Out, unknown>> {
  const {
    steps = 12,
    replans = 2,
    depth = 1,
    approve = false,
    validate,
    outputSchema,
    middleware,
    onOutage = "pause",
  } = options ?? {};
  // The plan decides which step gets a tool. An outage is no reason for a new plan.
  const shared = {
    ...options,
    onOutage,
    middleware: Array.isArray(middleware) ? middleware.map(withoutTools) : middleware,
  };
  const { prompts, define } = pattern("planAndExecute", shared, OWN);
  const critic =
    options.critic === true ? agent({ name: "critic", model: options.model }) : options.critic || undefined;
  if (critic) checkRunnable(critic, "The critic of planAndExecute()", true);
  const configured: Settings = {
    ...checkCounts("planAndExecute", { steps }),
    ...checkCounts("planAndExecute", { replans, depth }, 0),
    approve,
    validates: Boolean(validate),
    revise: options.revise || undefined,
    hasCritic: critic && true,
  };
  const agents = planAgents(options, prompts);

  return define([agents.workerWithAllTools, agents.writer, critic], async (task, ctx) => {
    const settings = await recordSettings(ctx, configured);
    const ending = { outputSchema, critic: settings.hasCritic && (critic ?? missing("critic")) };
    return solve({ ctx, agents, prompts, settings, validate, solve }, task, [], ending);
  }) as Runnable;
}

const withoutTools = (middleware: Middleware): Middleware =>
  middleware?.tools ? Object.create(middleware, { tools: { value: undefined } }) : middleware;

const problem = (text: string): Problem => ({ summary: text, detail: text });

/** Plans and executes until the task is done, or until there is a reason to stop. */
async function solve(run: PlanRun, task: string, holds: Hold[], ending?: Ending): Promise<Result & { holds?: Hold[] }> {
  const { ctx, prompts, settings } = run;
  const { outputSchema, critic } = ending ?? {};
  let progress: Progress = { known: [], failed: [], holds, problems: [] };
  /** The steps of the latest plan that `revise` has left for later. */
  let rest: PlanStep[] = [];
  let [surprises, rejections] = [0, 0];
  const answer = async (stopReason?: string) => {
    const key = rejections > 0 ? `answer-${rejections + 1}` : "answer";
    const result = await conclude(run, key, task, progress, { stopReason, outputSchema });
    // The plan around a split step has to wait for the same steps.
    return ending || !stopReason ? result : { ...result, holds: progress.holds };
  };

  for (let round = 1; ; round++) {
    const plan = await nextPlan(run, round, task, progress, rest);
    if ("stopReason" in plan) {
      if (plan.stopReason === "denied") progress.problems.push(...plan.problems.map(problem));
      return answer(plan.stopReason);
    }
    if (plan.steps.length === 0 && progress.problems.length > 0) return answer("gave-up");
    // A planner that revises could add a step after every step.
    if (plan.steps.length > 0 && progress.known.length >= settings.steps * (settings.replans + 1))
      return answer("steps");
    const due = settings.revise ? plan.steps.slice(0, 1) : plan.steps;
    progress = await execute(run, { round, goal: task, plan: plan.steps, due }, progress);
    rest = progress.problems.length > 0 ? [] : plan.steps.slice(due.length);
    // A new plan must not find a way around a person's or a policy's refusal.
    if (progress.problems.some(({ isDenial }) => isDenial)) return answer("denied");

    if (progress.problems.length === 0 && (!settings.revise || due.length === 0)) {
      const outcomes = progress.failed.length > 0 ? await ctx.toolOutcomes(`calls-${round}`) : {};
      const undone = Object.keys(outcomes).filter((name) => outcomes[name] === "undone" && run.agents.isWrite(name));
      progress.problems.push(...undone.map((name) => problem(prompts.undone(name))));
      const result = await answer(undone.length > 0 ? "tool-failed" : undefined);
      if (!critic || isIncomplete(result)) return result;
      const question = prompts.completion(task, progress.known, result.text);
      let verdict: Judgement;
      try {
        verdict = await judgeAttempt(ctx, `critique-${++rejections}`, critic, result, { task, question });
      } catch {
        return { ...result, stopReason: "critic-failed" };
      }
      if (verdict.pass) return result;
      const summary = "The result did not pass its final check.";
      progress.problems.push({ summary, detail: `${summary} ${verdict.reason}` });
    }
    if (progress.problems.length > 0 && ++surprises > settings.replans) return answer("replans");
  }
}

/** Gets the plan of a round. Throws if the first round has none, since there is nothing to report then. */
async function nextPlan(
  run: PlanRun,
  round: number,
  task: string,
  { known, problems }: Progress,
  rest: PlanStep[],
): Promise<Draft> {
  const { agents, prompts, settings } = run;
  const constraints = { tools: agents.toolNames, maxSteps: settings.steps, finished: known, mayBeEmpty: round > 1 };
  const details = problems.map(({ detail }) => detail);
  const request =
    round > 1 && details.length === 0
      ? prompts.revisePlan(task, known, JSON.stringify({ steps: rest }))
      : prompts.plan(task, known, details);
  const plan = await draft(run, round, request, constraints, rest).catch((error): Draft => {
    if (round === 1) throw error;
    return { stopReason: "planner-failed", problems: [] };
  });
  if (round > 1 || !("stopReason" in plan) || plan.stopReason !== "invalid-plan") return plan;
  throw new StepwellError(
    "invalid_plan",
    `The planner wrote ${MAX_DRAFTS} plans that cannot run. Last: ${plan.problems.join(" ")}`,
  );
}

/** The answer from the finished steps, which says what was not done. */
async function conclude(
  { ctx, agents, prompts }: PlanRun,
  key: string,
  task: string,
  { known, problems, failed }: Progress,
  { stopReason, outputSchema }: { stopReason?: string; outputSchema?: object },
): Promise<Result> {
  const summaries = problems.map(({ summary }) => summary);
  const results = known.map(({ result }) => result);
  // What the steps and the planner have told each other reaches the user only through the writer.
  const partial = (stopReason?: string) => ({
    text: [...results, ...(stopReason ? [describeIncomplete("The task", stopReason)] : [])].join("\n\n"),
    output: undefined,
    stopReason,
  });
  if (known.length + failed.length === 0 || (known.length === 1 && !stopReason && !outputSchema))
    return partial(stopReason);
  return ctx
    .run(key, agents.writer, prompts.conclude(task, known, summaries), { ...DELEGATED_ANY_OUTCOME, outputSchema })
    .then(
      ({ text, output, stopReason: own }) => ({ text, output, stopReason: stopReason ?? own }),
      () => partial(stopReason ?? "writer-failed"),
    );
}
