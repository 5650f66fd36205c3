import { codeOf, messageOf, StepwellError, warn } from "../errors.ts";
import { clip } from "../text.ts";

/** An AI SDK embedding model of any version, such as `openai.embedding("text-embedding-3-small")`. */
export interface EmbeddingModel {
  readonly specificationVersion?: string;
  readonly supportsParallelCalls?: unknown;
  readonly provider: string;
  readonly modelId: string;
  readonly maxEmbeddingsPerCall?: PromiseLike<number | undefined> | number | undefined;
  doEmbed(options: { values: string[]; abortSignal?: AbortSignal }): PromiseLike<{ embeddings: number[][] }>;
}

const BATCH = 64;
/** No more of a text is embedded. Common models take 8,192 tokens, and a character can be more than one. */
const MAX_LENGTH = 4000;

/** The name under which a model's vectors are kept. */
export const embedderName = ({ provider, modelId }: EmbeddingModel): string => `${provider.split(".")[0]}/${modelId}`;

/** A vector of length one for each text. */
export async function embed(
  model: EmbeddingModel,
  texts: readonly string[],
  abortSignal?: AbortSignal,
): Promise<Float32Array[]> {
  const size = Math.min((await model.maxEmbeddingsPerCall) ?? BATCH, BATCH);
  const vectors: Float32Array[] = [];
  try {
    for (let start = 0; start < texts.length; start += size) {
      const values = texts.slice(start, start + size).map((text) => clip(text, MAX_LENGTH));
      const { embeddings } = await model.doEmbed({ values, abortSignal });
      if (embeddings.length !== values.length)
        throw new Error(`${embeddings.length} vectors for ${values.length} texts`);
      for (const numbers of embeddings) {
        const length = Math.hypot(...numbers);
        if (numbers.length === 0 || !Number.isFinite(length)) throw new Error("a vector that is empty or not finite");
        vectors.push(Float32Array.from(numbers, (value) => value / (length || 1)));
      }
    }
  } catch (cause) {
    abortSignal?.throwIfAborted();
    if (cause instanceof StepwellError) throw cause;
    throw new StepwellError(
      "embedder_failed",
      `The embedder ${embedderName(model)} failed (${messageOf(cause)}), so only keyword search is used.`,
      { cause },
    );
  }
  return vectors;
}

/** The cosine of two vectors of length one. */
export const similarity = (a: Float32Array, b: Float32Array): number =>
  a.reduce((sum, value, index) => sum + value * (b[index] ?? 0), 0);

/** Search falls back to words while an embedder is down. Any other error is rethrown. */
export function warnIfDown(error: unknown): undefined {
  if (codeOf(error) !== "embedder_failed") throw error;
  warn(error);
}
