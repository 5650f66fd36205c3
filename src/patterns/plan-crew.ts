import { type AgentOptions, agent, type Middleware, type Runnable, type Tool, tool } from "../index.ts";
import type { Prompts } from "./prompts.ts";

/** What the agents of a plan are made of. */
export interface CrewOptions extends Pick<AgentOptions, "model" | "instructions" | "tools" | "middleware" | "context"> {
  /** A cheaper model for the steps. The plan and the answer are `model`'s. */
  stepModel?: AgentOptions["model"];
}

/** The `stopReason` of a step whose worker has met something that the plan did not foresee. */
const SURPRISE = "surprise";
const REPORT = "report_problem";

/** The agents that plan, do the steps and answer. */
export function crewFor(
  { model, stepModel = model, instructions, tools, middleware = [], context }: CrewOptions,
  prompts: Prompts,
) {
  const all = Object.entries<Tool>(Object.assign({}, tools, ...middleware.map(({ tools }) => tools)));
  const base = { name: "worker", model: stepModel, instructions, context };
  const surprise: Middleware = {
    name: SURPRISE,
    tools: {
      [REPORT]: tool({
        description: prompts.problemTool(),
        inputSchema: { type: "object", properties: { problem: { type: "string" } }, required: ["problem"] },
        effect: "read",
        execute: () => "Reported.",
      }),
    },
    afterTurn({ toolCalls }) {
      const report = toolCalls.find(({ toolName }) => toolName === REPORT);
      return report && { stop: { reason: SURPRISE, text: String(Object(report.input).problem ?? "") } };
    },
  };
  const lead = (name: string, more: Middleware[] = []) =>
    agent({ name, model, instructions, context, middleware: more });
  const listed = all.map(([name, { description }]) =>
    typeof description === "string" ? `${name}: ${description}` : name,
  );

  return {
    toolNames: all.map(([name]) => name),
    /** Checks the tools now, and is never run. */
    fullWorker: agent({ ...base, tools, middleware: [...middleware, surprise] }),
    writer: lead("writer"),
    planner: (most: number, maySplit: boolean): Runnable =>
      lead("planner", [{ name: "planner", instructions: prompts.planner(listed, most, maySplit) }]),
    /** Has those of the named tools that there are today. */
    worker(names: readonly string[]): Runnable {
      const picked = all.filter(([name, { aliases = [] }]) => [name, ...aliases].some((name) => names.includes(name)));
      const bare = middleware.map((item) => ({ ...item, tools: undefined }));
      return agent({
        ...base,
        tools: Object.fromEntries(picked),
        middleware: names.length > 0 ? [...bare, surprise] : bare,
      });
    },
  };
}
