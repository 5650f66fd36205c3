/** What a request or a run has used. */
export interface Usage {
  /** All input tokens, including cache reads and cache writes. */
  inputTokens: number;
  /** All output tokens, reasoning included. */
  outputTokens: number;
  cacheReadTokens: number;
  cacheWriteTokens: number;
  reasoningTokens: number;
  /** Dollars, or `null` if a price or a request's usage is unknown. */
  usd: number | null;
  /** The dollars that are known: a lower bound when `usd` is `null`. */
  knownUsd: number;
  /** Requests for which the provider reported no usage. Their tokens are missing from the counts above. */
  unreported: number;
}

/** One request's usage as it is stored: zeros are left out, and so is `usd` if unknown. */
export type Spending = Partial<Omit<Usage, "usd" | "knownUsd">> & { usd?: number };

/** Nothing used yet. */
export const NO_USAGE: Readonly<Usage> = {
  inputTokens: 0,
  outputTokens: 0,
  cacheReadTokens: 0,
  cacheWriteTokens: 0,
  reasoningTokens: 0,
  usd: 0,
  knownUsd: 0,
  unreported: 0,
};

/** A total with one more request in it. */
export function addUsage(total: Usage, spent: Spending): Usage {
  const knownUsd = total.knownUsd + (spent.usd ?? 0);
  return {
    inputTokens: total.inputTokens + (spent.inputTokens ?? 0),
    outputTokens: total.outputTokens + (spent.outputTokens ?? 0),
    cacheReadTokens: total.cacheReadTokens + (spent.cacheReadTokens ?? 0),
    cacheWriteTokens: total.cacheWriteTokens + (spent.cacheWriteTokens ?? 0),
    reasoningTokens: total.reasoningTokens + (spent.reasoningTokens ?? 0),
    usd: total.usd === null || spent.usd === undefined ? null : knownUsd,
    knownUsd,
    unreported: total.unreported + (spent.unreported ?? 0),
  };
}

/** The key in `ByModel` of a model, and of the sub-agent that has used it, if one has. */
export const spenderKey = (model: string, subAgent: string | undefined): string =>
  subAgent === undefined ? model : `${model}\n${subAgent}`;

/** The inverse of `spenderKey`. */
export function spenderOf(key: string): { model: string; subAgent?: string } {
  const [model = "", subAgent] = key.split(/\n(.*)/s);
  return { model, subAgent };
}

/** By `spenderKey`, the tokens in and out, and the dollars. If any of those are unknown they are `null`, and `knownUsd` has the rest. */
export type ByModel = Record<
  string,
  [inputTokens: number, outputTokens: number, usd: number | null, knownUsd?: number]
>;

/** Such totals with one more request in them. */
export function addByModel(totals: ByModel | undefined, model: string, spent: Spending): ByModel {
  const [input, output, usd, known = usd ?? 0] = (totals && Object.hasOwn(totals, model) && totals[model]) || [0, 0, 0];
  const [tokens, sum] = [
    [input + (spent.inputTokens ?? 0), output + (spent.outputTokens ?? 0)] as const,
    known + (spent.usd ?? 0),
  ];
  if (usd !== null && spent.usd !== undefined) return { ...totals, [model]: [...tokens, sum] };
  return { ...totals, [model]: sum > 0 ? [...tokens, null, sum] : [...tokens, null] };
}
