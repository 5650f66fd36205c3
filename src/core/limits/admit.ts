// Admits one attempt at a request under all that bounds it: the model's throttle, the budgets, and the run's own limits.

import { setTimeout as delay } from "node:timers/promises";
import { StepwellError } from "../../util/errors.ts";
import { onAbort } from "../../util/signals.ts";
import type { Step } from "../engine/step.ts";
import { hasRoom } from "../journal/budgets.ts";
import type { Spending } from "../journal/usage.ts";
import type { Bill, ModelClient } from "../model/client.ts";
import type { ModelRequest } from "../model/model.ts";
import { tokensIn, tokensOf } from "../thread/tokens.ts";
import type { Measured } from "../thread/transcript.ts";
import type { Account, PeriodBalance, Shortfall } from "./account.ts";
import { OUTPUT, type Plan, planRequest, type RequestSize, requirePrice, reservePlan, sizeRequest } from "./billing.ts";
import type { CheckedBudget } from "./budgets.ts";
import { amountOf, type Limiter } from "./limits.ts";
import { type HeldSlot, takeSlot } from "./throttle.ts";

/** The share of a throttle's tokens that a first attempt may take for its output. */
const THROTTLE_SHARE = 1 / 8;
/** How often a request looks whether other requests have given room in a budget back, in milliseconds. */
const POLL = { first: 10, last: 1000 };

/** One attempt at a request. `record` journals what it has cost, and `cutAt` is an output limit that was too low. */
export interface Admission {
  account: Account;
  limiter: Limiter;
  step: Step;
  client: ModelClient;
  request: ModelRequest;
  measured: Measured | undefined;
  record(spending: Spending | undefined): void;
  cutAt: number | undefined;
}

/** An amount that is reserved in the budgets, and the request that it covers. */
interface Reserved {
  plan: Plan;
  settle?(usd: number): Promise<void>;
}

/** Waits for the throttle, and reserves the attempt's worst case. The step is postponed if a budget or a limit has too little left. */
export async function admit(admission: Admission): Promise<Bill> {
  const { account, limiter, step, client, request, measured, record, cutAt } = admission;
  const { throttle } = client.model.settings;
  const budgets = await account.budgets();
  if (budgets.length > 0 || limiter.has("usd")) requirePrice(client);
  const isCapped = limiter.has("usd") || limiter.has("tokens");
  const isSized = isCapped || budgets.length > 0 || throttle?.tokens !== undefined;
  const whole = isSized ? sizeRequest(client, request, measured, cutAt) : undefined;
  const { size, tokens } =
    whole && throttle?.tokens ? withinThrottle(whole, throttle.tokens, admission) : { size: whole, tokens: 0 };
  const nextSlot = async () =>
    throttle && usingStore(step, takeSlot(account, client.throttleKey, throttle, tokens, step.signal));

  let slot: HeldSlot | undefined;
  let reserved: Reserved | undefined;
  let bill: Bill = { settle: record };
  const giveBack = async () => {
    const held = [slot?.cancel(), reserved?.settle?.(0)];
    [slot, reserved] = [undefined, undefined];
    await Promise.all(held);
  };
  // A run that has lost its store never returns from a commit.
  const forget = onAbort(step.signal, () => void giveBack());
  try {
    // The slot comes first, since a crash in a long wait for it would forfeit a reservation.
    slot = await nextSlot();
    if (size) {
      reserved = await reserveBudgets(admission, size, budgets, {
        leave: giveBack,
        rejoin: async () => (slot = await nextSlot()),
      });
      const { limit } = reserved.plan;
      bill = isCapped ? await reservePlan(limiter, step, reserved.plan, record) : { limit, settle: record };
    }
    if (slot?.isStale()) {
      await slot.cancel();
      slot = await nextSlot();
    }
    step.signal.throwIfAborted();
  } catch (error) {
    bill.settle(undefined);
    await giveBack();
    throw error;
  } finally {
    forget();
  }

  return {
    ...bill,
    async settle(usage) {
      bill.settle(usage);
      const { inputTokens = 0, outputTokens = 0, usd = 0, unreported } = usage ?? {};
      await Promise.all([
        reserved?.settle?.(unreported ? Math.max(usd, reserved.plan.cost.usd) : usd),
        slot?.finish(usage && !unreported ? inputTokens + outputTokens : undefined),
      ]);
    },
  };
}

/** Reserves a request's cost in every budget. While only requests in progress are in the way, it waits for them without its slot. */
async function reserveBudgets(
  { account, limiter, step }: Admission,
  size: RequestSize,
  budgets: CheckedBudget[],
  throttle: Record<"leave" | "rejoin", () => Promise<unknown>>,
): Promise<Reserved> {
  // Most budgets have plenty left, so the first try does not look.
  let plan = planRequest(size, limiter, Math.min(...budgets.map(({ usd }) => usd)));
  for (let wait = POLL.first; budgets.length > 0 && plan.cost.usd > 0; ) {
    step.signal.throwIfAborted();
    const settle = await usingStore(step, account.reserve(account.periods(budgets), plan.cost.usd, step.signal));
    if (settle) return { plan, settle };
    let hasLeft = false;
    for (;;) {
      step.signal.throwIfAborted();
      const balances = await usingStore(step, account.balances(account.periods(budgets)));
      plan = planRequest(size, limiter, Math.min(...balances.map(({ usd, spent }) => usd - spent)));
      const { usd } = plan.cost;
      if (balances.every((balance) => hasRoom(balance, balance, usd))) break;
      const short = balances.filter((balance) => !hasRoom(balance, { ...balance, reservations: [] }, usd));
      if (short.length > 0) {
        account.shortfall = shortfallOf(short, usd);
        const why = account.isNested ? { ...account.shortfall, until: undefined } : account.shortfall;
        throw step.postpone(why, why.reason);
      }
      hasLeft = true;
      await throttle.leave();
      await delay(wait * (0.5 + Math.random() / 2), undefined, { signal: step.signal }).catch(() =>
        step.signal.throwIfAborted(),
      );
      wait = Math.min(2 * wait, POLL.last);
    }
    if (hasLeft) await throttle.rejoin();
  }
  return { plan };
}

/** The run can continue when the last of these budgets begins anew. */
function shortfallOf(short: PeriodBalance[], needed: number): Shortfall {
  const {
    per,
    usd: max,
    spent: used,
    endsAt,
  } = short.reduce((last, each) => (each.endsAt > last.endsAt ? each : last));
  const [whole, spent, next] = [max, used, needed].map((usd) => amountOf("usd", usd));
  const reason = `The budget of ${whole} a ${per} is reached: ${spent} used, and the next request may take ${next}. It starts again on ${new Date(endsAt).toUTCString()}.`;
  return { type: "budget", reason, max, used, until: endsAt };
}

/** A request whose output leaves room for others in a window of `max` tokens, and the most that it can take of that window. */
function withinThrottle(
  size: RequestSize,
  max: number,
  { client, request }: Admission,
): { size: RequestSize; tokens: number } {
  const { input: bound, given, thinking, isRepeat } = size;
  const wanted = given ?? (isRepeat ? size.most : Math.min(OUTPUT.usual, Math.floor(THROTTLE_SHARE * max)));
  const output = given ?? Math.min(size.most, Math.max(size.least, wanted));
  // The bound is several times the likely size, so a prompt is only refused by its estimate.
  const input = bound + thinking + output <= max ? bound : Math.min(bound, estimateOf(request));
  const room = max - input - thinking;
  if (room < (given ?? 1)) {
    const reply = thinking + (given ?? 0);
    const message = `A request of about ${input} tokens${reply ? `, and up to ${reply} for its reply,` : ""} can never fit the throttle of ${client.model.name}, which allows ${max}. Raise throttle.tokens, or lower context.budget or maxOutputTokens.`;
    throw new StepwellError("throttle_too_small", message, { value: input + reply });
  }
  const first = Math.min(output, room);
  return {
    size: { ...size, most: isRepeat ? first : Math.min(size.most, room), first },
    tokens: Math.min(max, bound + thinking + first),
  };
}

const estimateOf = ({ instructions, tools, messages }: ModelRequest): number =>
  Math.ceil(messages.reduce((sum, each) => sum + tokensOf(each), tokensIn(instructions + JSON.stringify(tools))));

/** A store that fails stops the run as a crash would, so that it is resumed later and no model is told of it. */
function usingStore<T>(step: Step, work: Promise<T>): Promise<T> {
  const { signal, scope } = step;
  return work.catch((error) => {
    if (!signal.aborted) scope.execution.crash(error);
    throw error;
  });
}
