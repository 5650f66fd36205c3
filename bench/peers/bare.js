import { DatabaseSync } from "node:sqlite";
import { z } from "zod";
import { modelOf } from "../job.js";

/** The least that any runtime could do: a loop that checks arguments, and stores each message if it has a store. */
export function open(job, { store, effect }) {
  const [model, schema, db] = [modelOf(job), z.object({ n: z.int() }), store && new DatabaseSync(store)];
  db?.exec("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; CREATE TABLE messages (body TEXT)");
  const insert = db?.prepare("INSERT INTO messages VALUES (?)");
  async function run() {
    const prompt = [];
    const add = (role, content, flush) => {
      if (flush) db.exec("PRAGMA synchronous = FULL");
      insert?.run(JSON.stringify({ role, content }));
      if (flush) db.exec("PRAGMA synchronous = NORMAL");
      prompt.push({ role, content });
    };
    add("user", [{ type: "text", text: "Go." }]);
    for (;;) {
      const { content } = await model.doGenerate({ prompt });
      const [{ text, toolCallId, toolName, input }] = content;
      add("assistant", content, effect === "write");
      if (text) return text;
      const output = { type: "text", value: job.work(schema.parse(JSON.parse(input)).n) };
      add("tool", [{ type: "tool-result", toolCallId, toolName, output }]);
    }
  }
  return { run, close: () => db?.close() };
}
