import { didYouMean } from "./support.ts";

/** One step of a plan. */
export interface PlanStep {
  id: string;
  task: string;
  /** The only tools that its worker has. */
  tools: string[];
  /** The steps whose results it needs. */
  after: string[];
  /** It is to be planned in its turn. */
  split?: boolean;
}

/** What a plan is held to. */
export interface Bounds {
  tools: readonly string[];
  most: number;
  /** Steps that earlier plans have finished. */
  finished: readonly Pick<PlanStep, "id" | "task">[];
  mayBeEmpty: boolean;
}

/** The JSON Schema of a plan. A model that is held to it as it writes cannot name a tool that is not there. */
export function planSchema({ tools }: Bounds, maySplit: boolean): object {
  const names = { type: "array", items: { type: "string" } };
  const properties = {
    id: { type: "string" },
    task: { type: "string" },
    tools: tools.length > 0 ? { type: "array", items: { type: "string", enum: tools } } : { ...names, maxItems: 0 },
    after: names,
    ...(maySplit && { split: { type: "boolean" } }),
  };
  const step = { type: "object", properties, required: ["id", "task", "tools", "after"] };
  return { type: "object", properties: { steps: { type: "array", items: step } }, required: ["steps"] };
}

/** A plan's steps, each after those that it needs and without those that are finished, or what is wrong with it. */
export function checkPlan(given: readonly PlanStep[], bounds: Bounds): { steps: PlanStep[]; problems: string[] } {
  const { tools, most, finished } = bounds;
  const left = given.filter((step) => !finished.some(({ id, task }) => id === step.id && task === step.task));
  if (left.length > most) return { steps: [], problems: [`It has ${left.length} steps, and may have ${most}.`] };
  const problems = left.length === 0 && !bounds.mayBeEmpty ? ["It has no steps."] : [];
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
