import type { JSONSchema7, LanguageModelV3Prompt, SharedV3Warning } from "@ai-sdk/provider";
import { StepwellError } from "../../../util/errors.ts";
import { ANSWER } from "../prompts.ts";
import type { LocalCallOptions } from "../types.ts";

/** A function that the model may call. */
export interface Tool {
  name: string;
  description?: string | undefined;
  inputSchema: JSONSchema7;
  /** Whether its declared effect is `"read"`. */
  isReadOnly: boolean;
}

/** The parts of a model call that shape the reply. */
export interface Request {
  prompt: LanguageModelV3Prompt;
  /** Every tool that the prompt lists. The list does not depend on `toolChoice`, which keeps the KV cache valid. */
  tools: Tool[];
  /** The tools that this reply may call. */
  callable: Tool[];
  mustCall: boolean;
  /** The name of the answer tool, which none of the caller's tools has. */
  answerTool: string;
  /** The schema of the answer, if it is to be JSON. */
  output: JSONSchema7 | undefined;
  stops: string[];
  warnings: SharedV3Warning[];
}

/** Reads a call's tools, tool choice and response format, and warns of unsupported features. */
export function readRequest(call: LocalCallOptions): Request {
  const { toolChoice: choice = { type: "auto" }, responseFormat: format } = call;
  const tools = (call.tools ?? [])
    .filter((tool) => tool.type === "function")
    .map((tool) => ({ ...tool, isReadOnly: call.effects?.[tool.name] === "read" }));
  const callable = tools.filter(({ name }) =>
    choice.type === "tool" ? name === choice.toolName : choice.type !== "none",
  );
  const mustCall = choice.type === "required" || choice.type === "tool";
  if (mustCall && callable.length === 0) {
    throw new StepwellError(
      "tool_choice_invalid",
      "toolChoice requires a tool that is not in the request. Add it to tools.",
      {
        value: choice,
      },
    );
  }
  let answerTool = ANSWER.name;
  while (tools.some(({ name }) => name === answerTool)) answerTool = `user_${answerTool}`;
  const unsupported = [
    ...(call.tools ?? []).filter((tool) => tool.type !== "function").map(({ name }) => `provider tool ${name}`),
    ...(["presencePenalty", "frequencyPenalty"] as const).filter((setting) => call[setting]),
  ];
  return {
    prompt: call.prompt,
    tools,
    callable,
    mustCall,
    answerTool,
    output: format?.type === "json" ? (format.schema ?? { type: "object" }) : undefined,
    stops: call.stopSequences ?? [],
    warnings: unsupported.map((feature) => ({ type: "unsupported", feature })),
  };
}
