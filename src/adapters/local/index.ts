import type { LanguageModelV3 } from "@ai-sdk/provider";
import { StepwellError } from "../../util/errors.ts";
import { parseSource } from "./source.ts";
import type { LocalCallOptions } from "./types.ts";

export type { LocalCallOptions, LocalProgress } from "./types.ts";

/** The tokens of prompt and reply that a local model holds, unless told otherwise. */
export const DEFAULT_WINDOW = 8192;

/**
 * A model that runs in this process. `name` is `"local"`, `"local/<path>.gguf"` or
 * `"local/hf:<owner>/<repo>[/<file>.gguf]"`. Nothing is fetched or loaded before the first call.
 */
export function localModel(name: string, options: { window?: number } = {}): LanguageModelV3 & { window: number } {
  const source = parseSource(name);
  const { window = DEFAULT_WINDOW } = options;
  if (!Number.isInteger(window) || window < 1) {
    throw new StepwellError(
      "model_invalid",
      `The window setting must be a number of tokens, such as 8192, not ${window}.`,
      {
        value: window,
      },
    );
  }
  return {
    specificationVersion: "v3",
    provider: "local",
    modelId: source.id,
    window,
    // Files are only named to the model, so there is no point in downloading one for it.
    supportedUrls: { "*/*": [/^/] },
    doGenerate: async (call: LocalCallOptions) => (await import("./model.ts")).generate({ source, window }, call),
    doStream: async (call: LocalCallOptions) => (await import("./model.ts")).stream({ source, window }, call),
  };
}

/** Whether the engine that runs local models is installed, beside Stepwell or in the cache folder. */
export async function engineInstalled(): Promise<boolean> {
  return (await import("./engine/install.ts")).findEngine() !== undefined;
}

/** Installs the engine and fetches a model's weights, where they are missing. Progress goes to stderr. */
export async function pull(name: string, options: { signal?: AbortSignal } = {}): Promise<{ path: string }> {
  const source = parseSource(name);
  await (await import("./engine/install.ts")).installEngine(options.signal);
  return { path: await (await import("./weights/index.ts")).ensureWeights(source, options.signal) };
}
