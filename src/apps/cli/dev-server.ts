// The child process of `stepwell dev`. It loads Stepwell, waits to be told the agent file, and serves it on loopback.

import { once } from "node:events";
import { createRequire } from "node:module";
import { resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { createJiti } from "jiti";
import { instructionFiles } from "../../core/agent/define.ts";
import { messageOf } from "../../util/errors.ts";
import type { LoadRequest, LoadResult } from "./dev-process.ts";
import { serveFile } from "./serve.ts";
import { stopRequested } from "./signals.ts";

const instructions: string[] = [];
instructionFiles.subscribe((file) => instructions.push(file instanceof URL ? fileURLToPath(file) : resolve(`${file}`)));

function answer(result: Omit<LoadResult, "files">): void {
  const modules = Object.keys(createRequire(import.meta.url).cache).filter((path) => !path.includes("node_modules"));
  if (process.connected) process.send?.({ ...result, files: [...modules, ...instructions] });
}

let isServing = false;
const disconnected = once(process, "disconnect").then(() => isServing || process.exit());

/** Called as soon as the server exists. From then on it may be executing runs, which a stop has to wait for. */
async function untilStop(): Promise<void> {
  isServing = true;
  await Promise.race([disconnected, stopRequested()]);
}

// The compiler is loaded by its first use.
createJiti(import.meta.url, { fsCache: false }).transform({ source: "let a: 1", filename: "a.ts", ts: true });
await import("@hono/node-server");
if (!process.connected) process.exit();
process.send?.("ready", () => {});

const [{ file, flags }] = (await once(process, "message")) as [LoadRequest];
try {
  await serveFile(file, flags, async (server) => answer({ url: await server.listen({ port: 0 }) }), untilStop);
} catch (error) {
  if (isServing || process.env.STEPWELL_DEBUG) console.error(error);
  if (!isServing) {
    answer({ error: messageOf(error) });
    await disconnected;
  }
}
// The agent file may have left a connection open.
process.exit();
