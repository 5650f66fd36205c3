import type { Hono } from "hono";
import { checkOptions } from "../agent/checks.ts";
import { isLoopback } from "../http/access.ts";
import { type Listener, listenOn } from "../http/listen.ts";
import type { Runtime } from "../index.ts";
import { invalidOption, warn } from "../journal/errors.ts";
import { isOver } from "../journal/events.ts";
import type { JsonObject } from "../journal/json.ts";
import { findRun } from "../journal/look-up.ts";
import { model as modelNamed } from "../names.ts";
import type { Observer } from "../runtime/core.ts";
import { openRuntime, openStore, RUNTIME_OPTIONS } from "../runtime/create.ts";
import { LAUNCH } from "../runtime/start.ts";
import { Hub } from "../runtime/watch/hub.ts";
import { defaultStore } from "../stores/location.ts";
import { isOpen } from "./access.ts";
import { appFor } from "./app.ts";
import { withoutStack } from "./errors.ts";
import { readOptions, type ServerOptions } from "./options.ts";
import { Service } from "./service.ts";
import { Webhooks } from "./webhooks.ts";

/** A Hono app, to be mounted with `app.route()`, handed requests through `fetch`, or put on a port of its own. */
export interface Server extends Hono {
  readonly runtime: Runtime;
  /** Serves on loopback, unless told otherwise, and resolves to its address. Default port 4800. */
  listen(options?: { port?: number; host?: string }): Promise<string>;
  /** Takes no more runs, lets those in hand go on for the time of `drain`, and puts the rest down for the next start. */
  close(): Promise<void>;
}

/** Set by a front end that should stop when the server can take up no more runs. */
export const HALTED: unique symbol = Symbol.for("stepwell.halted");

/** Serves agents over HTTP, with Studio. It also takes up the runs that an earlier process has left. */
export async function createServer(
  options: ServerOptions & { [LAUNCH]?: JsonObject; [HALTED]?: (error: unknown) => void },
): Promise<Server> {
  const { capacity, concurrency, drain } = readOptions(options);
  const { agents, memory, store: given = defaultStore() } = options;
  const onError = options.onError ?? warn;
  const webhooks = options.webhook && new Webhooks(options.webhook, onError);
  const model = options.model === undefined ? undefined : modelNamed(options.model);
  const observer: Observer = {
    onRest(run) {
      hub.rest(run.id);
      if (isOver(run.status)) webhooks?.send(`run_${run.id}_${run.updatedAt}`, "run.finished", withoutStack(run));
    },
  };

  const store = await openStore(given);
  const hub = new Hub(store.feed);
  const closeStore = async () => (store === given ? undefined : store.close());
  const runtime = await openRuntime(
    {
      ...Object.fromEntries(Object.entries(options).filter(([name]) => RUNTIME_OPTIONS.includes(name))),
      ...{ store, model, onError, observers: [observer, ...(options.observers ?? [])] },
      async onRequest(request) {
        const { agent, userId, threadId } = (webhooks && (await findRun(store, request.runId))) ?? {};
        webhooks?.send(`request_${request.id}`, "request.opened", { ...request, run: { agent, userId, threadId } });
        return options.onRequest?.(request);
      },
    },
    undefined,
    { modelNamed, hub },
  ).catch((error) => closeStore().then(() => Promise.reject(error)));

  const [launch, isScheduled] = [options[LAUNCH], options.scheduler !== undefined];
  const service = new Service({
    runtime,
    store,
    hub,
    agents,
    memory,
    capacity,
    concurrency,
    isScheduled,
    launch,
    onError,
  });
  service.working.catch(options[HALTED] ?? onError);
  const app = appFor(service, options);
  const listeners: Listener[] = [];
  let closed: Promise<void> | undefined;

  async function listen(place: { port?: number; host?: string } = {}): Promise<string> {
    checkOptions(place, ["port", "host"], "listen()");
    const { port = 4800, host = "127.0.0.1" } = place;
    if (isOpen(options) && !isLoopback(host))
      throw invalidOption(`Anyone could use it at ${host}. Give the server a token or an authenticate hook.`, host);
    const listener = await listenOn(app.fetch, host, port);
    listeners.push(listener);
    return listener.url;
  }

  async function close(): Promise<void> {
    await service.close(drain);
    for (const listener of listeners) listener.close();
    await Promise.all([webhooks?.close(), closeStore()]);
  }

  return Object.assign(app, { runtime, listen, close: () => (closed ??= close()) });
}
