import { type Tool, tool } from "../../index.ts";

/** A tool with which an agent hands its conversation to an operator, who finds an `"escalation"` request in the inbox. */
export const escalate: Tool<{ reason: string }> = tool({
  description: "Hand this conversation to a human operator, when the user asks for a person or you cannot help.",
  inputSchema: {
    type: "object",
    properties: { reason: { type: "string", minLength: 1, description: "What the operator has to know." } },
    required: ["reason"],
  },
  effect: "idempotent",
  async execute({ reason }, ctx) {
    await ctx.escalate(reason);
    return "An operator has been asked for, and will answer the user's next messages. Tell the user so.";
  },
});
