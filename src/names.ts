import { StepwellError } from "./journal/errors.ts";
import { localModel } from "./local/index.ts";
import {
  checkProvider,
  checkSettings,
  isModel,
  type LanguageModel,
  type Model,
  type ModelSettings,
} from "./model/model.ts";
import { didYouMean } from "./tool/suggest.ts";

/** An AI SDK language model, the result of `model()`, or a name such as `"anthropic/<id>"`, `"ollama/<id>"` or `"local"`. */
export type ModelSource = string | LanguageModel | Model;

interface Connection {
  apiKey: string | undefined;
  baseURL: string | undefined;
}

interface Hosted {
  /** Where its key is looked for. */
  keys: string[];
  /** The model that is used when only the key is given. */
  fallback: string;
  load(id: string, connection: Connection): Promise<LanguageModel>;
}

const HOSTED: Record<string, Hosted> = {
  anthropic: {
    keys: ["ANTHROPIC_API_KEY"],
    fallback: "claude-sonnet-4-6",
    load: async (id, connection) => (await import("@ai-sdk/anthropic")).createAnthropic(connection)(id),
  },
  openai: {
    keys: ["OPENAI_API_KEY"],
    fallback: "gpt-5.4-mini",
    load: async (id, connection) => (await import("@ai-sdk/openai")).createOpenAI(connection)(id),
  },
  google: {
    keys: ["GOOGLE_GENERATIVE_AI_API_KEY", "GEMINI_API_KEY"],
    fallback: "gemini-flash-latest",
    load: async (id, connection) => (await import("@ai-sdk/google")).createGoogleGenerativeAI(connection)(id),
  },
};

/** A model with its settings. Nothing is loaded, and no key is looked for, until a run needs it. */
export function model(source: ModelSource, settings: ModelSettings = {}): Model {
  if (isModel(source)) return Object.keys(settings).length === 0 ? source : source.with(settings);
  checkSettings(settings);
  const { name, load } = typeof source === "string" ? named(source, settings) : given(checkProvider(source));
  return { name, settings, load, with: (more) => model(source, { ...settings, ...more }) };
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

const given = (provider: LanguageModel): Loader => ({
  name: `${provider.provider.split(".")[0]}/${provider.modelId}`,
  load: async () => provider,
});

function named(name: string, { baseUrl, apiKey, window }: ModelSettings): Loader {
  const [provider = "", ...rest] = name.split("/");
  const id = rest.join("/");
  if (baseUrl !== undefined && !(URL.canParse(baseUrl) && /^https?:/i.test(baseUrl))) {
    throw new StepwellError(
      "model_invalid",
      'A base URL starts with http:// or https://, as in "http://127.0.0.1:8080/v1".',
    );
  }
  if (provider === "ollama" && id)
    return { name, load: () => compatible("ollama", id, baseUrl ?? ollamaUrl(), apiKey) };
  // A key for one server is never sent to another, so a server of the user's choice has a variable of its own.
  if (baseUrl) return { name, load: () => compatible("server", name, baseUrl, apiKey ?? process.env.STEPWELL_API_KEY) };
  if (provider === "local") {
    const local = localModel(name, { window });
    return { name, load: async () => local };
  }
  const hosted = Object.hasOwn(HOSTED, provider) ? HOSTED[provider] : undefined;
  if (hosted && id)
    return { name, load: async () => hosted.load(id, { apiKey: apiKey ?? keyFor(name, hosted), baseURL: undefined }) };
  const hint = id ? didYouMean(provider, [...Object.keys(HOSTED), "ollama", "local"]) : "";
  const message = `There is no model "${name}".${hint} Use "local", "openai/<id>", "anthropic/<id>", "google/<id>" or "ollama/<id>", or give a base URL.`;
  throw new StepwellError("model_invalid", message, { value: name });
}

function keyFor(name: string, { keys }: Hosted): string {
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
  // The package reads Gemini's signatures back only from under the name "google".
  const provider = new URL(baseURL).hostname.endsWith(".googleapis.com") ? "google" : name;
  return createOpenAICompatible({
    name: provider,
    baseURL,
    apiKey,
    includeUsage: true,
    supportsStructuredOutputs: true,
  })(id);
}

function ollamaUrl(): string {
  const host = process.env.OLLAMA_HOST?.trim() || "127.0.0.1";
  const url = host.includes("://") ? host : `http://${host}${/:\d+$/.test(host) ? "" : ":11434"}`;
  return `${url.replace(/\/+$/, "")}/v1`;
}
