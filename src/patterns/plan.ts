import { type AgentOptions, type Runnable, StepwellError, type WorkflowContext } from "../index.ts";
import {
  type Answering,
  asBegun,
  counts,
  type OutputOf,
  type PatternOptions,
  pattern,
  READ,
  RELAYED,
  type Result,
} from "./pattern.ts";
import { type Bounds, checkPlan, type PlanStep, planSchema } from "./plan-check.ts";
import { type CrewOptions, crewFor } from "./plan-crew.ts";
import type { Finding } from "./prompts.ts";

/** What a planning agent is made of. */
export interface PlanOptions extends PatternOptions, CrewOptions, Pick<AgentOptions, "outputSchema"> {
  /** Has a person approve or edit each plan. */
  approve?: boolean;
  /** The most steps in one plan. Default 12. */
  steps?: number;
  /** How often a surprise leads to a new plan. Default 2. */
  replans?: number;
  /** How many times over a step may be broken down. Default 1. */
  depth?: number;
  /** Checks a step's result. Text says what is wrong with it, which counts as a surprise. */
  validate?(result: Result, step: PlanStep): true | string | PromiseLike<true | string>;
}

const OWN = ["model", "stepModel", "instructions", "tools", "middleware", "context", "outputSchema"];
/** How many plans in a row may be invalid or denied. */
const DRAFTS = 3;

type Settings = { steps: number; replans: number; depth: number; approve: boolean; validates: boolean };
type Draft = { steps: PlanStep[] } | { stopReason: string; problems: string[]; isFinal?: true };

/** Puts a plan to a person, and again for as long as their edit of it cannot run. */
async function review(
  ctx: WorkflowContext,
  key: string,
  proposed: PlanStep[],
  bounds: Bounds,
  schema: object,
): Promise<Draft> {
  for (let round = 1, shown = proposed, note = ""; ; round++) {
    const question = `Carry out this plan?${note}`;
    const reply = await ctx.approve(`${key}-approval-${round}`, { question, input: { steps: shown }, schema });
    if (!reply.approved && reply.reason)
      return { stopReason: "denied", problems: [`A person denied it: ${reply.reason}`] };
    if (!reply.approved) return { stopReason: "denied", problems: ["A person denied the plan."], isFinal: true };
    shown = reply.input.steps;
    if (JSON.stringify(shown) === JSON.stringify(proposed)) return { steps: proposed };
    const { steps, problems } = await ctx.memo(`${key}-check-${round}`, () => checkPlan(shown, bounds));
    if (problems.length === 0) return { steps };
    note = ` (The last edit was not valid: ${problems.join(" ")})`;
  }
}

/** Plans a task as a graph of steps, runs independent ones in parallel, and plans again after a surprise. */
export function planAndExecute<const Out extends object | undefined = undefined>(
  options: Answering<PlanOptions, Out>,
): Runnable<unknown, OutputOf<Out, unknown>> {
  const {
    steps = 12,
    replans = 2,
    depth = 1,
    approve = false,
    validate,
    outputSchema,
    onOutage = "pause",
  } = options ?? {};
  const own = [...OWN, "approve", "steps", "replans", "depth", "validate"];
  // An outage is no reason for a new plan.
  const { prompts, define } = pattern("planAndExecute", { ...options, onOutage }, own);
  const today = {
    ...counts("planAndExecute", { steps }),
    ...counts("planAndExecute", { replans, depth }, 0),
    approve,
    validates: Boolean(validate),
  };
  const crew = crewFor(options, prompts);

  /** Gets a plan that is valid and, if need be, approved. Else says why there is none. */
  async function draft(
    ctx: WorkflowContext,
    round: number,
    request: string,
    bounds: Bounds,
    settings: Settings,
  ): Promise<Draft> {
    const schema = planSchema(bounds, settings.depth > 0);
    const planner = crew.planner(bounds.most, settings.depth > 0);
    for (let attempt = 1, input = request; ; attempt++) {
      const key = `plan-${round}${attempt > 1 ? `.${attempt}` : ""}`;
      const { output, text } = await ctx.run(key, planner, input, { ...RELAYED, outputSchema: schema });
      const { steps, problems } = await ctx.memo(`${key}-check`, () => checkPlan(output.steps, bounds));
      let plan: Draft = problems.length > 0 ? { stopReason: "invalid-plan", problems } : { steps };
      if ("steps" in plan && settings.approve && steps.length > 0) plan = await review(ctx, key, steps, bounds, schema);
      if ("steps" in plan || plan.isFinal || attempt === DRAFTS) return plan;
      input = prompts.replanAfter(request, text, plan.problems);
    }
  }

  /** Runs each step once those that it needs are done. After a surprise no more begin. */
  async function execute(
    ctx: WorkflowContext,
    round: number,
    goal: string,
    plan: PlanStep[],
    known: Finding[],
    settings: Settings,
  ) {
    const problems: string[] = [];
    const running = new Map<string, Promise<Finding | undefined>>(
      known.map((done) => [done.id, Promise.resolve(done)]),
    );
    async function run(step: PlanStep): Promise<Finding | undefined> {
      const needed = await Promise.all(step.after.map((id) => running.get(id)));
      if (problems.length > 0) return undefined;
      const [key, input] = [`${round}.${step.id}`, prompts.step(goal, step.task, needed as Finding[])];
      try {
        const result =
          step.split && settings.depth > 0
            ? await ctx.scope(key, (ctx) => solve(ctx, input, { ...settings, depth: settings.depth - 1 }))
            : await ctx.run(key, crew.worker(step.tools), input, RELAYED);
        const isUnfinished = ![undefined, "last-turn", "length"].includes(result.stopReason);
        const judge = () => validate?.(result, step) ?? true;
        const verdict = isUnfinished
          ? result.text
          : !settings.validates || (await ctx.step(`check-${key}`, judge, READ));
        if (verdict === true) return { id: step.id, task: step.task, result: result.text };
        throw new Error(verdict || "Its result was refused.");
      } catch (error) {
        return void problems.push(`Step "${step.id}" (${step.task}): ${Object(error).message}`);
      }
    }
    for (const step of plan) running.set(step.id, run(step));
    return { known: (await Promise.all(running.values())).filter((done) => done !== undefined), problems };
  }

  async function solve(ctx: WorkflowContext, task: string, settings: Settings, outputSchema?: object): Promise<Result> {
    let [known, problems]: [Finding[], string[]] = [[], []];
    let stopReason: string | undefined;
    for (let round = 1; round === 1 || (problems.length > 0 && !stopReason); round++) {
      const bounds = { tools: crew.toolNames, most: settings.steps, finished: known, mayBeEmpty: round > 1 };
      const plan = await draft(ctx, round, prompts.plan(task, known, problems), bounds, settings).catch((error) => {
        if (round === 1) throw error;
        return { stopReason: "planner-failed", problems: [] };
      });
      if ("stopReason" in plan) {
        if (round === 1 && plan.stopReason === "invalid-plan")
          throw new StepwellError(
            "invalid_plan",
            `The planner wrote ${DRAFTS} plans that cannot run. Last: ${plan.problems.join(" ")}`,
          );
        [stopReason, problems] = [plan.stopReason, [...problems, ...plan.problems]];
      } else if (plan.steps.length === 0) stopReason = "gave-up";
      else ({ known, problems } = await execute(ctx, round, task, plan.steps, known, settings));
      if (problems.length > 0 && round > settings.replans) stopReason ??= "replans";
    }

    const soFar = {
      text: [...known.map(({ result }) => result), ...problems].join("\n\n"),
      output: undefined,
      stopReason,
    };
    if (known.length === 0 || (known.length === 1 && !stopReason && !outputSchema)) return soFar;
    return ctx.run("answer", crew.writer, prompts.conclude(task, known, problems), { ...RELAYED, outputSchema }).then(
      (answer) => ({ ...answer, stopReason: stopReason ?? answer.stopReason }),
      () => ({ ...soFar, stopReason: "writer-failed" }),
    );
  }

  return define([crew.fullWorker, crew.writer], async (task, ctx) =>
    solve(ctx, task, await asBegun(ctx, today), outputSchema),
  ) as Runnable;
}
