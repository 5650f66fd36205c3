import { textOf } from "../../../extend.ts";
import {
  type AgentOptions,
  agent,
  type Middleware,
  type ModelRequest,
  type Runnable,
  type Tool,
  tool,
} from "../../../index.ts";
import { isObject } from "../../../util/json.ts";
import type { Prompts } from "../prompts.ts";

/** The options of the agents that a plan uses. */
export interface PlanAgentOptions
  extends Pick<AgentOptions, "model" | "instructions" | "tools" | "middleware" | "context"> {
  /** A cheaper model for the steps. `model` still writes the plan and the answer. */
  stepModel?: AgentOptions["model"];
}

/** The `stopReason` of a step whose worker has met something that the plan did not foresee. */
export const SURPRISE = "surprise";
const REPORT = "report_problem";

/** The agents that plan, do the steps and answer. */
export type PlanAgents = ReturnType<typeof planAgents>;

/** Makes a plan's agents. They inherit the middleware from the plan, apart from its tools, which the plan hands out. */
export function planAgents(
  { model, stepModel = model, instructions, tools, middleware = [], context }: PlanAgentOptions,
  prompts: Prompts,
) {
  const all = Object.entries<Tool>(Object.assign({}, tools, ...middleware.map(({ tools }) => tools)));
  const base = { name: "worker", model: stepModel, instructions, context };
  const surprise = surprises(prompts);
  const withMainModel = (name: string, more: Middleware[] = []) =>
    agent({ name, model, instructions, context, middleware: more });
  const listed = all.map(([name, { description }]) =>
    typeof description === "string" ? `${name}: ${description}` : name,
  );

  return {
    toolNames: all.map(([name]) => name),
    /** Whether a tool may change something. */
    isWrite: (name: string) => all.some(([other, { effect }]) => other === name && effect !== "read"),
    /** This agent is never run. Defining it validates the tools early. */
    workerWithAllTools: agent({ ...base, tools, middleware: [...middleware, surprise] }),
    writer: withMainModel("writer"),
    planner: (maxSteps: number, maySplit: boolean): Runnable =>
      withMainModel("planner", [{ name: "planner", instructions: prompts.planner(listed, maxSteps, maySplit) }]),
    /** A worker with those of the named tools that still exist. Calls of the tools in `held` need approval, for the reason given. */
    worker(names: readonly string[], held: ReadonlyMap<string, string>): Runnable {
      const picked = all.filter(([name, { aliases = [] }]) => [name, ...aliases].some((name) => names.includes(name)));
      return agent({
        ...base,
        tools: Object.fromEntries(picked),
        policy: held.size > 0 ? { check: ({ toolName }) => ({ ask: held.get(toolName) }) } : undefined,
        middleware: names.length > 0 ? [surprise] : [],
      });
    },
  };
}

/** Lets a worker report that its step cannot be done. */
function surprises(prompts: Prompts): Middleware {
  return {
    name: SURPRISE,
    tools: {
      [REPORT]: tool({
        description: prompts.problemTool(),
        inputSchema: { type: "object", properties: { problem: { type: "string" } }, required: ["problem"] },
        effect: "read",
        execute: () => "Reported.",
      }),
    },
    // A step whose last calls have all failed has no result that a later step could use, whatever its worker says.
    async wrapModel(request, next, { purpose }) {
      const reply = await next();
      const isAnswer =
        purpose === "turn" && reply.finishReason === "stop" && !reply.content.some(({ type }) => type === "tool-call");
      if (!isAnswer || !hasLastCallFailed(request)) return reply;
      const call = {
        type: "tool-call",
        toolCallId: "",
        toolName: REPORT,
        input: { problem: textOf(reply.content) },
      } as const;
      return { ...reply, content: [...reply.content, call] };
    },
    afterTurn({ toolCalls }, { stopReason }) {
      const report = toolCalls.find(({ toolName }) => toolName === REPORT);
      const text = String((isObject(report?.input) ? report.input.problem : undefined) ?? "");
      return report && { stop: { reason: stopReason === "denied" ? stopReason : SURPRISE, text } };
    },
  };
}

function hasLastCallFailed({ messages }: ModelRequest): boolean {
  const last = messages.findLast((message) => message.role === "tool");
  return last?.content.every(({ output }) => output.type.startsWith("error")) ?? false;
}
