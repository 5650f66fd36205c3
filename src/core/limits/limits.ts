import type { Duration } from "../../util/duration.ts";
import { toMillis } from "../../util/duration.ts";
import { invalidOption } from "../../util/errors.ts";
import { didYouMean } from "../../util/suggest.ts";
import { never } from "../engine/execution.ts";
import type { Scope } from "../engine/scope.ts";
import type { Step } from "../engine/step.ts";
import type { Place, StoredDecision } from "../journal/events.ts";
import type { Ledger, Tally } from "../thread/ledger.ts";
import { note } from "../thread/records.ts";
import type { Cost } from "../thread/values.ts";
import type { RateLimit } from "../tool/tool.ts";
import { BudgetRequest } from "./budget-request.ts";

/**
 * Limits for a whole run, including its sub-agents and across restarts. Reaching a limit pauses the run. `Infinity`
 * removes a limit.
 */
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
      throw invalidOption(
        `The ${name} limit must be a number of at least 0, not ${JSON.stringify(String(given))}.`,
        value,
      );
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

/** The milliseconds until one more call is within a rate limit: 0 if it is now, `Infinity` if never. */
export function rateLimitWait({ calls, per }: RateLimit, times: readonly number[] = [], now: number): number {
  if (times.length < calls) return 0;
  if (per === undefined || calls === 0) return Number.POSITIVE_INFINITY;
  return Math.max(0, (times.at(-calls) as number) + toMillis(per, "per") - now);
}

/** Sums of dollars drift by far less than this. */
const SLACK = 1e-12;
const COSTS = ["tokens", "usd"] as const;

/** Enforces the limits of one agent or workflow, and those of the ones around it. */
export class Limiter {
  /** This limiter and those around it. */
  readonly #chain: Limiter[];
  readonly #scope: Scope;
  readonly #ledger: Ledger;
  readonly #tally: Tally;
  readonly #caps: Caps = {};
  /** The reservations of the requests in progress, which will soon give most of them back. */
  readonly #reserved = new Set<Cost & { settled: Promise<void> }>();
  /** The key of the next request to raise these limits. */
  #key = "limit/1";
  #raised = 0;
  #asking: Promise<void> | undefined;
  #budgetRequest: BudgetRequest | undefined;

  constructor(scope: Scope, ledger: Ledger, caps: Caps, outer: Limiter | undefined) {
    this.#chain = outer ? [this, ...outer.#chain] : [this];
    this.#scope = scope;
    this.#ledger = ledger;
    this.#tally = ledger.of(scope.id);
    Object.assign(this.#caps, caps);
    for (;;) {
      const decision = scope.lookUp(this.#key)?.outcome?.value as StoredDecision | undefined;
      if (!decision?.limits) break;
      this.#apply(decision.limits);
    }
  }

  /** The whole run's wait for a budget. */
  get budgetRequest(): BudgetRequest {
    const root = this.#chain.at(-1) as Limiter;
    root.#budgetRequest ??= new BudgetRequest(root.#scope);
    return root.#budgetRequest;
  }

  /** Whether this limit is set here or further out. */
  has(name: LimitName): boolean {
    for (const limiter of this.#chain) if ((limiter.#caps[name] ?? UNLIMITED) < UNLIMITED) return true;
    return false;
  }

  /** How much is left of the tightest limit of a name. What siblings have reserved counts as left. */
  left(name: LimitName): number {
    let least = Number.POSITIVE_INFINITY;
    for (const limiter of this.#chain) least = Math.min(least, limiter.#left(name));
    return least;
  }

  /** How much is left of this limiter's own limit. */
  ownLeft(name: LimitName): number {
    return this.#left(name);
  }

  /** What is left of each of its own limits that is set, beside what is reserved. */
  unreserved(): Caps {
    const names = (Object.keys(this.#caps) as LimitName[]).filter((name) => this.#max(name) < UNLIMITED);
    const usedOf = (name: LimitName) => (name === "tokens" || name === "usd" ? this.#tally[name] : this.#used(name));
    return Object.fromEntries(names.map((name) => [name, Math.max(0, this.#max(name) - usedOf(name))]));
  }

  /** The limit of which the smallest share is left, and a key that changes when it is raised. */
  scarcest(): { name: LimitName; left: number; share: number; key: string } | undefined {
    let found: ReturnType<Limiter["scarcest"]>;
    for (const limiter of this.#chain) {
      for (const name of Object.keys(limiter.#caps) as LimitName[]) {
        const [left, max] = [Math.max(0, limiter.#left(name)), limiter.#max(name)];
        if (left / max < (found?.share ?? 1)) found = { name, left, share: left / max, key: `${name}-${max}` };
      }
    }
    return found;
  }

  /**
   * Nothing if there is time left and room for the turn or call at `place`. Otherwise a promise that resolves when a
   * person has raised a limit, after which the caller must ask again. The caller counts the turn or call itself.
   */
  waitForRoom(name?: "turns" | "toolCalls", place?: Place): Promise<void> | undefined {
    const needed = name && place && !this.#ledger.of(place.scope).counted.has(place.path) ? name : undefined;
    let asked: Limiter | undefined;
    let late: Limiter | undefined;
    let full: Limiter | undefined;
    for (const limiter of this.#chain) {
      // A request that was made stands, even if a deploy has since changed the limits.
      if (limiter.#scope.lookUp(limiter.#key)) asked ??= limiter;
      if (limiter.#left("time") <= 0) late ??= limiter;
      if (needed && limiter.#left(needed) < 1) full ??= limiter;
    }
    const blocked = asked ?? late ?? full;
    if (!blocked) return undefined;
    return blocked.#ask(full === blocked && needed ? needed : "time");
  }

  /**
   * Sets the most that a request can cost aside, in the journal, before it is sent. The step is postponed if a limit
   * has less left. The returned function ends the reservation: `keep` is for a request whose cost will never be known.
   */
  async reserve(step: Step, cost: Cost): Promise<(keep: boolean) => void> {
    const { scope, key } = step;
    for (;;) {
      step.signal.throwIfAborted();
      for (const limiter of this.#chain) {
        const name = COSTS.find((name) => cost[name] > limiter.#left(name) + SLACK);
        if (name)
          throw step.postpone({ type: "limit", name, amount: cost[name] }, `The request would pass the ${name} limit.`);
      }
      const crowded = this.#chain.find((limiter) =>
        COSTS.some((name) => limiter.#tally[name] + cost[name] > limiter.#max(name) + SLACK),
      );
      if (!crowded) break;
      await Promise.race([...crowded.#reserved].map(({ settled }) => settled));
    }
    let settle: () => void;
    const reservation = { ...cost, settled: new Promise<void>((resolve) => (settle = resolve)) };
    for (const limiter of this.#chain) limiter.#reserved.add(reservation);
    note(scope, key, "reserved", cost);
    await scope.execution.commit();
    return (keep) => {
      if (!keep) note(scope, key, "reserved", { tokens: -cost.tokens, usd: -cost.usd });
      for (const limiter of this.#chain) limiter.#reserved.delete(reservation);
      settle();
    };
  }

  /** Has a person raise the limit that has less than `amount` left, if one still has. */
  async raise(name: LimitName, amount: number): Promise<void> {
    const short = this.#chain.find((limiter) => amount > limiter.#left(name) + SLACK);
    if (short) await short.#ask(name, amount);
  }

  #apply(limits: Caps): void {
    Object.assign(this.#caps, limits);
    this.#key = `limit/${++this.#raised + 1}`;
  }

  #max(name: LimitName): number {
    const max = this.#caps[name] ?? UNLIMITED;
    return max < UNLIMITED ? max : Number.POSITIVE_INFINITY;
  }

  #used(name: LimitName): number {
    const tally = this.#tally;
    if (name === "turns") return tally.turns;
    if (name === "toolCalls") return tally.calls.length + tally.grantedCalls;
    if (name === "time") return this.#ledger.activeTime(this.#scope.execution.host.now()) - tally.since;
    return [...this.#reserved].reduce((used, reservation) => used - reservation[name], tally[name]);
  }

  #left(name: LimitName): number {
    const max = this.#caps[name] ?? UNLIMITED;
    return max < UNLIMITED ? max - this.#used(name) : Number.POSITIVE_INFINITY;
  }

  /** Branches that reach a limit together share one request. */
  #ask(name: LimitName, needed?: number): Promise<void> {
    const [max, used] = [this.#caps[name] ?? UNLIMITED, Math.max(0, this.#used(name))];
    const why = needed ? `: ${amountOf(name, used)} used, and the next request may take ${amountOf(name, needed)}` : "";
    const question = `The limit of ${amountOf(name, max)} is reached${why}. Raise it?`;
    this.#asking ??= this.#scope
      .ask(this.#key, { kind: "limit", question, limit: { name, max, used } })
      .then(({ limits }) => {
        if (!limits) {
          this.#scope.execution.cancel();
          return never();
        }
        this.#asking = undefined;
        return this.#apply(limits);
      });
    return this.#asking;
  }
}
