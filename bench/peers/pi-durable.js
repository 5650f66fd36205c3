import { BACKGROUND_CONTEXT as context } from "@earendil-works/chord/context";
import { createModels, createProvider } from "@earendil-works/pi-ai/models";
import { AssistantEntry, createRegistry, defineExtension, defineTool, Harness } from "@earendil-works/pi-durable";
import { openNodeSqliteStorage } from "@earendil-works/pi-durable/storage/sqlite/node";
import { MODEL, PARAMETERS, streamOf } from "./pi-model.js";

export async function open(job, { store }) {
  const [models, registry, stream] = [createModels(), createRegistry(), streamOf(job)];
  const auth = { apiKey: { name: "bench", resolve: async () => ({ auth: {} }) } };
  models.setProvider(createProvider({ id: "bench", auth, models: [MODEL], api: { stream, streamSimple: stream } }));
  const execute = async ({ n }) => ({ output: [{ type: "text", text: job.work(n) }] });
  const work = defineTool({ name: "work", description: "Works.", parameters: PARAMETERS, replay: "safe", execute });
  registry.install(defineExtension({ name: "bench", tools: [work] }));
  const settings = { compaction: { enabled: false } };
  const harness = await Harness.open(await openNodeSqliteStorage(store), { models, registry, settings }, context);
  async function run() {
    const agent = { model: { provider: "bench", modelId: "model" } };
    const conversation = await harness.createConversation({ ownership: { kind: "ownerless" }, agent }, context);
    const { answer } = await (await conversation.submit({ type: "input", content: "Go." }, context)).wait(context);
    return (await conversation.commit((tx) => tx.entry(AssistantEntry, answer), context)).model[0].content[0].text;
  }
  return { run, close: () => harness.close(context) };
}
