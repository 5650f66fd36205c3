import { Console } from "node:console";
import { once } from "node:events";
import { listenOn } from "../../util/http/listen.ts";
import { addressOf, EXIT, type Flags, usage } from "./flags.ts";
import { withAgents } from "./launch.ts";
import { stopRequested } from "./signals.ts";
import { oneLine, say } from "./terminal.ts";

/** `stepwell mcp`. */
export function serveMcp([file]: string[], flags: Flags): Promise<number> {
  if (flags.port === undefined && flags.host !== undefined) throw usage("--host can only be used with --port.");
  const { port, host, token } = addressOf(flags);
  // On stdio, stdout carries the protocol, and an agent file may well log.
  if (port === undefined) Object.assign(console, new Console(process.stderr));

  return withAgents(file, { ...flags, offersTools: true }, async ({ runtime, store, agents, launch }) => {
    await store.migrate();
    const { openService } = await import("../../features/mcp/service.ts");
    const service = await openService(
      { runtime, store },
      agents,
      { token },
      { tenantId: flags.tenant, userId: flags.user, launch },
    );
    const ends: Promise<unknown>[] = [stopRequested()];
    let place = "on stdio";
    if (port === undefined) {
      service.stdio();
      ends.push(once(process.stdin, "end"));
    } else {
      const fetch = (request: Request) =>
        new URL(request.url).pathname === "/mcp"
          ? service.fetch(request)
          : new Response("MCP is at /mcp.", { status: 404 });
      place = `at ${(await listenOn(fetch, host, port)).url}/mcp`;
    }
    say(`Offering ${oneLine(agents.map(({ name }) => name).join(", "), 200)} ${place}`);
    await Promise.race(ends);
    await runtime.close();
    await service.close();
    return EXIT.done;
  });
}
