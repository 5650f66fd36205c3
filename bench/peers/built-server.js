import { once } from "node:events";
import { mkdirSync } from "node:fs";
import { createServer } from "node:net";
import { modelOf } from "../job.js";

async function freePort() {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address();
  await once(server.close(), "close");
  return port;
}

/**
 * Starts the production build of the app in the folder `name`, and returns its URL. The server runs in this process,
 * so that all of its CPU and memory count. It finds the job in `globalThis.bench`, and keeps its data under `store`.
 */
export async function serve(name, job, store) {
  const port = await freePort();
  const url = `http://127.0.0.1:${port}`;
  globalThis.bench = { model: modelOf(job), work: job.work };
  Object.assign(process.env, { NODE_ENV: "production", HOST: "127.0.0.1", PORT: port, WORKFLOW_LOCAL_BASE_URL: url });
  mkdirSync(store);
  process.chdir(store);
  await import(`./${name}/.output/server/index.mjs`);
  return url;
}
