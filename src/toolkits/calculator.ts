import { type Tool, tool } from "../index.ts";
import { evaluate } from "./expression.ts";

/** A tool that does arithmetic. It parses the expression itself, and never runs it as code. */
export const calculator: Tool<{ expression: string }, number> = tool({
  description: "Work out an arithmetic expression, such as (12.5 + 3) * 2^4 or sqrt(2).",
  inputSchema: { type: "object", properties: { expression: { type: "string" } }, required: ["expression"] },
  effect: "read",
  execute: ({ expression }) => evaluate(expression),
});
