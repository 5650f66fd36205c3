import { checkOptions } from "../agent/checks.ts";
import { type Duration, toMillis } from "../engine/duration.ts";
import { checkToken } from "../http/access.ts";
import type { Runnable, RuntimeOptions } from "../index.ts";
import { invalidOption } from "../journal/errors.ts";
import type { Memory } from "../memory/index.ts";
import { RUNTIME_OPTIONS } from "../runtime/create.ts";
import type { AccessOptions } from "./access.ts";
import type { WebhookOptions } from "./webhooks.ts";

/** What a server is made of: a runtime's options, and its own. */
export interface ServerOptions extends RuntimeOptions, AccessOptions {
  /** What it serves. The first is the default. */
  agents: readonly Runnable[];
  /** Shown under `/v1/memory`. */
  memory?: Memory;
  webhook?: WebhookOptions;
  /** How much it takes on. */
  capacity?: Partial<Capacity>;
  /** How many runs it takes up at once, of those that were left, have woken or come from a scheduler. Default 100; 0 leaves all to workers. */
  concurrency?: number;
  /** How long `close()` lets running runs go on before it puts them down. Default 20 seconds. */
  drain?: Duration;
  /** The path that it is served under, such as `"/agents"`, if requests come with that still on them. */
  basePath?: string;
  /** Whether Studio is served at `/`. Default true. */
  studio?: boolean;
}

/** `requestsPerMinute` is for each caller. `runs` and `streams` are at once, for all together. */
export type Capacity = typeof CAPACITY;

const CAPACITY = { bodyBytes: 2 ** 20, requestsPerMinute: 6000, runs: 2000, streams: 4000 };
const OWN = [
  "token",
  "authenticate",
  "origins",
  "memory",
  "webhook",
  "capacity",
  "concurrency",
  "drain",
  "studio",
  "basePath",
];

/** Checks a server's options, and gives the figures among them with their defaults. */
export function readOptions(options: ServerOptions): { capacity: Capacity; concurrency: number; drain: number } {
  checkOptions(options, [...RUNTIME_OPTIONS, ...OWN], "a server");
  checkOptions(options.capacity ?? {}, Object.keys(CAPACITY), "the capacity of a server");
  const { agents, authenticate, origins = [], concurrency = 100 } = options;
  if (!Array.isArray(agents) || agents.length === 0)
    throw invalidOption("A server needs agents: a list of at least one.");
  checkToken(options);
  if ("authenticate" in options && typeof authenticate !== "function")
    throw invalidOption("A server's authenticate is a function.");
  const odd = [origins].flat().find((origin) => !URL.canParse(origin) || new URL(origin).origin !== origin);
  if (odd !== undefined || !Array.isArray(origins))
    throw invalidOption('A server\'s origins are a list such as ["https://app.example.com"].', odd);
  if (!/^(\/[\w.~-]+)*\/?$/.test(options.basePath ?? ""))
    throw invalidOption('A server\'s basePath is a path such as "/agents".', options.basePath);
  const capacity = { ...CAPACITY, ...options.capacity };
  for (const [name, value] of Object.entries(capacity))
    if (!(value >= 1)) throw invalidOption(`A server's capacity.${name} is a number from 1.`, value);
  if (!(concurrency === 0 || concurrency >= 1))
    throw invalidOption("A server's concurrency is 0 or more.", concurrency);
  return { capacity, concurrency, drain: toMillis(options.drain ?? "20s", "A server's drain") };
}
