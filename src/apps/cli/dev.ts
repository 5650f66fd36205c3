// `stepwell dev`. This process owns the port, and passes requests to a child process that serves the agent file. After a
// save, a new child takes over. A process of its own for each version frees whatever the user's code had opened.

import { createServer, type IncomingMessage, request, type ServerResponse } from "node:http";
import { urlOnceListening } from "../../util/http/listen.ts";
import { defaultAgentFile } from "./agent-file.ts";
import { Reloader } from "./dev-reloader.ts";
import { addressOf, EXIT, type Flags, usage } from "./flags.ts";
import { onSignal, STOP, stopRequested } from "./signals.ts";
import { say } from "./terminal.ts";

/** `stepwell dev`. */
export async function dev([file = defaultAgentFile()]: string[], flags: Flags): Promise<number> {
  if (flags.store === ":memory:")
    throw usage("A store in memory would lose its threads at every reload. Give --store a file.");
  // Only the child can tell whether the file authenticates callers, so it checks the host.
  const { port = 4800, host } = addressOf(flags, true);
  const reloader = new Reloader(file, flags);
  const front = createServer(async (incoming, outgoing) => {
    const target = await reloader.url();
    // Studio stays open, but nothing is done by code that the user believes to have replaced.
    if (target && !(reloader.isStale && incoming.method === "POST")) forward(incoming, outgoing, target);
    else refuse(outgoing, target ? 409 : 503);
  });
  const url = await urlOnceListening(front.listen(port, host), host, port);
  say(`Studio is at ${url}, and the API at ${url}/v1. Saving a file reloads the agents. Ctrl-C stops.`);
  reloader.start();
  await stopRequested();
  say("Waiting for running runs to pause or end. A second Ctrl-C stops at once.");
  onSignal(STOP, () => reloader.kill());
  front.close();
  await reloader.close();
  return EXIT.done;
}

/** The error itself may quote the source, and this caller has not been authenticated. */
function refuse(outgoing: ServerResponse, status: number): void {
  const message = "The latest version of the agents has not loaded. The terminal of stepwell dev shows why.";
  outgoing.writeHead(status, { "content-type": "application/json" });
  outgoing.end(JSON.stringify({ error: { code: "not_loaded", message } }));
}

/** Passes a request on. The child sees where it came from, because an open server accepts only loopback. */
function forward(incoming: IncomingMessage, outgoing: ServerResponse, url: string): void {
  if (outgoing.destroyed) return;
  const unavailable = () => (outgoing.headersSent ? outgoing.destroy() : refuse(outgoing, 503));
  const { method, url: path, headers, socket } = incoming;
  const hops = [headers["x-forwarded-for"] ?? [], socket.remoteAddress].flat().join(", ");
  const passed = request(url, { method, path, headers: { ...headers, "x-forwarded-for": hops } }, (reply) => {
    outgoing.writeHead(Number(reply.statusCode), reply.headers).flushHeaders();
    reply.on("error", unavailable).pipe(outgoing);
  });
  incoming.pipe(passed.on("error", unavailable));
  outgoing.on("close", () => outgoing.writableFinished || passed.destroy());
}
