import type { DataOf, DepsOf } from "../../core/tool/needs.ts";
import type { Memory } from "../../features/memory/index.ts";
import type { Runnable, RuntimeOptions } from "../../index.ts";
import { type Duration, toMillis } from "../../util/duration.ts";
import { invalidOption } from "../../util/errors.ts";
import { checkToken } from "../../util/http/access.ts";
import type { JsonObject } from "../../util/json.ts";
import { checkOptions } from "../../util/options.ts";
import { RUNTIME_OPTIONS } from "../../wiring/runtime.ts";
import type { AccessOptions } from "./access.ts";
import { CAPACITY, type Capacity } from "./capacity.ts";
import type { Channel } from "./channel.ts";
import type { WebhookOptions } from "./webhooks.ts";

/** The options of `createServer`: a runtime's options, and the server's own. */
export interface ServerOptions<Agents extends readonly Runnable[] = readonly Runnable[]>
  extends RuntimeOptions<Agents>,
    AccessOptions<DataOf<Agents[number]>> {
  /** The agents and workflows to serve. The first is the default. */
  agents: Agents;
  /** Those of `agents` that only an admin can list, start and resume. Schedules and your own code can still start them. */
  adminOnly?: readonly Runnable[];
  /** The memory to expose under `/v1/memory`. */
  memory?: Memory;
  webhook?: WebhookOptions;
  /**
   * Integrations through which people send messages and decide requests, from `stepwell/channels`. Each is served at
   * `/channels/<name>`.
   */
  channels?: readonly Channel[];
  /** Limits on request size, request rate, runs and streams. */
  capacity?: Partial<Capacity>;
  /**
   * How many orphaned, due or scheduled runs the server executes at once. Default 100. With 0, it leaves them all to
   * workers.
   */
  concurrency?: number;
  /** How long `close()` waits for running runs before it suspends them. Default 20 seconds. */
  drain?: Duration;
  /** The path prefix, such as `"/agents"`, if requests arrive with the prefix still on them. */
  basePath?: string;
  /** Whether Studio is served at `/`. Default true. */
  studio?: boolean;
  /** Called if an error stops the loop that picks up orphaned, due and scheduled runs. Default: `onError`. */
  onWorkerError?(error: unknown): void;
  /**
   * JSON that is stored with each run that the server starts or forks, like a run's `launch` option. No request can set
   * it.
   */
  launch?: JsonObject;
}

/** No request can carry `deps`, so a server whose agents need some must have the function. */
export type RequiredDeps<Agent> = undefined extends DepsOf<Agent> ? unknown : { deps: unknown };

/** An agent file's `server` export. Write `satisfies ServerConfig<typeof myAgent>` to check its `deps` and `data`. */
export type ServerConfig<Agent extends Runnable = Runnable> = Omit<
  ServerOptions<readonly Agent[]>,
  "agents" | "store"
> &
  RequiredDeps<Agent>;

const OWN = [
  "token",
  "authenticate",
  "canDecide",
  "adminOnly",
  "origins",
  "memory",
  "webhook",
  "channels",
  "capacity",
  "concurrency",
  "drain",
  "studio",
  "basePath",
  "onWorkerError",
  "launch",
];

/** Validates a server's options, and returns the numeric ones with their defaults. */
export function readOptions(options: ServerOptions): { capacity: Capacity; concurrency: number; drain: number } {
  checkOptions(options, [...RUNTIME_OPTIONS, ...OWN], "a server");
  checkOptions(options.capacity ?? {}, Object.keys(CAPACITY), "the capacity of a server");
  const { agents, origins = [], concurrency = 100 } = options;
  if (!Array.isArray(agents) || agents.length === 0)
    throw invalidOption("A server needs agents: a list of at least one.");
  const { adminOnly = [] } = options;
  if (!Array.isArray(adminOnly) || !adminOnly.every((each) => agents.some(({ name }) => name === each?.name)))
    throw invalidOption("A server's adminOnly must be a list of agents and workflows that are also in its agents.");
  checkToken(options);
  checkChannels(options.channels ?? []);
  for (const hook of ["authenticate", "canDecide"] as const)
    if (hook in options && typeof options[hook] !== "function")
      throw invalidOption(`A server's ${hook} is a function.`);
  const odd = [origins].flat().find((origin) => !URL.canParse(origin) || new URL(origin).origin !== origin);
  if (odd !== undefined || !Array.isArray(origins))
    throw invalidOption('A server\'s origins must be a list such as ["https://app.example.com"].', odd);
  if (!/^(\/[\w.~-]+)*\/?$/.test(options.basePath ?? ""))
    throw invalidOption('A server\'s basePath must be a path such as "/agents".', options.basePath);
  const capacity = { ...CAPACITY, ...options.capacity };
  for (const [name, value] of Object.entries(capacity))
    if (!(value >= 1)) throw invalidOption(`A server's capacity.${name} must be a number of at least 1.`, value);
  if (!(concurrency === 0 || concurrency >= 1))
    throw invalidOption("A server's concurrency must be 0 or more.", concurrency);
  return { capacity, concurrency, drain: toMillis(options.drain ?? "20s", "A server's drain") };
}

function checkChannels(channels: readonly Channel[]): void {
  if (!Array.isArray(channels) || channels.some((each) => typeof each?.connect !== "function"))
    throw invalidOption("A server's channels must be a list, as in channels: [slack({ … })].");
  const twin = channels.find(({ name }, index) => channels.findIndex((other) => other.name === name) < index);
  if (twin) throw invalidOption(`Two channels are named "${twin.name}". Give each a name of its own.`, twin.name);
}
