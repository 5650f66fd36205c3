import type { LanguageModelV3CallOptions } from "@ai-sdk/provider";
import { type Duration, toMillis } from "../../util/duration.ts";
import { invalidOption, StepwellError } from "../../util/errors.ts";
import { isObject, type JsonObject } from "../../util/json.ts";
import { checkOptions } from "../../util/options.ts";
import type { Message, ProviderOptions } from "./messages.ts";

/** An AI SDK language model of specification v3 or v4, such as `openai("gpt-5")`. */
export interface LanguageModel {
  readonly specificationVersion: "v3" | "v4";
  readonly provider: string;
  readonly modelId: string;
  /** The size of the model's context window in tokens, if the model reports it. */
  readonly window?: number;
  doGenerate(options: never): PromiseLike<unknown>;
  doStream(options: never): PromiseLike<unknown>;
}

/** Dollars per million tokens. Cached tokens cost the same as other input tokens, unless they have their own price. */
export interface Price {
  input: number;
  output: number;
  cacheRead?: number;
  cacheWrite?: number;
}

/** A rate limit that all processes on a store share, for one model and API key, over any period of the length `per`. */
export interface Throttle {
  /** The maximum number of requests. Retries count too. */
  requests?: number;
  /** Input and output tokens together. */
  tokens?: number;
  per: Duration;
}

/** How a typed answer is asked for: by the provider's own constraint, as a tool call, or in a request of its own. */
export type OutputMode = "native" | "tool" | "separate";

const OUTPUT_MODES: OutputMode[] = ["native", "tool", "separate"];

/** The settings that go to the provider as they are. */
export const CALL_SETTINGS = [
  "temperature",
  "maxOutputTokens",
  "topP",
  "topK",
  "presencePenalty",
  "frequencyPenalty",
  "stopSequences",
  "seed",
  "headers",
] as const;

/** How to call a model. */
export interface ModelSettings extends Pick<LanguageModelV3CallOptions, (typeof CALL_SETTINGS)[number]> {
  /** Passed to the provider package, as in the AI SDK. */
  providerOptions?: Record<string, Record<string, unknown>> | ProviderOptions;
  /** The size of the context window in tokens, for a model that is not in the built-in price list. */
  window?: number;
  /** The price, for a model that is missing or wrong in the built-in price list. */
  price?: Price;
  /** For a model given by name: the URL of the OpenAI-compatible server that serves it. */
  baseUrl?: string;
  /** For a model given by name: the API key to use instead of the key in the environment. */
  apiKey?: string;
  /** How many times a request is retried after a temporary error. Default 3. */
  retries?: number;
  /** The longest wait for a reply, or for a stream's first output. Default 15 minutes. */
  timeout?: Duration;
  /** The longest silence within a stream. Default 2 minutes, and `timeout` while the model thinks. */
  gapTimeout?: Duration;
  /** The longest that a whole stream may take. Default 2 hours. */
  totalTimeout?: Duration;
  /** The default depends on the provider. */
  outputMode?: OutputMode;
  /** Treat a reply that consists only of a tool call written as text as that call. */
  recoverCalls?: boolean;
  /** Whether to add cache markers to the prompt, for providers that need them. Default true. */
  cache?: boolean;
  /** Makes requests wait, so that they stay within the provider's rate limit. */
  throttle?: Throttle;
}

const OWN_SETTINGS: Record<Exclude<keyof ModelSettings, (typeof CALL_SETTINGS)[number]>, true> = {
  providerOptions: true,
  window: true,
  cache: true,
  price: true,
  baseUrl: true,
  apiKey: true,
  retries: true,
  timeout: true,
  gapTimeout: true,
  totalTimeout: true,
  outputMode: true,
  recoverCalls: true,
  throttle: true,
};

/** The name of every setting. */
export const SETTINGS: readonly string[] = [...CALL_SETTINGS, ...Object.keys(OWN_SETTINGS)];

/** A model with its settings. Make one with `model()`. */
export interface Model {
  /** Such as `"anthropic/claude-sonnet-4-5"`. */
  readonly name: string;
  readonly settings: ModelSettings;
  /** Loads the provider's package, if it is not loaded yet. */
  load(): Promise<LanguageModel>;
  /** The same model with some settings changed. */
  with(settings: ModelSettings): Model;
}

/** A tool as it is described to a model. */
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
  /** The JSON Schema that the reply's text must match. */
  responseSchema?: JsonObject;
}

/** Whether a value came from `model()`. */
export const isModel = (value: unknown): value is Model =>
  isObject(value) && typeof value.load === "function" && "settings" in value;

/** Checks that a value is a provider object that we can call. */
export function checkProvider(value: unknown): LanguageModel {
  const { specificationVersion: version, doGenerate, doStream } = (value ?? {}) as Partial<LanguageModel>;
  const isCallable = typeof doGenerate === "function" || typeof doStream === "function";
  if (isCallable && (version === "v3" || version === "v4")) return value as LanguageModel;
  const message = isCallable
    ? `This model follows AI SDK specification ${version}. Upgrade its provider package to a version that supports v3 or v4.`
    : 'A model must be a name such as "local", or an AI SDK language model such as openai("gpt-5").';
  throw new StepwellError("model_invalid", message, { value });
}

/** Refuses settings that would only fail later, in the middle of a run. */
export function checkSettings(settings: ModelSettings): ModelSettings {
  const { price, outputMode } = settings;
  if (outputMode !== undefined && !OUTPUT_MODES.includes(outputMode)) {
    const message = `A model's outputMode must be one of ${OUTPUT_MODES.join(", ")}, not "${outputMode}".`;
    throw invalidOption(message, outputMode);
  }
  for (const name of ["timeout", "gapTimeout", "totalTimeout"] as const)
    if (settings[name] !== undefined) toMillis(settings[name], `A model's ${name}`);
  const rates = price ? [price.input, price.output, price.cacheRead ?? 0, price.cacheWrite ?? 0] : [];
  if (!rates.every((rate) => Number.isFinite(rate) && rate >= 0)) {
    const message = "A price must be { input, output, cacheRead?, cacheWrite? }, each in dollars for a million tokens.";
    throw invalidOption(message, price);
  }
  for (const [name, least] of [
    ["retries", 0],
    ["window", 1],
    ["maxOutputTokens", 1],
  ] as const) {
    const value = settings[name];
    if (value === undefined || (Number.isInteger(value) && value >= least)) continue;
    throw invalidOption(`A model's ${name} must be a whole number of at least ${least}, not ${value}.`, value);
  }
  if (settings.throttle !== undefined) checkThrottle(settings.throttle);
  return settings;
}

const LONGEST_WINDOW = 86_400_000;

function checkThrottle(throttle: Throttle): void {
  checkOptions(throttle, ["requests", "tokens", "per"], "a throttle");
  const limits = [throttle.requests, throttle.tokens].filter((limit) => limit !== undefined);
  if (limits.length === 0 || !limits.every((limit) => Number.isInteger(limit) && limit >= 1))
    throw invalidOption("A throttle must have requests, tokens or both, each a whole number of at least 1.", throttle);
  const per = toMillis(throttle.per, "A throttle's per");
  if (per < 1 || per > LONGEST_WINDOW)
    throw invalidOption("A throttle's per must be from 1 ms to a day.", throttle.per);
}
