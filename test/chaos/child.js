// One process on the store. It either works until it is killed, or decides and resumes what its parent names.
import { join } from "node:path";
import { createRuntime } from "stepwell";
import { SqliteStore } from "../../dist/stores/sqlite.js";
import { agentsFor } from "./bank.js";

const [role, dir, sabotage] = process.argv.slice(2);
const agents = agentsFor(dir);
const store = await SqliteStore.open(join(dir, "runs.db"));

if (sabotage === "no-intent") {
  const append = store.append.bind(store);
  const forget = (event) => (event.effect === "write" ? { type: "noted", kind: "gap", path: "", at: event.at } : event);
  store.append = (commit) => append({ ...commit, events: commit.events.map(forget) });
}

const runtime = await createRuntime({ store, agents: Object.values(agents) });
process.on("disconnect", () => process.exit());
process.send("ready");

if (role === "worker") {
  void runtime.work({ interval: 20 });
  for (let count = 0; ; count++) await runtime.run(agents.desk, `${process.pid}-${Date.now()}-${count}`);
}

process.on("message", async ({ request, approve }) => {
  const refusal = await runtime.decide(request.id, { approve }).then(
    () => undefined,
    (error) => error.code,
  );
  process.send({ refusal, status: (await runtime.resume(request.runId)).status });
});
