import type { Subscriber } from "../../core/runtime/notifier.ts";
import type { Runnable, Store } from "../../index.ts";
import type { Capacity } from "./capacity.ts";
import type { Service } from "./service.ts";

/**
 * An integration through which people send messages and decide requests, for a server's `channels`. Pass it on, but do
 * not call or implement `connect`: it may change in any release.
 */
export interface Channel {
  /** The channel is served at `/channels/<name>`. */
  readonly name: string;
  connect(host: ChannelHost): Promise<Connection>;
}

/** What a server gives a channel. */
export interface ChannelHost {
  store: Store;
  agents: readonly Runnable[];
  capacity: Capacity;
  /** Resolves once the server has started. */
  ready: Promise<Service>;
  onError(error: unknown): void;
}

/** A channel on one server. The server does not authenticate its requests. */
export interface Connection {
  methods: readonly ("GET" | "POST")[];
  /** What follows the channel's name in its route. */
  path: "" | "/:id";
  handle(request: Request, id: string): Promise<Response>;
  subscribers?: readonly Subscriber[];
  /** Called after the runtime has closed, and before the store does. */
  close?(): Promise<void>;
}
