import type { ModelFunction } from "../../core/limits/account.ts";
import { trackAccounts } from "../../core/limits/current-account.ts";
import {
  checkProvider,
  checkSettings,
  isModel,
  type LanguageModel,
  type Model,
  type ModelSettings,
  SETTINGS,
} from "../../core/model/model.ts";
import { invalidOption, StepwellError } from "../../util/errors.ts";
import type { EmbeddingModel } from "../../util/search/embedder.ts";
import { didYouMean } from "../../util/suggest.ts";
import { isHttpUrl } from "../../util/text.ts";
import { localEmbedder } from "../local/embedder.ts";
import { localModel } from "../local/index.ts";

/** An AI SDK language model, the result of `model()`, or a name such as `"anthropic/<id>"`, `"ollama/<id>"` or `"local"`. */
export type ModelSource = string | LanguageModel | Model;

interface Connection {
  apiKey: string | undefined;
  baseURL: string | undefined;
}

interface HostedProvider {
  /** The environment variables that may hold its API key. */
  keys: string[];
  /** The model that is used when only the key is given. */
  fallback: string;
  load(id: string, connection: Connection): Promise<LanguageModel>;
}

const HOSTED: Record<string, HostedProvider> = {
  anthropic: {
    keys: ["ANTHROPIC_API_KEY"],
    fallback: "claude-sonnet-5-5",
    load: async (id, connection) => (await import("@ai-sdk/anthropic")).createAnthropic(connection)(id),
  },
  openai: {
    keys: ["OPENAI_API_KEY"],
    fallback: "gpt-6-luna",
    load: async (id, connection) => (await import("@ai-sdk/openai")).createOpenAI(connection)(id),
  },
  google: {
    keys: ["GOOGLE_GENERATIVE_AI_API_KEY", "GEMINI_API_KEY"],
    fallback: "gemini-flash-latest",
    load: async (id, connection) => (await import("@ai-sdk/google")).createGoogleGenerativeAI(connection)(id),
  },
};

/**
 * Creates a model with its settings. The provider is not loaded, and the API key is not read, until a run needs the
 * model.
 */
export function model(source: ModelSource, settings: ModelSettings = {}): Model {
  if (isModel(source)) return Object.keys(settings).length === 0 ? source : source.with(settings);
  checkNames(settings);
  checkSettings(settings);
  // An `agent.run()` inside a run has to find that run's store, where the throttle is counted.
  if (settings.throttle) trackAccounts();
  const { name, load } =
    typeof source === "string" ? fromName(source, settings) : fromProvider(checkProvider(source), settings);
  return { name, settings, load, with: (more) => model(source, { ...settings, ...more }) };
}

/** An AI SDK embedding model, or `"local"`. */
export type EmbedderSource = "local" | EmbeddingModel;

/** The embedding model that an option names, if it names one. */
export function embedder(source: EmbedderSource | undefined): EmbeddingModel | undefined {
  if (source === "local") return localEmbedder;
  if (source === undefined || typeof source?.doEmbed === "function") return source;
  const message =
    'An embedder must be "local" or an AI SDK embedding model such as openai.embedding("text-embedding-3-small").';
  throw invalidOption(message, source);
}

/** The model to use when none is given, and the variable whose key chose it. */
export function defaultModel(): { name: string; because?: string } {
  for (const [provider, { keys, fallback }] of Object.entries(HOSTED)) {
    const because = keys.find((key) => process.env[key]?.trim());
    if (because) return { name: `${provider}/${fallback}`, because };
  }
  return { name: "local" };
}

type Loader = Pick<Model, "name" | "load">;

/** A misspelt `baseUrl`, if it were ignored, would send the prompt to another server than was meant. */
function checkNames(settings: ModelSettings): void {
  const unknown = Object.keys(settings).find((name) => !SETTINGS.includes(name));
  if (unknown === undefined) return;
  const hint = didYouMean(unknown, SETTINGS) || ` The settings are ${SETTINGS.join(", ")}.`;
  throw invalidOption(`A model has no setting "${unknown}".${hint}`, unknown);
}

function fromProvider(provider: LanguageModel, { baseUrl, apiKey }: ModelSettings): Loader {
  if (baseUrl !== undefined || apiKey !== undefined) {
    const message =
      "baseUrl and apiKey apply only to a model given by name. For a provider object, pass them when you create the provider.";
    throw invalidOption(message);
  }
  return { name: `${provider.provider.split(".")[0]}/${provider.modelId}`, load: async () => provider };
}

function fromName(name: string, { baseUrl, apiKey, window }: ModelSettings): Loader {
  const [provider = "", ...rest] = name.split("/");
  const id = rest.join("/");
  if (baseUrl !== undefined) checkUrl(baseUrl, "A base URL");
  if (provider === "ollama" && id)
    return { name, load: async () => compatible("ollama", id, baseUrl ?? ollamaUrl(), apiKey) };
  // A key for one server is never sent to another, so a server of the user's choice has a variable of its own.
  if (baseUrl)
    return { name, load: () => compatible("server", name, baseUrl, apiKey ?? process.env.STEPWELL_API_KEY?.trim()) };
  if (provider === "local") {
    const local = localModel(name, { window });
    return { name, load: async () => local };
  }
  const hosted = Object.hasOwn(HOSTED, provider) ? HOSTED[provider] : undefined;
  if (hosted && id)
    return { name, load: async () => hosted.load(id, { apiKey: apiKey ?? keyFor(name, hosted), baseURL: undefined }) };
  const hint = didYouMean(provider, id ? [...Object.keys(HOSTED), "ollama", "local"] : ["local"]);
  const message = `There is no model "${name}".${hint} Use "local", "openai/<id>", "anthropic/<id>", "google/<id>" or "ollama/<id>", or give a base URL.`;
  throw new StepwellError("model_invalid", message, { value: name });
}

function keyFor(name: string, { keys }: HostedProvider): string {
  const key = keys.map((variable) => process.env[variable]?.trim()).find(Boolean);
  if (key) return key;
  throw new StepwellError("key_missing", `${name} needs an API key. Set ${keys[0]}, or use the model "local".`, {
    value: keys[0],
  });
}

async function compatible(
  name: string,
  id: string,
  baseURL: string,
  apiKey: string | undefined,
): Promise<LanguageModel> {
  const { createOpenAICompatible } = await import("@ai-sdk/openai-compatible");
  // Under Google's name, its models get their list prices and their rules.
  const provider = new URL(baseURL).hostname.endsWith(".googleapis.com") ? "google" : name;
  return createOpenAICompatible({
    name: provider,
    baseURL,
    apiKey,
    includeUsage: true,
    supportsStructuredOutputs: true,
    transformRequestBody: (body) => ({ ...body, messages: body.messages.map(withMarkOnPart) }),
  })(id);
}

/** The package puts a cache mark on a message of plain text, and OpenRouter documents it only on a part. */
function withMarkOnPart(message: { content?: unknown; cache_control?: unknown }): object {
  const { cache_control, content, ...rest } = message;
  if (!cache_control || typeof content !== "string" || !content) return message;
  return { ...rest, content: [{ type: "text", text: content, cache_control }] };
}

/** OLLAMA_HOST is a URL, or a host and a port of which either may be left out. */
function ollamaUrl(): string {
  const host = (process.env.OLLAMA_HOST ?? "").trim().replace(/(\/v1)?\/*$/, "");
  const [, name, port = ":11434", path] = /^([^/]*?)(:\d+)?(\/.*|)$/.exec(host) ?? [];
  const url = host.includes("://") ? `${host}/v1` : `http://${name || "127.0.0.1"}${port}${path}/v1`;
  return checkUrl(url, "OLLAMA_HOST");
}

/** The errors leave the address out, since it may hold a password. */
function checkUrl(url: string, what: string): string {
  if (!isHttpUrl(url)) {
    const message = `${what} must start with http:// or https://, as in "http://127.0.0.1:8080/v1".`;
    throw new StepwellError("model_invalid", message);
  }
  const { username, password } = new URL(url);
  if (!username && !password) return url;
  throw new StepwellError(
    "model_invalid",
    `${what} must not contain a user name or a password. Use the apiKey or headers setting.`,
  );
}

/** What the option `model` of a runtime or a server stands for. */
export function runtimeModel(
  given: ModelSource | ModelFunction<ModelSource> | undefined,
): Model | ModelFunction | undefined {
  if (given === undefined) return undefined;
  // A provider such as `openai` is a function too, and is refused for lack of a model's id.
  if (typeof given !== "function" || "specificationVersion" in given || "languageModel" in given)
    return model(given as ModelSource);
  return async (request) => {
    const chosen = await given(request);
    // A lookup that has missed must not put a tenant on the platform's key.
    if (chosen) return model(chosen);
    throw new StepwellError(
      "model_invalid",
      "The model function returned no model. To keep the default, return the model that the function receives.",
    );
  };
}
