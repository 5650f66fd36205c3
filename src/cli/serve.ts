import { once } from "node:events";
import { messageOf } from "../journal/errors.ts";
import { openMemory } from "../memory/index.ts";
import { jsonLogs } from "../otel/logs.ts";
import type { Observer } from "../runtime/core.ts";
import { LAUNCH } from "../runtime/start.ts";
import { createServer, type ServerOptions } from "../server/index.ts";
import { addressOf } from "./address.ts";
import { exportsOf } from "./agent-file.ts";
import { EXIT, type Flags } from "./flags.ts";
import { withAgents } from "./launch.ts";
import { describeRest, oneLine, paint, print, say } from "./terminal.ts";

/** `stepwell serve`. */
export function serve([file]: string[], flags: Flags): Promise<number> {
  return withAgents(file, flags, async ({ store, agents, model, launch, observers }) => {
    const own: Partial<ServerOptions> = Object(file && exportsOf(file)?.server);
    const { port, host, token } = addressOf(flags, Boolean(own.token || own.authenticate));
    const memory = own.memory ?? (await openMemory({ store: flags.store }));
    const logger: Observer = { onRest: (run) => flags.json || say(describeRest(run)) };
    const onError = (error: unknown) =>
      flags.json
        ? print(JSON.stringify({ time: new Date(), level: "error", message: messageOf(error) }))
        : say(`${paint("red", "error:")} ${oneLine(messageOf(error), 800)}`);
    const server = await createServer({
      ...{
        onError,
        memory,
        ...own,
        ...(token && { token }),
        ...(flags.json && { onEvent: jsonLogs(print) }),
        ...(flags.origin && { origins: flags.origin }),
      },
      ...(flags.webhook && { webhook: { url: flags.webhook, secret: process.env.STEPWELL_WEBHOOK_SECRET ?? "" } }),
      ...{ store, agents, model, observers: [logger, ...observers, ...(own.observers ?? [])], [LAUNCH]: launch },
    });
    const stopped = Promise.race([once(process, "SIGINT"), once(process, "SIGTERM")]);
    try {
      const url = await server.listen({ port, host });
      say(
        `Serving ${oneLine(agents.map(({ name }) => name).join(", "), 200)}. Studio is at ${url}, and the API at ${url}/v1.`,
      );
      await stopped;
      say("Letting the runs in hand come to rest. A second Ctrl-C stops at once, and the next start takes them up.");
      for (const signal of ["SIGINT", "SIGTERM"]) process.once(signal, () => void server.runtime.close());
    } finally {
      await server.close();
      if (memory !== own.memory) await memory.close();
    }
    return EXIT.done;
  });
}
