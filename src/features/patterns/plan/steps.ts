// What a plan is, and what makes one valid.

import { didYouMean } from "../../../util/suggest.ts";

/** One step of a plan. */
export interface PlanStep {
  id: string;
  task: string;
  /** The only tools that its worker has. */
  tools: string[];
  /** The steps whose results it needs. */
  after: string[];
  /** The step gets a plan of its own. */
  split?: boolean;
}

/** The constraints that a plan must meet. */
export interface Constraints {
  tools: readonly string[];
  maxSteps: number;
  /** Steps that earlier plans have finished. */
  finished: readonly Pick<PlanStep, "id" | "task">[];
  mayBeEmpty: boolean;
}

/** The JSON Schema of a plan. With constrained decoding, a model can neither name an unknown tool nor continue for ever. */
export function planSchema({ tools, maxSteps, finished }: Constraints, maySplit: boolean): object {
  // A later plan may list the finished steps again.
  const maxItems = maxSteps + finished.length;
  const properties = {
    id: { type: "string" },
    task: { type: "string" },
    tools: {
      type: "array",
      items: { type: "string", ...(tools.length > 0 && { enum: tools }) },
      maxItems: tools.length,
    },
    after: { type: "array", items: { type: "string" }, maxItems },
    ...(maySplit && { split: { type: "boolean" } }),
  };
  const step = { type: "object", properties, required: ["id", "task", "tools", "after"] };
  return { type: "object", properties: { steps: { type: "array", items: step, maxItems } }, required: ["steps"] };
}

/** A plan's unfinished steps in dependency order, and the problems that keep it from running. */
export function checkPlan(
  given: readonly PlanStep[],
  constraints: Constraints,
): { steps: PlanStep[]; problems: string[] } {
  const { tools, maxSteps, finished } = constraints;
  const left = given.filter((step) => !finished.some(({ id, task }) => id === step.id && task === step.task));
  if (left.length > maxSteps)
    return { steps: [], problems: [`It has ${left.length} steps, and may have ${maxSteps}.`] };
  const problems = left.length === 0 && !constraints.mayBeEmpty ? ["It has no steps."] : [];
  const ids = [...finished, ...left].map(({ id }) => id);
  for (const { id, task, tools: wanted, after } of left) {
    if (!id.trim() || id.length > 60) problems.push("An id has 1 to 60 characters.");
    if (ids.indexOf(id) !== ids.lastIndexOf(id)) problems.push(`The id "${id}" is taken.`);
    if (!task.trim()) problems.push(`Step "${id}" has no task.`);
    for (const name of wanted.filter((name) => !tools.includes(name)))
      problems.push(`Step "${id}" names the tool "${name}", which does not exist.${didYouMean(name, tools)}`);
    if (after.includes(id)) problems.push(`Step "${id}" comes after itself. Under "after", list only earlier steps.`);
    for (const other of after.filter((other) => !ids.includes(other)))
      problems.push(`Step "${id}" comes after "${other}", which is not a step.`);
  }

  const steps: PlanStep[] = [];
  while (left.length > 0) {
    const ready = left.findIndex(({ after }) => !left.some(({ id }) => after.includes(id)));
    if (ready < 0) {
      problems.push(
        `There is a cycle among the steps ${left.map(({ id }) => `"${id}"`).join(", ")}, so none can begin.`,
      );
      break;
    }
    steps.push(...left.splice(ready, 1));
  }
  return { steps, problems: [...new Set(problems)] };
}

/** The steps of a plan that a step comes after, directly or through others. */
export function ancestorsOf(step: PlanStep, plan: readonly PlanStep[]): PlanStep[] {
  const ids = new Set(step.after);
  for (const id of ids) for (const earlier of plan.find((other) => other.id === id)?.after ?? []) ids.add(earlier);
  return plan.filter(({ id }) => ids.has(id));
}
