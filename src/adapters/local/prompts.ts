import type { Outcome } from "./types.ts";

/** How SmolLM3 expects its system message to start. The date is left out, as it would spoil the KV cache at midnight. */
export const SMOLLM3_PREAMBLE =
  "## Metadata\n\nKnowledge Cutoff Date: June 2025\nReasoning Mode: /no_think\n\n## Custom Instructions\n\n";

/** An empty thought at the start of a reply switches SmolLM3's thinking off. */
export const NO_THINKING = "<think>\n\n</think>\n";

/** The instructions of a call that brings none. */
export const DEFAULT_INSTRUCTIONS = "You are a helpful AI assistant.";

/** The tool by which the model ends its work. Callers never see it: its argument reaches them as text. */
export const ANSWER = {
  name: "final_answer",
  description: "Reply to the user. Use it when the request is complete, or when no other function fits.",
  parameter: "answer",
};

/** Shows how calls build on each other, then offers the tools in the words that SmolLM3 was trained on. */
export const toolsSection = (definitions: string[], answerTool: string) =>
  `Work step by step. Never guess an id or a fact: get it with a function first.

Example with other functions, for "How old is the captain of the ship Aurora?":
<tool_call>
{"name": "find_ship", "arguments": {"name": "Aurora"}}
</tool_call>
<tool_response>
{"ship": "Aurora", "captain_id": "K-52"}
</tool_response>
<tool_call>
{"name": "get_sailor", "arguments": {"id": "K-52"}}
</tool_call>
<tool_response>
{"name": "Ines Duarte", "age": 47}
</tool_response>
<tool_call>
{"name": "${answerTool}", "arguments": {"answer": "The captain, Ines Duarte, is 47."}}
</tool_call>

### Tools

You may call one or more functions to assist with the user query.
You are provided with function signatures within <tools></tools> XML tags:

<tools>
${definitions.join("\n")}
</tools>

For each function call, return a json object with function name and arguments within <tool_call></tool_call> XML tags:
<tool_call>
{"name": <function-name>, "arguments": <args-json-object>}
</tool_call>`;

/** Follows each batch of results, because a small model forgets the request. */
export function nextStep(request: string, outcome: Outcome, answerTool: string): string {
  const advice = {
    result: `If a fact or an action is still missing, call the function for it. Otherwise call ${answerTool}.`,
    nothing: `That found nothing. Try a shorter search or another function. If none can help, call ${answerTool}.`,
    error: "That call failed. Use another function to find the right value, or correct the arguments.",
    pending: `That is not done yet. Call ${answerTool}, and say that it is pending.`,
  };
  return `\nMy request was: "${request}"\n${advice[outcome]}`;
}

/** What the model is shown to have answered, if the user has written before it could say that a call is pending. */
export const pendingAnswer = (state: string): string =>
  `Your request is still pending: it ${state}. I will tell you as soon as it is done.`;

/** Asks the model whether a request needs the tools at all, with the first word of either reply. */
export const SUBJECT = {
  question: "Is the request about the user's own data, or general knowledge? It is about",
  general: " general",
  own: " the",
};

/** Forced into the reply when the model was about to guess an argument. */
export const unknownValue = (key: string) => `I do not know the ${key} yet, so I look it up first.\n`;

/** Asks for typed output when there are no tools. */
export const jsonSection = (schema: string | undefined) =>
  schema ? `Reply with only JSON that fits this schema:\n${schema}` : "Reply with only a JSON object.";

/** The placeholder for a file or an image. */
export const attachment = (label: string) => `[Attachment that you cannot open: ${label}]`;

/** The result of a call that failed. */
export const failure = (message: string) => `Error: ${message}`;

/** The result of a call that was not allowed. */
export const denial = (reason: string | undefined) => `The call was denied and did not run. ${reason ?? ""}`.trim();
