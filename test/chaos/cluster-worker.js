// One Temporal worker.
import { createRuntime } from "stepwell";
import { temporal } from "stepwell/temporal";
import { becomeOwnMachine } from "../support/own-machine.js";
import { tellerFor } from "./bank.js";
import { storeFor } from "./sabotage.js";

const [dir, url, address, sabotage] = process.argv.slice(2);
becomeOwnMachine();
const options = { store: await storeFor(url, sabotage), scheduler: temporal({ address }), agents: [tellerFor(dir)] };
const runtime = await createRuntime({ ...options, onError: () => {} });
process.on("disconnect", () => process.exit());
await runtime.work({ concurrency: 15 });
