import { checkOptions, invalidOption } from "../agent/checks.ts";
import { type Duration, toMillis } from "../engine/duration.ts";
import type { Runnable, RuntimeOptions } from "../index.ts";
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
  limits?: Partial<Limits>;
  /** How many runs it takes up at once, of those that were left, have woken or come from a scheduler. Default 100; 0 leaves all to workers. */
  concurrency?: number;
  /** How long `close()` lets running runs go on before it puts them down. Default 20 seconds. */
  drain?: Duration;
  /** Whether Studio is served at `/`. Default true. */
  studio?: boolean;
}

/** `body` is in bytes, and `requests` is for each caller in a minute. `runs` and `streams` are at once, for all together. */
export type Limits = typeof LIMITS;

const LIMITS = { body: 2 ** 20, requests: 6000, runs: 2000, streams: 4000 };
const OWN = ["token", "authenticate", "origins", "memory", "webhook", "limits", "concurrency", "drain", "studio"];

/** Checks a server's options, and gives the figures among them with their defaults. */
export function readOptions(options: ServerOptions): { limits: Limits; concurrency: number; drain: number } {
  checkOptions(options, [...RUNTIME_OPTIONS, ...OWN], "a server");
  checkOptions(options.limits ?? {}, Object.keys(LIMITS), "the limits of a server");
  const { agents, token, authenticate, origins = [], concurrency = 100 } = options;
  if (!Array.isArray(agents) || agents.length === 0)
    throw invalidOption("A server needs agents: a list of at least one.");
  // An environment variable that is not set must not leave a server open.
  if ("token" in options && (typeof token !== "string" || !token.trim()))
    throw invalidOption("A server's token is text, and not empty.");
  if ("authenticate" in options && typeof authenticate !== "function")
    throw invalidOption("A server's authenticate is a function.");
  const odd = [origins].flat().find((origin) => !URL.canParse(origin) || new URL(origin).origin !== origin);
  if (odd !== undefined || !Array.isArray(origins))
    throw invalidOption('A server\'s origins are a list such as ["https://app.example.com"].', odd);
  const limits = { ...LIMITS, ...options.limits };
  for (const [name, value] of Object.entries(limits))
    if (!(value >= 1)) throw invalidOption(`A server's limit on ${name} is a number from 1.`, value);
  if (!(concurrency === 0 || concurrency >= 1))
    throw invalidOption("A server's concurrency is 0 or more.", concurrency);
  return { limits, concurrency, drain: toMillis(options.drain ?? "20s", "A server's drain") };
}
