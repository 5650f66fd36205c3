import { defineAgent } from "eve";

export default defineAgent({
  model: {
    specificationVersion: "v3",
    provider: "bench",
    modelId: "model",
    supportedUrls: {},
    doGenerate: (options) => globalThis.bench.model.doGenerate(options),
    doStream: (options) => globalThis.bench.model.doStream(options),
  },
  // So large that nothing is compacted, as with the other contenders.
  modelContextWindowTokens: 100_000_000,
  defaultTools: false,
  tool: false,
});
