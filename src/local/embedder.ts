import { join } from "node:path";
import { StepwellError } from "../journal/errors.ts";
import type { EmbeddingModel } from "../search/embedder.ts";
import { cacheFolder } from "./host.ts";

const PACKAGE = "@huggingface/transformers";
const REPO = "Xenova/all-MiniLM-L6-v2";

type Extractor = (text: string, options: object) => Promise<{ data: Float32Array }>;
let extractor: Promise<Extractor> | undefined;

/** A small English model that runs in this process. Its 90 MB are fetched on first use. */
export const localEmbedder: EmbeddingModel = {
  provider: "local",
  modelId: "all-MiniLM-L6-v2",
  async doEmbed({ values, abortSignal }) {
    extractor ??= load().catch((error) => {
      extractor = undefined;
      throw error;
    });
    const extract = await extractor;
    const embeddings: number[][] = [];
    // In a batch every text would be padded to the longest, which on a CPU costs more than it saves.
    for (const value of values) {
      abortSignal?.throwIfAborted();
      embeddings.push([...(await extract(value, { pooling: "mean" })).data]);
    }
    return { embeddings };
  },
};

async function load(): Promise<Extractor> {
  const { env, pipeline } = await import(PACKAGE).catch((cause) => {
    if (!String(cause.message).includes(`'${PACKAGE}'`)) throw cause;
    throw new StepwellError("embedder_missing", `The local embedder needs a package. Run: npm install ${PACKAGE}`, {
      cause,
    });
  });
  if (process.env.HF_ENDPOINT) env.remoteHost = process.env.HF_ENDPOINT;
  return pipeline("feature-extraction", REPO, { dtype: "fp32", cache_dir: join(cacheFolder(), "embedders") });
}
