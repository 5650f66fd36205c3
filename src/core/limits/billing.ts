import { StepwellError } from "../../util/errors.ts";
import type { Step } from "../engine/step.ts";
import type { Bill, ModelClient } from "../model/client.ts";
import type { Message } from "../model/messages.ts";
import { isUrl } from "../model/messages.ts";
import type { ModelRequest } from "../model/model.ts";
import { givenLimitOf, LEAST_THINKING, type OutputLimit, thinkingBudgetOf } from "../model/output-limit.ts";
import type { Tariff } from "../model/price.ts";
import type { Measured } from "../thread/transcript.ts";
import type { Cost } from "../thread/values.ts";
import type { Limiter } from "./limits.ts";

/**
 * The output under a cap, for a model that has no limit of its own. A request gets a `share` of what the cap affords, so
 * that other branches can run beside it and a crash does not use up the cap. It gets `usual` if that is more and is afforded.
 * Many runs share a budget, so its share `ofBudget` is smaller.
 */
export const OUTPUT = { share: 1 / 4, ofBudget: 1 / 50, usual: 8192, least: 256, likeLast: 4096 };
/** What a provider may add to a prompt unseen: its preamble on tools, and the markers around each message. */
const UNSEEN = { tools: 600, message: 10 };
/** Images are scaled down before they are counted, and none then costs more than this. */
const IMAGE_TOKENS = 50_000;
/** Nothing is known of a document behind a URL, so it may fill a large window. */
const LINKED_TOKENS = 200_000;

/** What bounds the cost of one attempt at a request, in tokens. */
export interface RequestSize {
  input: number;
  /** The output limit that the user has set. Without one, the output is from `least` to `most`. */
  given: number | undefined;
  least: number;
  most: number;
  /** The most that it gets unless it is a repeat, which follows a reply that was cut. */
  first: number;
  isRepeat: boolean;
  thinking: number;
  costOf(output: number): Cost;
}

/** An attempt's output limit, and the most that it can cost under that limit. */
export interface Plan {
  limit: OutputLimit | undefined;
  cost: Cost;
}

/** Reserves the most that one attempt at a request can cost. `record` journals what it did cost. `cutAt` is a limit that was too low. */
export async function reserveRequest(
  limiter: Limiter,
  step: Step,
  client: ModelClient,
  request: ModelRequest,
  measured: Measured | undefined,
  record: Bill["settle"],
  cutAt?: number,
): Promise<Bill> {
  if (limiter.has("usd")) requirePrice(client);
  return reservePlan(limiter, step, planRequest(sizeRequest(client, request, measured, cutAt), limiter), record);
}

/** Measures one attempt at a request. */
export function sizeRequest(
  client: ModelClient,
  request: ModelRequest,
  measured: Measured | undefined,
  cutAt: number | undefined,
): RequestSize {
  const input = inputBound(
    request,
    measured?.model === client.model.name && measured.messages !== undefined ? measured : undefined,
  );
  // A plan asks for the same few outputs again and again, and the price list is slow.
  const prices = new Map<number, number>();
  const costOf = (output: number): Cost => {
    const usd = prices.get(output) ?? highestCost(client.tariff, input, output);
    prices.set(output, usd);
    return { tokens: input + output, usd };
  };
  const { settings } = request.model;
  const [given, thinking] = [givenLimitOf(settings), thinkingBudgetOf(settings)];
  // Less than the last reply took would only be cut off.
  const least = cutAt ?? Math.min(Math.max(OUTPUT.least, measured?.outputTokens ?? 0), OUTPUT.likeLast);
  const most = Math.max(1, mostOutput(client, input) - thinking);
  return { input, given, least, most, first: most, isRepeat: cutAt !== undefined, thinking, costOf };
}

/** Fits an attempt into what is left of the run's limits, and into the dollars that are left of its tightest `budget`. */
export function planRequest(size: RequestSize, limiter: Limiter, budget = Infinity): Plan {
  const { given, most, thinking, costOf } = size;
  if (given) return { limit: undefined, cost: costOf(given + thinking) };
  const within = (left: Cost) => (attempts: number) => affordedOutput(costOf, left, attempts, most + thinking);
  const left = { tokens: limiter.left("tokens"), usd: limiter.left("usd") };
  const shareOf = (tokens: number) => Math.min(size.first, Math.max(OUTPUT.usual, Math.floor(tokens)));
  const share = shareOf(OUTPUT.share * (within(left)(1) - thinking));
  let limit = outputLimit(size, share, within(left));
  if (budget < Infinity) {
    const ofBudget = shareOf(OUTPUT.ofBudget * within({ tokens: Infinity, usd: budget })(1));
    const least = size.isRepeat ? Math.min(limit.tokens, 2 * size.least) : size.least;
    const both = within({ ...left, usd: Math.min(left.usd, budget) });
    const lower = outputLimit({ ...size, least }, Math.min(share, ofBudget), both);
    // A reply that a budget has cut is asked for again, in the next period if need be.
    limit = { ...lower, canGrow: limit.canGrow || lower.tokens < limit.tokens };
  }
  return { limit, cost: costOf(limit.tokens + (limit.thinking ?? thinking)) };
}

/** Reserves a plan's cost under the run's own limits. */
export async function reservePlan(
  limiter: Limiter,
  step: Step,
  { limit, cost }: Plan,
  record: Bill["settle"],
): Promise<Bill> {
  const release = await limiter.reserve(step, cost);
  return {
    limit,
    settle(usage) {
      record(usage);
      release(Boolean(usage?.unreported));
    },
  };
}

/** A dollar cap means nothing on a model whose price is unknown. */
export function requirePrice({ tariff, model }: ModelClient): void {
  if (tariff) return;
  const message = `The price of ${model.name} is unknown, so a usd limit or a budget cannot be enforced. Set the price with model(…, { price: { input, output } }).`;
  throw new StepwellError("price_unknown", message, { value: model.name });
}

/** The most tokens that a prompt can have. No token is shorter than a byte. */
function inputBound(
  { instructions, tools, responseSchema, messages }: ModelRequest,
  measured: Measured | undefined,
): number {
  const fixed = () => bytesOf([instructions, tools, responseSchema]) + (tools.length > 0 ? UNSEEN.tools : 0);
  // The last reply comes back as input, with any reasoning that we only see encrypted or summarised.
  const known = measured ? measured.inputTokens + measured.outputTokens : fixed();
  return messages.slice(measured?.messages ?? 0).reduce((sum, message) => sum + sizeOf(message), known);
}

function sizeOf(message: Message): number {
  let files = 0;
  const text = JSON.stringify(message.content, (key, value) => {
    if (value?.type !== "file" || typeof value.data !== "string") return key === "providerCallId" ? undefined : value;
    files += String(value.mediaType).startsWith("image/")
      ? IMAGE_TOKENS
      : isUrl(value.data)
        ? LINKED_TOKENS
        : value.data.length + IMAGE_TOKENS;
    return null;
  });
  return UNSEEN.message + files + Buffer.byteLength(text);
}

const bytesOf = (value: unknown) => Buffer.byteLength(JSON.stringify(value));

/** The cost if all input is billed at the highest of its three prices, and all output at the higher of its two. */
function highestCost(tariff: Tariff | undefined, inputTokens: number, outputTokens: number): number {
  const none = { inputTokens, outputTokens, cacheReadTokens: 0, cacheWriteTokens: 0 };
  const ways = [none, { ...none, cacheReadTokens: inputTokens }, { ...none, cacheWriteTokens: inputTokens }];
  const asImages = ways.map((tokens) => ({ ...tokens, imageOutputTokens: outputTokens }));
  return tariff ? Math.max(...[...ways, ...asImages].map(tariff)) : 0;
}

/** The most that a model can write. Servers of open models refuse a limit that does not fit in the window beside the prompt. */
function mostOutput({ maxOutput, window, rules }: ModelClient, inputBytes: number): number {
  if (window === undefined || rules.maxOutput) return maxOutput;
  return Math.floor(Math.min(maxOutput, Math.max(Math.min(OUTPUT.usual, window / 4), window - inputBytes)));
}

/** The output that the limits afford in all, if the prompt is sent so many times. `sample` is an output of a likely size. */
function affordedOutput(costOf: (output: number) => Cost, left: Cost, attempts: number, sample: number): number {
  const [none, some] = [costOf(0), costOf(sample)];
  const shares = (["tokens", "usd"] as const).map((name) =>
    some[name] > none[name] ? (left[name] - attempts * none[name]) / (some[name] - none[name]) : Infinity,
  );
  return Math.floor(sample * Math.min(...shares));
}

/** The limit for one attempt: its `share` or, for a repeat, all that is afforded. */
function outputLimit(
  { least, most, thinking, isRepeat }: RequestSize,
  share: number,
  afforded: (attempts: number) => number,
): OutputLimit {
  const whole = afforded(1);
  const lowered = thinking + least > whole ? Math.max(LEAST_THINKING, Math.floor(whole / 2)) : thinking;
  const left = whole - Math.min(lowered, thinking);
  const wanted = isRepeat ? left : Math.min(left, share);
  const tokens = Math.min(most, Math.max(least, wanted));
  const canGrow = !isRepeat && Math.min(most, afforded(2) - tokens - 2 * thinking) >= 1.25 * tokens;
  return { tokens, thinking: lowered < thinking ? lowered : undefined, canGrow };
}
