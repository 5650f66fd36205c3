import { FOR_SUB_AGENTS } from "../../extend.ts";
import { type AgentOptions, agent, type Middleware, type Runnable, ToolError, workflow } from "../../index.ts";
import { asText } from "../../util/json.ts";
import { checkCounts, type OutputOf, type WithOutputSchema } from "./pattern.ts";
import { runMember, type TeamOptions, team } from "./team.ts";

/** The options of a supervisor. */
export interface SupervisorOptions
  extends Omit<TeamOptions, "allowIncomplete">,
    Pick<AgentOptions, "model" | "instructions" | "tools" | "context" | "outputSchema"> {
  /** The maximum number of turns in which the supervisor may delegate. Default 8. */
  rounds?: number;
}

/** An agent that hands tasks to its members, in parallel where it can, and answers from their reports. */
export function supervisor<const Out extends object | undefined = undefined>(
  options: WithOutputSchema<SupervisorOptions, Out>,
): Runnable<unknown, OutputOf<Out>> {
  const { prompts, members } = team("supervisor", options, [
    "model",
    "instructions",
    "tools",
    "context",
    "outputSchema",
    "rounds",
  ]);
  const { members: _members, validate, rounds = 8, prompts: _, middleware = [], policy, ...rest } = options;
  checkCounts("supervisor", { rounds });

  const checked = (name: string, member: Runnable): Runnable =>
    workflow({
      name,
      description: member.description,
      uses: [member],
      inputSchema: member.inputSchema,
      async run(task, ctx) {
        const check = (result: Parameters<NonNullable<typeof validate>>[0]) => validate?.(result, { member: name });
        return ctx.result(
          await runMember(ctx, "work", { member, name, check, prompts }, task as string, { allowIncomplete: true }),
        );
      },
    });
  const lead: Middleware = {
    name: "supervisor",
    [FOR_SUB_AGENTS]: middleware,
    instructions: prompts.supervisor(),
    tools: Object.fromEntries(
      [...members].map(([name, member]) => [name, (validate ? checked(name, member) : member).asTool()]),
    ),
    wrapModel: (request, next, { turn, purpose }) =>
      next(
        purpose === "turn" && turn > rounds && !rest.outputSchema
          ? { ...request, toolChoice: { type: "none" } }
          : request,
      ),
    wrapTool({ toolName }, next, { turn }) {
      if (turn > rounds && members.has(toolName)) throw new ToolError(prompts.wrapUp());
      return next();
    },
    afterTurn({ turn }, { toolCalls }) {
      if (turn <= rounds) return turn === rounds ? { notice: prompts.wrapUp() } : undefined;
      const report = toolCalls.findLast(({ toolName, error }) => !error && members.has(toolName));
      return { stop: { reason: "rounds", text: report && asText(report.output) } };
    },
  };
  return agent({
    ...rest,
    limits: { turns: 25 * (rounds + 1), ...rest.limits },
    policy: { repeats: "ask", depth: 3, ...policy },
    middleware: [lead, ...middleware],
  }) as Runnable;
}
