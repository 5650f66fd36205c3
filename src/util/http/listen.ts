import { once } from "node:events";
import type { Server } from "node:http";
import type { AddressInfo } from "node:net";
import { StepwellError } from "../errors.ts";

/** A port that is being listened on. */
export interface Listener {
  url: string;
  /** Also cuts the connections that are open. */
  close(): void;
}

/** Serves a fetch handler on a port. */
export async function listenOn(
  fetch: (request: Request) => Response | Promise<Response>,
  host: string,
  port: number,
): Promise<Listener> {
  const { serve } = await import("@hono/node-server");
  const server = serve({ fetch, hostname: host, port, overrideGlobalObjects: false }) as Server;
  return { url: await urlOnceListening(server, host, port), close: () => server.close().closeAllConnections() };
}

/** Waits for a server that was told to listen on `port` of `host`, and resolves to its address. */
export async function urlOnceListening(server: Server, host: string, port: number): Promise<string> {
  await once(server, "listening").catch((cause) => {
    const message = `The server cannot listen on port ${port} of ${host} (${cause.code}). Choose another port.`;
    throw new StepwellError("port_unavailable", message, { cause });
  });
  return `http://${host.includes(":") ? `[${host}]` : host}:${(server.address() as AddressInfo).port}`;
}
