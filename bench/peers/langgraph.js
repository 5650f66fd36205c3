import { randomUUID } from "node:crypto";
import { BaseChatModel } from "@langchain/core/language_models/chat_models";
import { AIMessage } from "@langchain/core/messages";
import { tool } from "@langchain/core/tools";
import { MessagesDeltaValue, MessagesValue, START, StateGraph, StateSchema } from "@langchain/langgraph";
import { ToolNode, toolsCondition } from "@langchain/langgraph/prebuilt";
import { z } from "zod";

async function saverOf(store) {
  if (!store.startsWith("postgres"))
    return (await import("@langchain/langgraph-checkpoint-sqlite")).SqliteSaver.fromConnString(store);
  const saver = (await import("@langchain/langgraph-checkpoint-postgres")).PostgresSaver.fromConnString(store);
  await saver.setup();
  return saver;
}

/** The two-node agent of LangGraph's quick start. With `delta`, its checkpoints hold only the new messages. */
export async function open(job, { store, delta }) {
  class Scripted extends BaseChatModel {
    _llmType() {
      return "bench";
    }
    async _generate(messages) {
      const n = await job.next(messages.length > 1 ? messages.at(-1).content : undefined);
      const tool_calls = n === undefined ? [] : [{ id: `call_${n}`, name: "work", args: { n } }];
      return {
        generations: [{ text: "", message: new AIMessage({ content: n === undefined ? job.answer : "", tool_calls }) }],
      };
    }
  }
  const [model, checkpointer] = [new Scripted({}), await saverOf(store)];
  const work = tool(({ n }) => job.work(n), { name: "work", description: "Works.", schema: z.object({ n: z.int() }) });
  const graph = new StateGraph(new StateSchema({ messages: delta ? MessagesDeltaValue : MessagesValue }))
    .addNode("model", async ({ messages }) => ({ messages: [await model.invoke(messages)] }))
    .addNode("tools", new ToolNode([work]))
    .addEdge(START, "model")
    .addConditionalEdges("model", toolsCondition)
    .addEdge("tools", "model")
    .compile({ checkpointer });
  return {
    async run() {
      const config = { configurable: { thread_id: randomUUID() }, recursionLimit: 2 * job.turns + 2 };
      return (await graph.invoke({ messages: [{ role: "user", content: "Go." }] }, config)).messages.at(-1).content;
    },
    close: () => checkpointer.end?.() ?? checkpointer.db.close(),
  };
}
