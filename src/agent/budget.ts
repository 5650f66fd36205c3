import { never } from "../engine/execution.ts";
import type { Scope } from "../engine/scope.ts";
import { type Attempt, Overdue, Postponed, type StepOptions } from "../engine/step.ts";
import type { Outcome, Place, StoredDecision } from "../journal/events.ts";
import type { Frame } from "./frame.ts";
import type { Cost, Ledger, Tally } from "./ledger.ts";
import { amountOf, type Caps, type LimitName, UNLIMITED } from "./limits.ts";

/** Sums of dollars drift by far less than this. */
const SLACK = 1e-12;

/** Leaves a request unsent, until a person has raised the limit that it would pass. */
class OverLimit extends Postponed {
  readonly raise: () => Promise<void>;

  constructor(name: LimitName, raise: () => Promise<void>) {
    super(`The request would pass the ${name} limit.`);
    this.raise = raise;
  }
}

/** The limits of one agent or workflow, under those of the ones around it. */
export class Budget {
  /** This budget and those around it. */
  readonly #chain: Budget[];
  readonly #scope: Scope;
  readonly #ledger: Ledger;
  readonly #tally: Tally;
  readonly #caps: Caps;
  /** Reserved by requests that are in the air now, and will soon give most of it back. */
  readonly #flying = new Set<Cost & { landed: Promise<void> }>();
  /** How many times these limits have been raised. */
  #raised = 0;
  #asking: Promise<void> | undefined;

  constructor({ scope, books, budget }: Frame, caps: Caps) {
    this.#chain = budget ? [this, ...budget.#chain] : [this];
    this.#scope = scope;
    this.#ledger = books.ledger;
    this.#tally = books.ledger.of(scope.id);
    this.#caps = { ...caps };
    for (let decision = this.#stored(); decision?.limits; decision = this.#stored()) this.#apply(decision);
  }

  /** Whether any budget in the chain has this limit. */
  has(name: LimitName): boolean {
    return this.#chain.some((budget) => budget.#max(name) < UNLIMITED);
  }

  /** How much of a limit is left, by the tightest budget. What siblings have reserved counts as left. */
  left(name: LimitName): number {
    return this.#chain.reduce((least, budget) => Math.min(least, budget.#left(name)), Infinity);
  }

  /** The limit of which the smallest share is left, and a key that changes when any is raised. */
  scarcest(): { name: LimitName; left: number; share: number; key: string } | undefined {
    let found: ReturnType<Budget["scarcest"]>;
    for (const budget of this.#chain) {
      for (const name of Object.keys(budget.#caps) as LimitName[]) {
        const left = Math.max(0, budget.#left(name));
        const share = left / budget.#max(name);
        if (share < (found?.share ?? 1)) found = { name, left, share, key: `${name}-${budget.#max(name)}` };
      }
    }
    return found;
  }

  /** Waits until there is time left and, for a turn or a tool's call, room for one more. Then counts it, if `wanted` agrees. */
  async admit(place?: Place, tool?: string, wanted?: () => boolean): Promise<void> {
    const name = place && !this.#ledger.isCounted(place) ? (tool === undefined ? "turns" : "toolCalls") : undefined;
    for (;;) {
      // A request that was made stands, even if a deploy has since changed the limits.
      const asked = this.#chain.find((budget) => budget.#scope.entry(budget.#key));
      const late = this.#chain.find((budget) => budget.#left("time") <= 0);
      const full = name && this.#chain.find((budget) => budget.#left(name) < 1);
      const blocked = asked ?? late ?? full;
      if (!blocked) break;
      await blocked.#ask(full === blocked && name ? name : "time");
    }
    if (place && (wanted?.() ?? true)) this.#ledger.count(place, this.#scope.execution.host.now(), tool);
  }

  /** Runs a step within the limits, waiting for a person whenever one is in the way. */
  async step<T>(
    scope: Scope,
    key: string,
    work: (attempt: Attempt) => unknown,
    options: StepOptions,
  ): Promise<Outcome<T>> {
    for (;;) {
      const deadline = this.has("time") ? scope.execution.host.now() + this.left("time") : undefined;
      try {
        return await scope.step<T>(key, work, { ...options, deadline });
      } catch (error) {
        if (!(error instanceof Overdue || error instanceof OverLimit)) throw error;
        await (error instanceof OverLimit ? error.raise() : this.admit());
      }
    }
  }

  /**
   * Sets the most that a request can cost aside, in the journal, before it is sent. The returned function
   * ends the reservation: `keep` is for a request whose real cost will never be known.
   */
  async reserve(scope: Scope, key: string, cost: Cost, signal: AbortSignal): Promise<(keep: boolean) => void> {
    const names = ["tokens", "usd"] as const;
    for (;;) {
      signal.throwIfAborted();
      for (const budget of this.#chain) {
        const name = names.find((name) => cost[name] > budget.#left(name) + SLACK);
        if (name)
          throw new OverLimit(name, () =>
            cost[name] > budget.#left(name) + SLACK ? budget.#ask(name, cost[name]) : Promise.resolve(),
          );
      }
      const crowded = this.#chain.find((budget) =>
        names.some((name) => budget.#tally[name] + cost[name] > budget.#max(name) + SLACK),
      );
      if (!crowded) break;
      await Promise.race([...crowded.#flying].map(({ landed }) => landed));
    }
    let land: () => void;
    const flight = { ...cost, landed: new Promise<void>((resolve) => (land = resolve)) };
    for (const budget of this.#chain) budget.#flying.add(flight);
    scope.note(key, "reserved", cost);
    await scope.execution.commit();
    return (keep) => {
      if (!keep) scope.note(key, "reserved", { tokens: -cost.tokens, usd: -cost.usd });
      for (const budget of this.#chain) budget.#flying.delete(flight);
      land();
    };
  }

  get #key(): string {
    return `limit/${this.#raised + 1}`;
  }

  #stored(): StoredDecision | undefined {
    return this.#scope.entry(this.#key)?.outcome?.value as StoredDecision | undefined;
  }

  #apply({ limits }: StoredDecision): void {
    Object.assign(this.#caps, limits);
    this.#raised++;
  }

  #max(name: LimitName): number {
    const max = this.#caps[name] ?? UNLIMITED;
    return max < UNLIMITED ? max : Number.POSITIVE_INFINITY;
  }

  #used(name: LimitName): number {
    const tally = this.#tally;
    if (name === "turns") return tally.turns;
    if (name === "toolCalls") return tally.calls.length;
    if (name === "time") return this.#ledger.activeTime(this.#scope.execution.host.now()) - tally.since;
    return [...this.#flying].reduce((used, flight) => used - flight[name], tally[name]);
  }

  #left(name: LimitName): number {
    const max = this.#max(name);
    return max === Infinity ? max : max - this.#used(name);
  }

  /** Branches that reach a limit together share one request. */
  #ask(name: LimitName, needed?: number): Promise<void> {
    const [max, used] = [this.#caps[name] ?? UNLIMITED, Math.max(0, this.#used(name))];
    const why = needed ? `: ${amountOf(name, used)} used, and the next request may take ${amountOf(name, needed)}` : "";
    const question = `The limit of ${amountOf(name, max)} is reached${why}. Raise it?`;
    this.#asking ??= this.#scope
      .ask(this.#key, { kind: "limit", question, limit: { name, max, used } })
      .then((decision) => {
        if (!decision.limits) {
          this.#scope.execution.cancel();
          return never();
        }
        this.#asking = undefined;
        return this.#apply(decision);
      });
    return this.#asking;
  }
}
