// One process on the store. It either works until it is killed, or decides and resumes what its parent names.
import { join } from "node:path";
import { createRuntime } from "stepwell";
import { agentsFor } from "./bank.js";
import { storeFor } from "./sabotage.js";

const [role, dir, sabotage] = process.argv.slice(2);
const agents = agentsFor(dir);
const store = await storeFor(join(dir, "runs.db"), sabotage);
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
