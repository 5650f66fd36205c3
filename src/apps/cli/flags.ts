import { readFileSync, statSync } from "node:fs";
import { resolve } from "node:path";
import { defaultStore, isPostgres, pathOf, withoutSecrets } from "../../adapters/stores/location.ts";
import { StepwellError } from "../../util/errors.ts";
import { isLoopback } from "../../util/http/access.ts";

/** The flags of all commands. Each command has some of them. */
export interface Flags {
  store: string;
  model?: string;
  baseUrl?: string;
  price?: string;
  thread?: string;
  user?: string;
  all?: boolean;
  name?: string;
  agent?: string;
  allowWrites?: boolean;
  allowCommands?: boolean;
  allowNetwork?: boolean;
  mount?: string[];
  continue?: boolean;
  always?: boolean;
  /** Not a flag: without an agent file, the agent is the chat's assistant. */
  isChat?: boolean;
  json?: boolean;
  tenant?: string;
  since?: string;
  format?: string;
  by?: string;
  role?: string;
  revision?: string;
  note?: string;
  reason?: string;
  input?: string;
  key?: string;
  keepFor?: string;
  limit?: string;
  prompt?: string;
  concurrency?: string;
  mcp?: string;
  port?: string;
  host?: string;
  /** Not a flag: the file's `tools` are loaded too. */
  offersTools?: boolean;
  each?: string;
  out?: string;
  again?: boolean;
  retry?: boolean;
  repeatWrites?: boolean;
  /** Not a flag: no model is about to be called, so none needs its key. */
  isOffline?: boolean;
  export?: string | true;
  turn?: string;
  instructions?: string;
  result?: string[];
  liveWrites?: boolean;
  strict?: boolean;
  live?: boolean;
  maxUsd?: string;
  maxTokens?: string;
  data?: string;
  sample?: string;
  trials?: string;
  readOnly?: boolean;
  judgeModel?: string;
  baseline?: string;
  tolerance?: string;
  report?: string[];
  origin?: string[];
  webhook?: string;
  temporal?: string;
  drain?: string;
  install?: boolean;
  id?: string;
  cron?: string;
  timeZone?: string;
  at?: string;
}

/** The store of a command without `--store`, in the user's shell. */
export const DEFAULT_STORE = defaultStore();

/**
 * Makes memory that an agent file opens use the command's store, even if the folder changes or the file loads a `.env`.
 */
export function setDefaultStore(store: string): void {
  process.env.STEPWELL_STORE = isPostgres(store) || store === ":memory:" ? store : resolve(pathOf(store));
}

/** The exit statuses. */
export const EXIT = { done: 0, failed: 1, usage: 2, paused: 3 } as const;

/** The error for a command that was used wrongly. */
export const usage = (message: string): StepwellError => new StepwellError("usage", message);

/** A flag's value as a whole number from 1. */
export function count(text: string | undefined, flag: string): number {
  if (/^[1-9]\d{0,8}$/.test(text ?? "")) return Number(text);
  throw usage(`${flag} takes a whole number from 1, not "${text}".`);
}

/** The value of `--price`. */
export function priceOf(text: string | undefined): { input: number; output: number } | undefined {
  if (text === undefined) return undefined;
  const [, input, output] = /^(\d+(?:\.\d+)?)\/(\d+(?:\.\d+)?)$/.exec(text) ?? [];
  if (input && output) return { input: Number(input), output: Number(output) };
  throw usage(`--price takes the dollars for a million input and output tokens, as in 3/15. Not "${text}".`);
}

/** A command for the user to type next, on the same store. */
export function nextCommand(words: string, { store }: Pick<Flags, "store">): string {
  const prefix = process.env.npm_execpath ? "npx " : "";
  return `${prefix}stepwell ${words}${store === DEFAULT_STORE ? "" : ` --store ${quote(withoutSecrets(store))}`}`;
}

/** Quotes a word for a POSIX shell, if it needs quoting. */
export const quote = (word: string): string =>
  /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;

/** Refuses to overwrite a file that is not an earlier report or recording. */
export function checkOverwrite(file: string, kind: "report" | "recording"): void {
  if (!statSync(file, { throwIfNoEntry: false })?.size) return;
  const start = statSync(file).isFile() ? readFileSync(file).subarray(0, 200).toString() : "";
  if (!new RegExp(`stepwell\\W+${kind}`, "i").test(start))
    throw usage(`${file} exists, and is no ${kind}. Give another name.`);
}

/**
 * The address to serve on, and the token to require. An address other than loopback needs a token, unless the server
 * `isGuarded` in another way.
 */
export function addressOf(
  { port, host = "127.0.0.1" }: Flags,
  isGuarded = false,
): { port: number | undefined; host: string; token: string | undefined } {
  const token = process.env.STEPWELL_TOKEN?.trim();
  if (port !== undefined && !(/^\d{1,5}$/.test(port) && Number(port) < 65_536))
    throw usage(`--port takes a number up to 65535, not "${port}".`);
  if (!isLoopback(host) && !token && !isGuarded)
    throw usage(`Anyone could use it at ${host}. Set STEPWELL_TOKEN to the bearer token that they must send.`);
  return { port: port === undefined ? undefined : Number(port), host, token };
}
