import { resolve } from "node:path";
import { StepwellError } from "../journal/errors.ts";
import { defaultStore, isPostgres, pathOf, withoutSecrets } from "../stores/location.ts";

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
  json?: boolean;
  by?: string;
  reason?: string;
  input?: string;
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
  /** Not a flag: no model is about to be called, so none needs its key. */
  isOffline?: boolean;
  export?: string | true;
  turn?: string;
  instructions?: string;
  result?: string[];
  liveWrites?: boolean;
  strict?: boolean;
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
}

/** The store of a command without `--store`, in the user's shell. */
export const USUAL_STORE = defaultStore();

/** Puts the memory that an agent file opens with its runs, whichever folder a resumed run moves to and whatever `.env` the file loads. */
export function makeDefault(store: string): void {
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
  return `${prefix}stepwell ${words}${store === USUAL_STORE ? "" : ` --store ${quote(withoutSecrets(store))}`}`;
}

/** A word that a shell takes as it is. */
export const quote = (word: string): string =>
  /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
