import type { LanguageModelV3CallOptions } from "@ai-sdk/provider";
import type { JsonObject } from "../journal/json.ts";
import type { Message, ProviderOptions } from "./messages.ts";
import { CALL_SETTINGS, type Model } from "./model.ts";
import type { Rules } from "./rules.ts";
import { isStrict } from "./schemas.ts";

/** A tool as a model is told of it. */
export type ToolDefinition =
  | {
      type: "function";
      name: string;
      description?: string;
      inputSchema: JsonObject;
      inputExamples?: { input: JsonObject }[];
      strict?: boolean;
      providerOptions?: ProviderOptions;
    }
  | { type: "provider"; name: string; id: string; args: JsonObject };

/** One request to a model. Middleware passes on a changed copy; the messages themselves are frozen. */
export interface ModelRequest {
  model: Model;
  instructions: string;
  messages: readonly Message[];
  tools: readonly ToolDefinition[];
  toolChoice?: LanguageModelV3CallOptions["toolChoice"];
  /** The JSON Schema that the reply's text is held to. */
  responseSchema?: JsonObject;
}

/** These packages claim strict mode unless told otherwise, and the API then refuses any schema that is not. */
const NOT_STRICT = Object.fromEntries(
  ["openai", "azure", "groq", "openaiCompatible"].map((name) => [name, { strictJsonSchema: false }]),
);

/** All of a provider's call options but the prompt and the signal. */
export function callOptions(request: ModelRequest, rules: Rules): Omit<LanguageModelV3CallOptions, "prompt"> {
  const { tools, toolChoice, responseSchema, model } = request;
  const options: Record<string, unknown> = {};
  for (const name of CALL_SETTINGS) if (model.settings[name] !== undefined) options[name] = model.settings[name];
  if (tools.length > 0) Object.assign(options, { tools, toolChoice: toolChoice ?? { type: "auto" } });
  if (responseSchema) options.responseFormat = { type: "json", schema: responseSchema, name: "answer" };

  const loose = responseSchema && !isStrict(responseSchema) ? NOT_STRICT : undefined;
  const providerOptions: Record<string, object> = {};
  for (const layer of [rules.providerOptions, loose, model.settings.providerOptions]) {
    for (const [name, values] of Object.entries(layer ?? {}))
      providerOptions[name] = { ...providerOptions[name], ...values };
  }
  if (Object.keys(providerOptions).length > 0) options.providerOptions = providerOptions;
  return options;
}
