import { types } from "node:util";
import type { LanguageModel, ModelSettings } from "./model.ts";

/** Where a model's requests go, and on whose account. */
export interface Endpoint {
  /** The API's base, such as `https://api.anthropic.com/v1`. */
  url: URL;
  /** Those of its headers that hold a key. */
  credentials: Record<string, string>;
  fetch: typeof fetch | undefined;
  /** False for a model that only stands in for another, as in a replay. */
  isReachable: boolean;
}

/** What the AI SDK's packages keep as a model's `config`. The specification does not promise any of it. */
interface Config {
  baseURL?: unknown;
  baseUrl?: unknown;
  url?: unknown;
  headers?: unknown;
  fetch?: typeof fetch;
  /** Stepwell's own addition. */
  offline?: boolean;
}

/** A model's endpoint, if its package shows it. */
export function endpointOf(provider: LanguageModel & { config?: Config }): Endpoint | undefined {
  const { baseURL, baseUrl, url, headers, fetch, offline } = provider.config ?? {};
  const base = read(baseURL ?? baseUrl ?? url, { path: "", modelId: provider.modelId });
  if (typeof base !== "string" || !URL.canParse(base)) return undefined;
  const credentials = credentialsIn(read(headers));
  return { url: new URL(base), credentials: Object.fromEntries(credentials), fetch, isReachable: !offline };
}

const credentialsIn = (headers: unknown) =>
  Object.entries(headers ?? {}).filter(
    (header): header is [string, string] => /authorization|api-key/i.test(header[0]) && typeof header[1] === "string",
  );

/** The API keys that a model's requests carry, as far as its package and its settings show them. */
export function keysOf(endpoint: Endpoint | undefined, { apiKey, headers }: ModelSettings): string[] {
  const values = [...Object.values(endpoint?.credentials ?? {}), ...credentialsIn(headers).map(([, value]) => value)];
  const keys = [apiKey ?? "", ...values].map((value) => value.replace(/^(Bearer|Basic) /i, "").trim());
  return [...new Set(keys)].filter(Boolean).sort();
}

/** A setting or what its function gives. One that would fetch a token is not asked, and one that fails is left for the request to report. */
function read(setting: unknown, argument?: object): unknown {
  if (typeof setting !== "function") return setting;
  try {
    const value = types.isAsyncFunction(setting) ? undefined : setting(argument);
    return types.isPromise(value) ? void value.catch(() => {}) : value;
  } catch {
    return undefined;
  }
}
