import { type AgentOptions, agent, type Runnable, StepwellError, type WorkflowContext, workflow } from "../../index.ts";
import { type Critic, judge } from "./critic.ts";
import {
  checkCounts,
  checkRunnable,
  DELEGATED_ANY_OUTCOME,
  isRunnable,
  type PatternOptions,
  pattern,
  READ,
  recordSettings,
} from "./pattern.ts";
import { type StepContext, stepContext } from "./work.ts";

/** The options of a tree search. A path is a list of steps, each of them text. */
export interface TreeSearchOptions extends PatternOptions {
  /** Proposes the steps that could follow a path. By default an agent with `model`. */
  propose?: Runnable | ((path: string[], ctx: StepContext & { task: string }) => string[] | PromiseLike<string[]>);
  /**
   * Judges a path: `pass` ends the search, and a `score` of 0 or less is a dead end. `false` means "not yet". By
   * default an agent with `model`.
   */
  critic?: Critic<string[]>;
  /** Executes a path that has passed. This is the only part of the search that may have side effects. */
  finish?: Runnable;
  model?: AgentOptions["model"];
  /** The steps that are tried after each path. Default 3. */
  branches?: number;
  /** The paths that are followed at once. Default 2. */
  beam?: number;
  /** The maximum number of steps in a path. Default 4. */
  depth?: number;
  /** The maximum number of paths that are expanded in total. Default 12. */
  expansions?: number;
}

/** The best path that a search has found. */
export interface Found {
  path: string[];
  score: number;
  pass: boolean;
}

/** Without the bound, a small model repeats a step until its output runs out. */
const stepsSchema = (maxItems: number) => ({
  type: "object",
  properties: { steps: { type: "array", items: { type: "string" }, maxItems } },
  required: ["steps"],
});
const byScore = (a: Found, b: Found) =>
  Number(b.pass) - Number(a.pass) || b.score - a.score || b.path.length - a.path.length;

/** Beam search over steps, which backtracks to skipped paths at a dead end. */
export function treeSearch(options: TreeSearchOptions = {}): Runnable<unknown, Found> {
  const own = ["propose", "critic", "finish", "model", "branches", "beam", "depth", "expansions"];
  const { prompts, define } = pattern("treeSearch", options, own);
  const { model, finish, branches = 3, beam = 2, depth = 4, expansions = 12 } = options;
  const propose: NonNullable<TreeSearchOptions["propose"]> = options.propose ?? agent({ name: "proposer", model });
  const critic = options.critic ?? agent({ name: "critic", model });
  checkRunnable(propose, 'The "propose" option of treeSearch()', true);
  checkRunnable(critic, "The critic of treeSearch()", true);
  if (finish !== undefined) checkRunnable(finish, 'The "finish" option of treeSearch()');
  const configured = checkCounts("treeSearch", { branches, beam, depth, expansions });

  async function search(task: string, ctx: WorkflowContext) {
    const { branches, beam, depth, expansions } = await recordSettings(ctx, configured);
    const proposeOptions = { ...DELEGATED_ANY_OUTCOME, outputSchema: stepsSchema(branches) };
    const deadEnds = new Set<Found>();
    const errors: unknown[] = [];
    const recordError = (error: unknown): never[] => {
      errors.push(error);
      return [];
    };

    async function expand({ path }: Found, id: number): Promise<Found[]> {
      const key = `propose-${id}`;
      // The critic judges each step, so it does not matter how the proposer has ended if it has some.
      const steps: string[] = isRunnable(propose)
        ? ((await ctx.run(key, propose, prompts.propose(task, path, branches), proposeOptions)).output?.steps ?? [])
        : await ctx.step(key, (attempt) => propose([...path], { ...stepContext(ctx, attempt), task }), READ);
      const scored = [...new Set(steps)].slice(0, branches).map(async (step, index) => {
        const subject = [...path, step];
        const question = prompts.appraise(task, subject);
        const verdict = await judge(ctx, `score-${id}.${index + 1}`, critic, {
          subject,
          task,
          question,
          isReadOnly: true,
        });
        const found = { path: subject, score: verdict.score, pass: verdict.pass };
        if (verdict.isScored && verdict.score <= 0) deadEnds.add(found);
        return [found];
      });
      return (await Promise.all(scored.map((branch) => branch.catch(recordError)))).flat();
    }

    // The paths that have yet to be expanded, by their length. Taking from the deepest level left is the backtracking.
    const levels: Found[][] = [[{ path: [], score: 0, pass: false }]];
    let [best, spent]: [Found | undefined, number] = [undefined, 0];
    for (let level = levels.at(-1); level && spent < expansions && !best?.pass; level = levels.at(-1)) {
      const parents = level.splice(0, Math.min(beam, expansions - spent));
      const children = (await Promise.all(parents.map((parent) => expand(parent, ++spent).catch(recordError))))
        .flat()
        .sort(byScore);
      best = [...(best ? [best] : []), ...children].sort(byScore)[0];
      levels.push(children.filter((found) => !deadEnds.has(found) && found.path.length < depth));
      while (levels.at(-1)?.length === 0) levels.pop();
    }
    if (!best) throw errors[0] ?? new StepwellError("empty_answer", "No first step was proposed.");
    const reason = levels.length > 0 ? "expansions" : errors.length > 0 ? "member-failed" : "exhausted";
    return ctx.result({ text: best.path.join("\n"), output: best, stopReason: best.pass ? undefined : reason });
  }

  const explore = workflow({ name: "explore", policy: { readOnly: true }, run: search });
  return define([propose, critic, finish], async (task, ctx) => {
    const found = await ctx.run("search", explore, task, DELEGATED_ANY_OUTCOME);
    if (!finish || !found.output.pass) return found;
    return {
      ...(await ctx.run("finish", finish, prompts.finish(task, found.output.path), DELEGATED_ANY_OUTCOME)),
      output: found.output,
    };
  });
}
