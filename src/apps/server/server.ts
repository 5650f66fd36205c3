import { once } from "node:events";
import type { Hono } from "hono";
import { model as modelNamed, runtimeModel } from "../../adapters/providers/names.ts";
import { defaultStore } from "../../adapters/stores/location.ts";
import { openStore } from "../../adapters/stores/open.ts";
import type { Observer } from "../../core/runtime/context.ts";
import { Hub } from "../../core/runtime/watch/hub.ts";
import type { Runnable, Runtime } from "../../index.ts";
import { invalidOption, warn } from "../../util/errors.ts";
import { isLoopback } from "../../util/http/access.ts";
import { type Listener, listenOn } from "../../util/http/listen.ts";
import { checkOptions } from "../../util/options.ts";
import { openRuntime, RUNTIME_OPTIONS } from "../../wiring/runtime.ts";
import { onSignal, STOP } from "../cli/signals.ts";
import { isOpen } from "./access.ts";
import { appFor } from "./app.ts";
import type { Connection } from "./channel.ts";
import { type RequiredDeps, readOptions, type ServerOptions } from "./options.ts";
import { keepIndexing } from "./search-index.ts";
import { Service } from "./service.ts";
import { ThreadWatchers } from "./thread-watchers.ts";
import { checkWebhook, webhookSubscriber } from "./webhooks.ts";

/** The options of `server.listen()`. */
export interface ListenOptions {
  port?: number;
  host?: string;
  /**
   * An app of your own to serve on the port, in which the server is mounted with `app.route()`. It keeps answering while
   * the server drains, and `close()` then closes the port.
   */
  app?: { fetch(request: Request): Response | Promise<Response> };
}

/** A Hono app. Mount it with `app.route()`, pass requests to `fetch`, or call `listen()`. */
export interface Server extends Hono {
  readonly runtime: Runtime;
  /** Starts listening, by default on loopback and port 4800, and resolves to the server's address. */
  listen(options?: ListenOptions): Promise<string>;
  /**
   * Refuses new runs, waits up to `drain` for running runs, then suspends the rest so that another process can resume
   * them.
   */
  close(): Promise<void>;
  /**
   * Calls `close()` on SIGINT or SIGTERM, and resolves once the server has closed, for that or any other reason. A second
   * signal ends the process at once.
   */
  closeOnSignal(): Promise<void>;
}

/** Serves agents over HTTP, with Studio. The server also resumes runs that an earlier process left unfinished. */
export function createServer<Agents extends readonly Runnable[]>(
  options: ServerOptions<Agents> & RequiredDeps<Agents[number]>,
): Promise<Server>;
export async function createServer(options: ServerOptions): Promise<Server> {
  const { capacity, concurrency, drain } = readOptions(options);
  const { agents, memory, webhook, store: given = defaultStore() } = options;
  const onError = options.onError ?? warn;
  if (webhook) checkWebhook(webhook);
  const model = runtimeModel(options.model);
  const threads = new ThreadWatchers();
  const observer: Observer = {
    onStop(run) {
      hub.forget(run.id);
      threads.wake(run.threadId);
    },
  };

  const store = await openStore(given);
  const hub = new Hub(store.feed);
  const channels = new Map<string, Connection>();
  async function closeStore(): Promise<void> {
    await Promise.all([...channels.values()].map((channel) => channel.close?.().catch(onError)));
    if (store !== given) await store.close();
  }
  const fail = (error: unknown) => closeStore().then(() => Promise.reject(error));
  // A channel subscribes as the runtime opens, which is before there is a service.
  let onReady!: (service: Service) => void;
  const ready = new Promise<Service>((resolve) => (onReady = resolve));
  for (const channel of options.channels ?? [])
    channels.set(channel.name, await channel.connect({ store, agents, capacity, ready, onError }).catch(fail));
  const subscribers = [
    ...(webhook ? [webhookSubscriber(webhook, store, onError)] : []),
    ...[...channels.values()].flatMap((channel) => channel.subscribers ?? []),
  ];
  const runtime = await openRuntime(
    {
      ...Object.fromEntries(Object.entries(options).filter(([name]) => RUNTIME_OPTIONS.includes(name))),
      ...{ store, model, onError, observers: [observer, ...(options.observers ?? [])] },
    },
    undefined,
    { modelNamed, hub, subscribers },
  ).catch(fail);

  // After the options have been checked, since a migration locks the previous release out of the store.
  await store.migrate().catch(async (error) => {
    await runtime.close();
    await closeStore();
    throw error;
  });

  const service = new Service({
    runtime,
    store,
    hub,
    threads,
    agents,
    publicAgents: agents.filter(({ name }) => !options.adminOnly?.some((each) => each.name === name)),
    memory,
    capacity,
    concurrency,
    isScheduled: options.scheduler !== undefined,
    launch: options.launch,
    canDecide: options.canDecide,
    onError,
  });
  service.working.catch(options.onWorkerError ?? onError);
  onReady(service);
  const closing = new AbortController();
  void keepIndexing(store, closing.signal, onError);
  const app = appFor(service, options, channels);
  const listeners: Listener[] = [];
  let closed: Promise<void> | undefined;

  async function listen(place: ListenOptions = {}): Promise<string> {
    checkOptions(place, ["port", "host", "app"], "listen()");
    const { port = 4800, host = "127.0.0.1", app: served = app } = place;
    if (typeof served?.fetch !== "function")
      throw invalidOption("The app given to listen() must be a Hono app, or another object with a fetch method.");
    if (isOpen(options) && !isLoopback(host))
      throw invalidOption(
        `The server has no authentication, so anyone could use it at ${host}. Give the server a token or an authenticate hook.`,
        host,
      );
    const listener = await listenOn(served.fetch.bind(served), host, port);
    listeners.push(listener);
    return listener.url;
  }

  async function drainAndClose(): Promise<void> {
    closing.abort();
    await service.close(drain);
    for (const listener of listeners) listener.close();
    await closeStore();
  }

  const close = () => (closed ??= drainAndClose());

  async function closeOnSignal(): Promise<void> {
    if (!closed) {
      const stopListening = onSignal(STOP, () => closing.abort());
      await once(closing.signal, "abort");
      stopListening();
    }
    return close();
  }

  return Object.assign(app, { runtime, listen, close, closeOnSignal });
}
