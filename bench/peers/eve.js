import { Client } from "eve/client";
import { serve } from "./built-server.js";

/** eve's default for self-hosting: its built server on SQLite, with a step for each turn. A run is a new session. */
export async function open(job, { store }) {
  const client = new Client({ baseUrl: await serve("eve", job, store) });
  await client.health();
  async function run() {
    const { delivery } = await client.sessions.create({ message: "Go." });
    const { reply, error } = await delivery.result();
    if (error) throw new Error(error.message);
    return reply;
  }
  return { run };
}
