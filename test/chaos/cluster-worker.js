// One Temporal worker. It counts as a machine of its own, so nobody can see that it has died before its lease runs out.
import { systemHost } from "../../dist/engine/host.js";
import { openRuntime } from "../../dist/runtime/create.js";
import { temporal } from "../../dist/temporal/index.js";
import { tellerFor } from "./bank.js";
import { storeFor } from "./sabotage.js";

const [dir, url, address, sabotage] = process.argv.slice(2);
const host = { ...systemHost(), worker: { machine: `machine-${process.pid}`, pid: process.pid }, isDead: () => false };
const options = { store: await storeFor(url, sabotage), scheduler: temporal({ address }), agents: [tellerFor(dir)] };
const runtime = await openRuntime({ ...options, onError: () => {} }, host);
process.on("disconnect", () => process.exit());
await runtime.work({ concurrency: 15 });
