import { setTimeout as delay } from "node:timers/promises";
import type { LanguageModelV3, LanguageModelV3CallOptions } from "@ai-sdk/provider";
import { toMillis, Watchdog } from "../engine/duration.ts";
import { parseJson } from "../journal/json.ts";
import type { Spending } from "../journal/usage.ts";
import { withCacheMarks } from "./cache.ts";
import { Encoder } from "./encode.ts";
import { classify, ModelError } from "./failures.ts";
import type { Reply } from "./messages.ts";
import type { LanguageModel, Model } from "./model.ts";
import { type Listing, listingOf, spendingOf, type Tariff } from "./price.ts";
import { finishOf, partsOf } from "./reply.ts";
import { callOptions, type ModelRequest } from "./request.ts";
import { originOf, type Rules, rulesFor } from "./rules.ts";
import { type Delta, gather, type Received } from "./stream.ts";

/** What happens during a request, for those who watch. */
export type ModelEvent =
  | Delta
  // Whatever the failed attempt has streamed is to be discarded.
  | { type: "retry"; attempt: number; delay: number; error: { code: string; message: string } }
  | { type: "progress"; phase: string; done?: number; total?: number }
  | { type: "warning"; message: string };

/** Pays for one attempt. */
export interface Bill {
  /** The output limit that was paid for, where a cap sets one. */
  maxOutputTokens?: number;
  /** No `spending` means that the request was turned away and cost nothing. */
  settle(spending: Spending | undefined): void;
}

/** The surroundings of a request. */
export interface Exchange {
  signal: AbortSignal;
  stream: boolean;
  emit(event: ModelEvent): void;
  /** Called before each attempt, which it can prevent by throwing. */
  open(): Bill | Promise<Bill>;
  now(): number;
}

/** A provider that asks for a longer wait than this, in milliseconds, is not waited for. */
const LONGEST_WAIT = 60_000;
const FIRST_BACKOFF = 500;

/** One conversation's line to one model: the only place that calls a provider, and the only one that retries. */
export class ModelClient {
  readonly model: Model;
  readonly rules: Rules;
  readonly origin: string;
  readonly tariff: Tariff | undefined;
  /** How many tokens the model holds, if that is known. */
  readonly window: number | undefined;
  readonly #provider: LanguageModelV3;
  readonly #encoder: Encoder;
  /** In milliseconds: until the first sign of life, and between two. */
  readonly #timeouts: { first: number; gap: number };
  readonly #warned = new Set<string>();

  private constructor(model: Model, provider: LanguageModel, listing: Listing) {
    this.model = model;
    this.rules = rulesFor(provider);
    this.origin = originOf(provider);
    this.tariff = listing.tariff;
    this.window = listing.window;
    // The two versions differ only in the shape of files, which the encoder and `partsOf` see to.
    this.#provider = provider as LanguageModelV3;
    this.#encoder = new Encoder(provider);
    const [first, gap] = this.rules.inProcess ? [Infinity, Infinity] : [300_000, 120_000];
    const { timeout = first, gapTimeout = gap } = model.settings;
    this.#timeouts = { first: toMillis(timeout, "timeout"), gap: toMillis(gapTimeout, "gapTimeout") };
  }

  static async connect(model: Model): Promise<ModelClient> {
    const provider = await model.load();
    return new ModelClient(model, provider, await listingOf(provider, model.settings));
  }

  async call(request: ModelRequest, exchange: Exchange): Promise<Reply> {
    const { signal } = exchange;
    const prompt = this.#encoder.encode(request.instructions, request.messages);
    const plain = { ...callOptions(request, this.rules), prompt };
    const mark = this.model.settings.cache !== false && this.rules.cacheMark;
    const options = mark ? withCacheMarks(plain, mark) : plain;
    for (let attempt = 1; ; attempt++) {
      signal.throwIfAborted();
      const bill = await exchange.open();
      const received: Received = { content: [] };
      const maxOutputTokens = bill.maxOutputTokens ?? options.maxOutputTokens;
      let reply: Reply;
      try {
        await this.#send({ ...options, maxOutputTokens }, received, exchange);
        reply = await this.#read(received, maxOutputTokens, exchange);
      } catch (thrown) {
        const error = signal.aborted ? undefined : classify(thrown, this.model.name, exchange.now());
        const isFree = error instanceof ModelError && error.refused && received.content.length === 0;
        bill.settle(isFree ? undefined : spendingOf(received.usage, this.tariff));
        if (!(error instanceof ModelError)) throw error ?? signal.reason;
        if (error.code === "call_rejected") return { content: [], finishReason: "rejected", problem: error.message };
        await this.#backOff(error, attempt, exchange);
        continue;
      }
      bill.settle(spendingOf(received.usage, this.tariff));
      return reply;
    }
  }

  async #backOff(error: ModelError, attempt: number, { signal, emit }: Exchange): Promise<void> {
    const { code, message, retryable, retryAfter } = error;
    if (!retryable || attempt > (this.model.settings.retries ?? 3) || (retryAfter ?? 0) > LONGEST_WAIT) throw error;
    const backoff = Math.min(FIRST_BACKOFF * 2 ** (attempt - 1), LONGEST_WAIT) * (0.5 + Math.random() / 2);
    const wait = Math.ceil(retryAfter ?? backoff);
    emit({ type: "retry", attempt, delay: wait, error: { code, message } });
    await delay(wait, undefined, { signal }).catch(() => signal.throwIfAborted());
  }

  /** Returns or throws as soon as it is aborted or times out, whatever the provider does. */
  async #send(options: LanguageModelV3CallOptions, received: Received, exchange: Exchange): Promise<void> {
    const { signal, emit } = exchange;
    const { inProcess, chatCompletions } = this.rules;
    const controller = new AbortController();
    let interrupt: (reason: unknown) => void;
    const abort = (reason: unknown) => {
      interrupt(reason);
      controller.abort(reason);
    };
    const onAbort = () => abort(signal.reason);
    const watch = (ms: number) =>
      new Watchdog(ms, () => abort(new ModelError("model_timeout", this.model.name, `for ${ms} ms`)));
    const first = watch(this.#timeouts.first);
    let gaps: Watchdog | undefined;
    const onProgress = (progress: object) => emit({ type: "progress", ...progress } as ModelEvent);
    const call = { ...options, abortSignal: controller.signal, ...(inProcess && { onProgress }) };

    const receive = async () => {
      if (!exchange.stream) return void Object.assign(received, await this.#provider.doGenerate(call));
      const { stream } = await this.#provider.doStream(chatCompletions ? { ...call, includeRawChunks: true } : call);
      await gather(stream, received, controller.signal, (delta) => {
        first.stop();
        gaps ??= watch(this.#timeouts.gap);
        gaps.feed();
        if (delta) emit(delta);
      });
    };
    try {
      signal.throwIfAborted();
      signal.addEventListener("abort", onAbort);
      await new Promise<void>((resolve, reject) => {
        interrupt = reject;
        receive().then(resolve, reject);
      });
    } finally {
      first.stop();
      gaps?.stop();
      signal.removeEventListener("abort", onAbort);
    }
  }

  async #read(received: Received, limit: number | undefined, { stream, emit }: Exchange): Promise<Reply> {
    for (const warning of received.warnings ?? []) {
      const message =
        warning.type === "other" ? warning.message : `${warning.feature}: ${warning.details ?? "not supported"}`;
      if (!this.#warned.has(message)) emit({ type: "warning", message });
      this.#warned.add(message);
    }
    let finishReason = finishOf(received.finishReason, stream);
    if (!finishReason)
      throw new ModelError("stream_cut", this.model.name, received.finishReason?.raw ?? "no finish marker");
    // Some servers call it a normal stop when the limit has cut a call short, maybe just after its name.
    const last = received.content.findLast((part) => part.type === "tool-call");
    const atLimit = (received.usage?.outputTokens?.total ?? 0) >= (limit ?? Infinity);
    if (atLimit && typeof last?.input === "string" && parseJson(last.input) === undefined) finishReason = "length";
    const content = await partsOf(received.content, finishReason === "length");
    return { content, finishReason, origin: this.origin };
  }
}
