import { type Tool, tool } from "../../index.ts";

/**
 * A tool that does exact arithmetic. It parses the expression itself, never runs it as code, and refuses an ambiguous
 * expression. A result with more digits than a JavaScript number holds is a string of its digits.
 */
export const calculator: Tool<{ expression: string }, number | string> = tool({
  description: "Work out an arithmetic expression, such as (12.5 + 3) * 2^4 or sqrt(2).",
  inputSchema: { type: "object", properties: { expression: { type: "string" } }, required: ["expression"] },
  effect: "read",
  execute: async ({ expression }) => (await import("./arithmetic/evaluate.ts")).evaluate(expression),
});
