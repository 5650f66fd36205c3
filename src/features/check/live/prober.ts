import { addUsage, isolatedRuntime, NO_USAGE, RunView, requireDefinition } from "../../../extend.ts";
import {
  type AgentOptions,
  agent,
  type Middleware,
  type Model,
  type Reply,
  type Run,
  type Usage,
} from "../../../index.ts";
import { toFailure } from "../../../util/errors.ts";
import { failed, skipped, type Verdict } from "./outcome.ts";

/** What may be spent: dollars on the models with a known price, and tokens on the others. */
export interface Cap {
  usd: number;
  tokens: number;
}

/** A short run of a throwaway agent, which has none of the user's code. */
export interface Probe extends Pick<AgentOptions, "instructions" | "tools" | "outputSchema" | "context"> {
  input: string;
  /** The most replies to ask for. Default 1. */
  turns?: number;
}

/** What a probe saw. */
export interface Trace {
  /** One for each request that the provider accepted. */
  replies: Reply[];
  /** In how many pieces the text was streamed. */
  pieces: number;
  /** Set if the run reached its end. */
  run?: Run;
  /** Why a request got no reply. `isRefusal` is set if what it held may be the cause. */
  problem?: { verdict: Verdict; code?: string; isRefusal: boolean };
  /** Why the loop gave up on replies that the provider did send. */
  fault?: { code?: string; message: string };
}

/** The output limit for a model whose own is more than the cap can reserve. */
const SMALL_OUTPUT = 2048;
/** Some servers answer 500 to a schema that they cannot compile, and some packages throw before they send it. */
const REFUSALS = ["invalid_request", "provider_error", "model_failed", "schema_invalid"];
/** Ends a run that has had its turns. */
const ENOUGH = new Error("The check has used all of its turns.");

/** Sends probes to one model through the real loop, so that requests are built and capped as a run's are. */
export class Prober {
  usage: Usage = NO_USAGE;
  requests = 0;
  /** The replies that came without token counts. `usage.unreported` also has the attempts that broke off. */
  uncounted = 0;
  /** Whether probes are streamed. Only a streamed run tells of warnings. */
  isStreaming = false;
  /** What the provider's package and the loop have warned of. */
  readonly warnings = new Set<string>();
  #model: Model;
  readonly #left: Cap;
  readonly #unit: keyof Cap;

  /** `left` is shared by all models, and is counted down in `unit`. */
  constructor(model: Model, left: Cap, unit: keyof Cap) {
    this.#model = model;
    this.#left = left;
    this.#unit = unit;
  }

  /** Runs a probe. Whatever goes wrong with the model is part of the trace. */
  async send(probe: Probe): Promise<Trace> {
    const trace = await this.#run(probe);
    const { maxOutputTokens = 0 } = this.#model.settings;
    if (trace.problem?.code !== "cap" || maxOutputTokens <= SMALL_OUTPUT) return trace;
    this.#model = this.#model.with({ maxOutputTokens: SMALL_OUTPUT });
    this.warnings.add(
      `The cap cannot reserve a reply of ${maxOutputTokens} tokens, so maxOutputTokens was lowered to ${SMALL_OUTPUT}. Raise ${this.#flag} to test with the agent's own setting.`,
    );
    return this.#run(probe);
  }

  get #flag(): string {
    return `--max-${this.#unit}`;
  }

  async #run({ input, turns = 1, ...parts }: Probe): Promise<Trace> {
    const trace: Trace = { replies: [], pieces: 0 };
    let [isAwaitingReply, isEnough] = [true, false];
    const recorder: Middleware = {
      name: "probe",
      async wrapModel(request, next) {
        isEnough = trace.replies.length >= turns;
        if (isEnough) throw ENOUGH;
        isAwaitingReply = true;
        const reply = await next(request);
        isAwaitingReply = false;
        trace.replies.push(reply);
        return reply;
      },
    };
    const limits = { [this.#unit]: Math.max(0, this.#left[this.#unit]) };
    const subject = agent({ ...parts, name: "probe", model: this.#model, middleware: [recorder], limits });
    const { runtime, store } = await isolatedRuntime({ definition: requireDefinition(subject) });
    try {
      const live = this.isStreaming ? runtime.stream(subject, input) : undefined;
      for await (const event of live ?? []) {
        if (event.type === "text-delta") trace.pieces++;
        else if (event.type === "retry") trace.pieces = 0;
        else if (event.type === "warning") this.warnings.add(event.message);
      }
      const run = await (live?.result ?? runtime.run(subject, input));
      this.#charge(new RunView({ id: run.id, events: await store.read(run.id) }), trace.replies);
      if (run.status === "done") return { ...trace, run };
      if (isEnough) return trace;
      if (!run.error) return { ...trace, problem: this.#overCap() };
      return isAwaitingReply ? { ...trace, problem: problemOf(run.error) } : { ...trace, fault: run.error };
    } catch (error) {
      return { ...trace, problem: problemOf(toFailure(error)) };
    } finally {
      await runtime.close();
    }
  }

  #charge(view: RunView, replies: Reply[]): void {
    const spent = view.records.filter((record) => record.type === "spent");
    const billed = replies.filter(({ finishReason }) => finishReason !== "rejected");
    this.requests += replies.length;
    this.uncounted += Math.max(0, billed.length - spent.filter(({ usage }) => !usage.unreported).length);
    for (const record of spent) {
      const { usd = 0, inputTokens = 0, outputTokens = 0 } = record.usage;
      this.usage = addUsage(this.usage, record.usage);
      this.#left[this.#unit] -= this.#unit === "usd" ? usd : inputTokens + outputTokens;
    }
    // Reservations cancel out, except those of requests whose usage was not reported.
    for (const { value } of view.notes("reserved")) this.#left[this.#unit] -= value[this.#unit];
  }

  #overCap(): Trace["problem"] {
    const verdict = skipped(`The next request could exceed the cap. Raise ${this.#flag}.`);
    // A check that was cut short must not pass.
    return { verdict: { ...verdict, level: "error" }, code: "cap", isRefusal: false };
  }
}

/** A failed request. Its advice is written for a run, and there is none to resume here. */
export function problemOf({ code, message }: { code?: string; message: string }): NonNullable<Trace["problem"]> {
  const advised = message.replace(/\b(r)esume the run/i, "$1epeat the check");
  return { verdict: failed(advised), code, isRefusal: REFUSALS.includes(code ?? "") };
}
