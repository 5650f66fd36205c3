import { type Duration, toMillis } from "../engine/duration.ts";
import { invalidOption } from "../journal/errors.ts";
import { didYouMean } from "../tool/suggest.ts";

/** Totals for a run, with its sub-agents and over its restarts. Reaching one pauses the run. `Infinity` lifts one. */
export interface Limits {
  /** Requests to a model. An agent's default is 25. */
  turns?: number;
  toolCalls?: number;
  /** Input and output tokens together. */
  tokens?: number;
  /** Dollars. Every model in the run must have a known price. */
  usd?: number;
  /** Time spent running. Pauses do not count. */
  time?: Duration;
}

export type LimitName = keyof Limits;

/** Limits as numbers, with time in milliseconds. */
export type Caps = Partial<Record<LimitName, number>>;

const NAMES: readonly string[] = ["turns", "toolCalls", "tokens", "usd", "time"] satisfies LimitName[];

/** JSON has no Infinity, so this stands for it. */
export const UNLIMITED = Number.MAX_SAFE_INTEGER;

/** Reads limits, and refuses what would quietly limit nothing. */
export function toCaps(limits: Limits): Caps {
  const caps: Caps = {};
  for (const [name, given] of Object.entries(limits)) {
    if (!NAMES.includes(name)) {
      const message = `There is no limit "${name}".${didYouMean(name, NAMES)} The limits are ${NAMES.join(", ")}.`;
      throw invalidOption(message, name);
    }
    if (given === undefined) continue;
    const value = name === "time" ? toMillis(given, "The time limit") : given;
    if (typeof value !== "number" || !(value >= 0)) {
      throw invalidOption(`The ${name} limit must be a number from 0, not ${JSON.stringify(String(given))}.`, value);
    }
    caps[name as LimitName] = Math.min(value, UNLIMITED);
  }
  return caps;
}

/** An amount of a limit, in words. */
export function amountOf(name: string, value: number): string {
  if (name === "usd") return `$${Number(value.toPrecision(3))}`;
  if (name === "time") return `${Number((value / 1000).toFixed(1))} s`;
  return `${Math.round(value)} ${(name === "toolCalls" ? "tool calls" : name).slice(0, value === 1 ? -1 : undefined)}`;
}
