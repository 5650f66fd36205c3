import { setTimeout as delay } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";
import type { LanguageModelV3CallOptions as CallOptions, LanguageModelV3 } from "@ai-sdk/provider";
import { hash } from "../../util/hash.ts";
import { patientHeader } from "../../util/http/patient-fetch.ts";
import { type JsonObject, parseJson } from "../../util/json.ts";
import type { Effect } from "../journal/events.ts";
import type { Spending } from "../journal/usage.ts";
import { Attempt, type Timeouts, timeoutsOf } from "./attempt.ts";
import { recoverReply, withBodyDetails } from "./chat-completions.ts";
import { Encoder } from "./encode.ts";
import { type Endpoint, endpointOf, keysOf } from "./endpoint.ts";
import { classify, ModelError } from "./errors.ts";
import { FileFitter } from "./files.ts";
import type { FinishReason, Reply } from "./messages.ts";
import type { LanguageModel, Model, ModelRequest } from "./model.ts";
import { isOllama, ollamaWindow } from "./ollama.ts";
import { lowerLimit, type OutputLimit, UNKNOWN_MAX_OUTPUT, withGivenLimit, withOutputLimit } from "./output-limit.ts";
import { Ticket } from "./pacer.ts";
import { withPrefix } from "./prefix.ts";
import { type Listing, listingOf, spendingOf, type Tariff } from "./price.ts";
import { finishOf, isUnparsed, loadRepair, partsOf } from "./reply.ts";
import { originOf, type Rules, rulesFor } from "./rules.ts";
import { withRealNames } from "./schemas/aliases.ts";
import { type Delta, type Received, readStream } from "./stream.ts";
import { splitThinking, ThinkingFilter } from "./think-tags.ts";

/** What happens during a request, for observers of the run. */
export type ModelEvent =
  | Delta
  // Whatever the failed attempt has streamed is to be discarded.
  | { type: "retry"; attempt: number; delay: number; error: { code: string; message: string } }
  | { type: "progress"; phase: string; done?: number; total?: number }
  | { type: "warning"; message: string };

/** The budget reservation for one attempt. */
export interface Bill {
  /** The output that the reservation covers. It is `undefined` if that is the user's own limit, and absent without a cap. */
  limit?: OutputLimit;
  /** No `spending` means that the request was rejected and cost nothing. A promise that it returns is waited for. */
  settle(spending: Spending | undefined): unknown;
}

/** What the caller supplies with a request. */
export interface Exchange {
  signal: AbortSignal;
  stream: boolean;
  emit(event: ModelEvent): void;
  /** Reserves the budget for an attempt. It can prevent the attempt by throwing. `cutAt` is an output limit that was too low. */
  open(cutAt?: number): Bill | Promise<Bill>;
  now(): number;
  /** The instructions or the tools may differ between users, so a model in this process must not save them. */
  isPersonal?: boolean;
  /** The declared effect of each tool, by name. Only a model in this process is told. */
  effects?: Record<string, Effect>;
}

/** A provider that asks for a longer wait than this, in milliseconds, is not waited for. */
const LONGEST_WAIT = 60_000;
const FIRST_BACKOFF = 500;

/** Sends one conversation's requests to one model. No other code calls a provider or retries a request. */
export class ModelClient {
  readonly model: Model;
  readonly rules: Rules;
  readonly origin: string;
  readonly tariff: Tariff | undefined;
  /** How many tokens the model holds, if that is known. */
  readonly window: number | undefined;
  /** The window that its server has reported, which a replay cannot ask for. */
  readonly servedWindow: number | undefined;
  /** The highest output limit that the provider is thought to take. */
  maxOutput: number;
  readonly #provider: LanguageModelV3;
  readonly #listing: Listing;
  readonly #encoder: Encoder;
  readonly #files: FileFitter;
  readonly #timeouts: Timeouts;
  /** The same for all requests that count against one rate limit. */
  readonly #account: unknown;
  readonly #endpoint: Endpoint | undefined;
  readonly #warned: Set<string>;

  private constructor(
    model: Model,
    provider: LanguageModel,
    listing: Listing,
    endpoint?: Endpoint,
    served?: number,
    earlier?: ModelClient,
  ) {
    this.model = model;
    this.rules = rulesFor(provider);
    this.origin = originOf(provider);
    this.tariff = listing.tariff;
    this.window = listing.window;
    this.servedWindow = served;
    this.maxOutput = earlier?.maxOutput ?? this.rules.maxOutput ?? UNKNOWN_MAX_OUTPUT;
    // The two versions differ only in the shape of files, which the encoder and `partsOf` handle.
    this.#provider = provider as LanguageModelV3;
    this.#listing = listing;
    this.#encoder = earlier ? earlier.#encoder : new Encoder(provider, this.rules, model.settings);
    this.#files = earlier ? earlier.#files : new FileFitter(this.#provider, model.name, this.rules.files);
    this.#endpoint = endpoint;
    this.#warned = earlier ? earlier.#warned : new Set();
    this.#timeouts = timeoutsOf(model.settings, this.rules.inProcess);
    this.#account = endpoint ? JSON.stringify([provider.modelId, endpoint.url, endpoint.credentials]) : provider;
  }

  /**
   * Loads a model's provider package, and looks up its price and window. If an `earlier` client had the same model with
   * the same settings, what that has looked up, encoded and learnt is kept. The provider object is always the new one.
   */
  static async connect(model: Model, earlier?: ModelClient): Promise<ModelClient> {
    const provider = await model.load();
    const endpoint = endpointOf(provider);
    if (earlier && ModelClient.#isAlike(earlier, model, provider, endpoint))
      return new ModelClient(model, provider, earlier.#listing, endpoint, earlier.servedWindow, earlier);
    const isAsked = endpoint?.isReachable && isOllama(provider, endpoint);
    const served = isAsked ? await ollamaWindow(endpoint, provider.modelId, model.settings.window) : provider.window;
    const listing = await listingOf(provider, model.settings);
    // A setting cannot make a server read more than it does.
    if (served && endpoint) listing.window = Math.min(served, model.settings.window ?? served);
    return new ModelClient(model, provider, listing, endpoint, isAsked ? served : undefined);
  }

  static #isAlike(earlier: ModelClient, model: Model, provider: LanguageModel, endpoint?: Endpoint): boolean {
    const old = earlier.#provider as LanguageModel;
    return (
      model.name === earlier.model.name &&
      (["specificationVersion", "provider", "modelId", "window"] as const).every((key) => provider[key] === old[key]) &&
      endpoint?.url.href === earlier.#endpoint?.url.href &&
      isDeepStrictEqual(model.settings, earlier.model.settings)
    );
  }

  /** The same in every process for one provider, model id and API key. It is a hash, and can be stored. */
  get throttleKey(): string {
    const { provider, modelId } = this.#provider;
    const keys = keysOf(this.#endpoint, this.model.settings);
    return hash(JSON.stringify([this.#endpoint?.url.origin ?? provider.split(".")[0], modelId, keys]), 32);
  }

  /** Whether the provider can constrain a reply by this schema. */
  takesAnswer(schema: JsonObject): boolean {
    return this.#encoder.schemas.takesAnswer(schema);
  }

  /** Sends a request, retries it while the error is transient, and settles the cost of every attempt. */
  async call(request: ModelRequest, exchange: Exchange): Promise<Reply> {
    const warn = (message: string) => this.#warn(message, exchange);
    const options = this.#encoder.encode(
      this.rules.isDirect || !this.#files.hasFiles(request.messages)
        ? request
        : { ...request, messages: await this.#files.fit(request.messages, exchange.signal, warn) },
    );
    if (!this.rules.isDirect) options.headers = { ...options.headers, ...patientHeader() };
    const prefix = this.#encoder.prefix?.hash;
    const ticket = new Ticket(this.#account);
    try {
      const reply = await this.#retry(options, ticket, exchange);
      const content = withRealNames(reply.content, request.tools);
      return { ...reply, content: prefix ? withPrefix(content, prefix) : content };
    } finally {
      ticket.close();
    }
  }

  async #retry(options: CallOptions, ticket: Ticket, exchange: Exchange): Promise<Reply> {
    const { signal, emit } = exchange;
    let failures = 0;
    let cutAt: number | undefined;
    for (let attempt = 1; ; attempt++) {
      signal.throwIfAborted();
      const turn = ticket.wait(signal);
      if (turn) await turn;
      const opened = exchange.open(cutAt);
      const bill = opened instanceof Promise ? await opened : opened;
      const { limit } = bill;
      if (limit?.thinking) this.#warn(`The thinking budget is lowered to fit the run's limit.`, exchange);
      const outcome = await this.#attempt(this.#limited(options, bill), bill, ticket, exchange);

      if (!(outcome instanceof ModelError)) {
        if (outcome.finishReason !== "length" || !limit?.canGrow) return outcome;
        cutAt = limit.tokens;
        const message = `The reply needs more than the ${cutAt} tokens that were reserved, so the request is sent again.`;
        emit({ type: "retry", attempt, delay: 0, error: { code: "output_truncated", message } });
        continue;
      }
      const { code, message, retryable, retryAfter } = outcome;
      if (code === "call_rejected") return { content: [], finishReason: "rejected", problem: message };
      const lower = limit && lowerLimit(outcome, limit.tokens);
      if (lower) {
        this.maxOutput = lower;
        continue;
      }
      if (!retryable || (retryAfter ?? 0) > LONGEST_WAIT) throw outcome;

      const { retries = 3 } = this.model.settings;
      const isLimited = code === "rate_limited";
      const wait = Math.ceil(retryAfter ?? backoff(isLimited ? ticket.strikes : failures));
      const used = isLimited ? failures + ticket.slowDown(wait) : ++failures;
      if (used > retries && isLimited && retries > 0) ticket.giveUp();
      if (used > retries || retries === 0) throw outcome;
      emit({ type: "retry", attempt, delay: wait, error: { code, message } });
      await delay(wait, undefined, { signal }).catch(() => signal.throwIfAborted());
    }
  }

  /** A request that cannot write more than was reserved for it. */
  #limited(options: CallOptions, bill: Bill): CallOptions {
    if (bill.limit) return withOutputLimit(options, bill.limit);
    return "limit" in bill ? withGivenLimit(options, this.#provider.provider) : options;
  }

  /** Makes one attempt and settles its cost. The provider's failure is returned. */
  async #attempt(options: CallOptions, bill: Bill, ticket: Ticket, exchange: Exchange): Promise<Reply | ModelError> {
    const { signal } = exchange;
    const attempt = new Attempt(this.model.name, signal, this.#timeouts);
    const { received } = attempt;
    let reply: Reply;
    ticket.begin();
    try {
      await attempt.run(() => this.#send(options, attempt, exchange));
      for (const warning of received.warnings ?? []) this.#warn(describeWarning(warning), exchange);
      const finishReason = this.#finishReason(received, options.maxOutputTokens, exchange.stream);
      let content = partsOf(received.content);
      // A call that the output limit cut short is incomplete, so it is not repaired.
      if (finishReason !== "length" && content.some(isUnparsed))
        content = partsOf(received.content, await loadRepair());
      if (this.rules.chatCompletions) content = splitThinking(content);
      reply = { content, finishReason, origin: this.origin };
    } catch (thrown) {
      ticket.end(false);
      const keys = keysOf(this.#endpoint, this.model.settings);
      const error = signal.aborted ? undefined : classify(thrown, this.model.name, exchange.now(), keys);
      const isFree = error instanceof ModelError && error.refused && received.content.length === 0;
      await bill.settle(isFree ? undefined : spendingOf(received.usage, this.#listing));
      if (error instanceof ModelError) return error;
      throw error ?? signal.reason;
    }
    ticket.end(true);
    const settling = bill.settle(spendingOf(received.usage, this.#listing));
    if (settling) await settling;
    return reply;
  }

  /** Calls the provider. A plain request resolves to its result, and a stream is read into `attempt.received`. */
  #send(options: CallOptions, attempt: Attempt, exchange: Exchange): PromiseLike<Received | undefined> {
    let replaced: AbortSignal | undefined;
    const call: CallOptions & Pick<Exchange, "isPersonal" | "effects"> & { onProgress?(progress: object): void } = {
      ...options,
      // Node creates a controller's signal on first access, which costs more than the rest of a plain request.
      get abortSignal() {
        return replaced ?? attempt.controller.signal;
      },
      set abortSignal(signal) {
        replaced = signal;
      },
    };
    if (this.rules.inProcess) {
      call.onProgress = (progress) => exchange.emit({ type: "progress", ...progress } as ModelEvent);
      call.isPersonal = exchange.isPersonal;
      call.effects = exchange.effects;
    }
    if (exchange.stream) return this.#stream(call, attempt, exchange);
    const result = this.#provider.doGenerate(call);
    return this.rules.chatCompletions ? Promise.resolve(result).then(withBodyDetails, recoverReply) : result;
  }

  async #stream(call: CallOptions, attempt: Attempt, { emit }: Exchange): Promise<undefined> {
    // The packages drop pings, which may be all that arrives while a model thinks.
    if (!this.rules.isDirect) call.includeRawChunks = true;
    attempt.beginStream();
    const { stream } = await this.#provider.doStream(call);
    const filter = this.rules.chatCompletions ? new ThinkingFilter(emit) : undefined;
    await readStream(stream, attempt.received, attempt.controller.signal, {
      onChunk: (phase) => attempt.onChunk(phase),
      onDelta: filter ? (delta) => filter.add(delta) : emit,
    });
    if (!attempt.controller.signal.aborted) filter?.flush();
  }

  #finishReason(
    { content, finishReason, usage }: Received,
    limit: number | undefined,
    streamed: boolean,
  ): FinishReason {
    const reason = finishOf(finishReason, streamed);
    if (!reason) throw new ModelError("stream_cut", this.model.name, finishReason?.raw ?? "no finish marker");
    if (limit === undefined || (usage?.outputTokens?.total ?? 0) < limit) return reason;
    // The server gave no reason, and has used all that it was allowed.
    if (this.rules.chatCompletions && streamed && !finishReason?.raw) return "length";
    // Some servers report a normal stop when the limit has cut a call short, maybe just after its name.
    const last = content.findLast((part) => part.type === "tool-call");
    return typeof last?.input === "string" && parseJson(last.input) === undefined ? "length" : reason;
  }

  #warn(message: string, { emit }: Exchange): void {
    if (!this.#warned.has(message)) emit({ type: "warning", message });
    this.#warned.add(message);
  }
}

const describeWarning = (warning: NonNullable<Received["warnings"]>[number]): string =>
  "message" in warning ? warning.message : `${warning.feature}: ${warning.details ?? "not supported"}`;

/** The wait after some earlier failures, in milliseconds. */
const backoff = (failures: number) => Math.min(FIRST_BACKOFF * 2 ** failures, LONGEST_WAIT) * (0.5 + Math.random() / 2);
