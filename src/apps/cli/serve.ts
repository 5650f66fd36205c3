import { jsonLogs } from "../../adapters/otel/logs.ts";
import { isPostgres, withoutSecrets } from "../../adapters/stores/location.ts";
import { temporal } from "../../adapters/temporal/index.ts";
import { openMemory } from "../../features/memory/index.ts";
import type { Run } from "../../index.ts";
import { messageOf } from "../../util/errors.ts";
import { createServer, type Server, type ServerOptions } from "../server/index.ts";
import { exportsOf } from "./agent-file.ts";
import { addressOf, count, EXIT, type Flags, usage } from "./flags.ts";
import { nextSteps } from "./follow.ts";
import { type Loaded, withAgents } from "./launch.ts";
import { onSignal, STOP, stopRequested } from "./signals.ts";
import { describeRun, oneLine, paint, print, say } from "./terminal.ts";

const namesOf = ({ agents }: Loaded) => oneLine(agents.map(({ name }) => name).join(", "), 200);

const viaTemporal = ({ scheduler }: ServerOptions) => (scheduler ? ", through Temporal" : "");

/** `stepwell serve`. */
export function serve([file]: string[], flags: Flags): Promise<number> {
  return serveFile(file, flags, async (server, address, what) => {
    const url = await server.listen(address);
    say(`Serving ${what}. Studio is at ${url}, and the API at ${url}/v1.`);
  });
}

/** Makes a server of an agent file, has `listen` put it on a port, and keeps it until `untilStop` resolves. */
export function serveFile(
  file: string | undefined,
  flags: Flags,
  listen: (server: Server, address: { port?: number; host: string }, what: string) => Promise<void>,
  untilStop = signalled,
): Promise<number> {
  checkStore(flags);
  return withAgents(file, flags, async (loaded) => {
    const options = optionsOf(file, flags, loaded, (run) => [describeRun(run)]);
    const { port, host, token } = addressOf(flags, Boolean(options.token || options.authenticate));
    const memory = options.memory ?? (await openMemory({ store: flags.store }));
    const own = { memory, ...(token && { token }), ...(flags.origin && { origins: flags.origin }) };
    const begin = (server: Server) => listen(server, { port, host }, `${namesOf(loaded)}${viaTemporal(options)}`);
    return untilStopped({ ...options, ...own }, begin, untilStop).finally(
      () => memory === options.memory || memory.close(),
    );
  });
}

/** `stepwell worker`, which is a server that does not listen. */
export function worker([file]: string[], flags: Flags): Promise<number> {
  if (flags.concurrency !== undefined) count(flags.concurrency, "--concurrency");
  checkStore(flags);
  return withAgents(file, flags, (loaded) => {
    const options = optionsOf(file, flags, loaded, (run) => [describeRun(run), ...workerNextSteps(run, flags)]);
    const own = { agents: [...loaded.agents, ...loaded.batches], concurrency: options.concurrency || 10 };
    return untilStopped({ ...options, ...own }, async () =>
      say(
        `Working on the runs of ${namesOf(loaded)} in ${withoutSecrets(flags.store)}${viaTemporal(options)}. Ctrl-C stops.`,
      ),
    );
  });
}

/** Runs before the store is opened, because opening it would create a file. */
function checkStore({ temporal, store }: Flags): void {
  if (temporal !== undefined && !isPostgres(store))
    throw usage("--temporal needs a store that all workers share. Set STEPWELL_STORE to a postgres:// URL.");
}

/** A sleeping or suspended run needs no command, since a worker will pick it up. */
function workerNextSteps(run: Run, flags: Flags): string[] {
  const { status, error, requests, wakeAt = 0 } = run;
  if (status !== "paused" || error || requests.length > 0 || run.signals) return nextSteps(run, flags);
  // It only waits for a run that reports its calls.
  if (run.background && run.wakeAt === undefined) return [];
  return [
    wakeAt > Date.now() ? `It sleeps until ${new Date(wakeAt).toISOString()}.` : "It is left for the next worker.",
  ];
}

/** The file's `server` export, with the flags over it. */
function optionsOf(
  file: string | undefined,
  flags: Flags,
  loaded: Loaded,
  linesOf: (run: Run) => string[],
): ServerOptions {
  const { store, agents, accounting, launch } = loaded;
  const { concurrency, drain, webhook, json } = flags;
  const own = ((file && exportsOf(file)?.server) || {}) as Partial<ServerOptions>;
  const onStop = (run: Run) => json || linesOf(run).map((line) => say(line));
  const onError = (error: unknown) =>
    json
      ? print(JSON.stringify({ time: new Date(), level: "error", message: messageOf(error) }))
      : say(`${paint("red", "error:")} ${oneLine(messageOf(error), 800)}`);
  return {
    onError,
    ...own,
    ...(json && { onEvent: jsonLogs({ write: print }) }),
    ...(webhook && { webhook: { url: webhook, secret: process.env.STEPWELL_WEBHOOK_SECRET ?? "" } }),
    ...(flags.temporal !== undefined && { scheduler: temporal({ address: flags.temporal }) }),
    ...(concurrency !== undefined && { concurrency: concurrency === "0" ? 0 : count(concurrency, "--concurrency") }),
    ...(drain !== undefined && { drain }),
    ...{
      store,
      agents,
      ...accounting,
      observers: [{ onStop }, ...loaded.observers, ...(own.observers ?? [])],
      launch,
    },
  };
}

async function signalled(): Promise<void> {
  await stopRequested();
  say(
    "Waiting for running runs to pause or end. A second Ctrl-C stops at once, and another worker or the next start picks them up.",
  );
}

async function untilStopped(
  options: ServerOptions,
  begin: (server: Server) => Promise<void>,
  untilStop = signalled,
): Promise<number> {
  let fail!: (error: unknown) => void;
  const failed = new Promise<{ error: unknown }>((resolve) => (fail = (error) => resolve({ error })));
  const onWorkerError = (error: unknown) => {
    fail(error);
    options.onWorkerError?.(error);
  };
  const server = await createServer({ ...options, onWorkerError });
  const stopped = Promise.race([untilStop(), failed]);
  try {
    await begin(server);
    const reason = await stopped;
    if (reason) throw reason.error;
    const stopNow = () => {
      // Suspending runs needs the store, which may be unreachable.
      setTimeout(() => process.exit(EXIT.failed), 4000).unref();
      void server.runtime.close();
    };
    onSignal(STOP, stopNow);
  } finally {
    await server.close();
  }
  return EXIT.done;
}
