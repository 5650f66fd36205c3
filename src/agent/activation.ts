import type { Setup, SetupNote, Transcript } from "../context/transcript.ts";
import { canonical } from "../journal/json.ts";
import { hash } from "../journal/text.ts";
import { ModelClient } from "../model/client.ts";
import type { Model } from "../model/model.ts";
import type { ToolDefinition } from "../model/request.ts";
import type { Catalogue } from "../tool/catalogue.ts";
import type { Validator } from "../tool/schema.ts";
import { AnswerFormat } from "./answer.ts";
import { Budget } from "./budget.ts";
import { configOf } from "./config.ts";
import type { ContextOptions } from "./context-options.ts";
import type { Frame } from "./frame.ts";
import { Gauge } from "./gauge.ts";
import { type Loaded, render } from "./instructions.ts";
import type { Caps } from "./limits.ts";
import { type Offer, offerFor } from "./offer.ts";
import type { LoopOptions, Middleware, StopCondition } from "./options.ts";
import { ownDefinition, READERS } from "./own-tools.ts";
import { policiesFor } from "./policy.ts";
import type { Prompts } from "./prompts.ts";
import type { Toolset } from "./toolset.ts";

/** About what the definitions of the tools that read what is stored take. */
const READERS_TOKENS = 150;

/** An agent's options, checked and with their defaults. */
export interface Agent extends Pick<LoopOptions, "policy" | "onInDoubt" | "onOutage"> {
  name: string;
  model(): Model;
  instructions: Loaded[];
  tools: Toolset;
  /** Set if there are so many tools that the model has to search for them. */
  catalogue: Catalogue | undefined;
  context: ContextOptions;
  output: Validator | undefined;
  middleware: readonly Middleware[];
  stopWhen: readonly StopCondition[];
  caps: Caps;
  concurrency: number;
  prompts: Prompts;
}

type Prepared = { setup: Setup; gauge: Gauge };

/** One agent at work in one scope. It holds no progress of its own: that is all in the transcript. */
export class Activation {
  readonly agent: Agent;
  readonly frame: Frame & { budget: Budget };
  readonly transcript: Transcript;
  readonly model: Model;
  readonly #clients = new Map<Model, Promise<ModelClient>>();
  #format: Promise<AnswerFormat | undefined> | undefined;
  /** Whether it has been said that the model reads less than it is sent. */
  isWarned = false;
  #offer: Promise<Offer> | undefined;
  #offered: Offer | undefined;
  #prepared: { withReaders: boolean; ready: Promise<Prepared> } | undefined;

  constructor(given: Agent, frame: Frame) {
    const { books, scope } = frame;
    const { instructions, model = frame.model } = frame.rehearsal?.recast?.(scope.id, given) ?? {};
    const agent =
      instructions === undefined ? given : { ...given, instructions: given.instructions.with(0, instructions) };
    this.agent = agent;
    this.frame = {
      ...frame,
      model,
      run: { ...frame.run, agent: agent.name, agentPath: scope.id },
      budget: new Budget(frame, agent.caps),
      policies: policiesFor(
        frame,
        [agent, ...agent.middleware].map(({ policy }) => policy),
      ),
      agent,
      depth: frame.depth + 1,
      onOutage: agent.onOutage ?? frame.onOutage,
      saga: undefined,
    };
    this.transcript = books.conversation.of(scope.id);
    this.model = model ?? agent.model();
  }

  /** Keeps the run from parking during work that is not a step. */
  hold<T>(work: Promise<T>): Promise<T> {
    return this.frame.scope.execution.hold(work);
  }

  client(model: Model): Promise<ModelClient> {
    const client = this.#clients.get(model) ?? ModelClient.connect(model);
    this.#clients.set(model, client);
    return client;
  }

  format(): Promise<AnswerFormat | undefined> {
    this.#format ??= this.hold(this.#chooseFormat());
    return this.#format;
  }

  /** The tools of this run: those that the model is told of, and those that it can search for. */
  offer(): Promise<Offer> {
    this.#offer ??= this.hold(offerFor(this).then((offer) => (this.#offered = offer)));
    return this.#offer;
  }

  /**
   * What every request carries, and the gauge of the prompt. Whatever is new in them is journaled before the first is sent.
   * Where the tools that read what is stored are not always offered, they come once there is something to read.
   */
  prepare(): Promise<Prepared> {
    const offer = this.#offered;
    if (!offer) return this.offer().then(() => this.prepare());
    const { lacks } = this.transcript.prompt;
    const withReaders = offer.hasReaders || lacks.words || (lacks.anything && offer.takesTools);
    if (this.#prepared?.withReaders === withReaders) return this.#prepared.ready;
    const readers = withReaders ? READERS.map(ownDefinition) : [];
    const ready = Promise.all([this.#recordSetup([...offer.listed, ...readers]), this.client(this.model)]).then(
      ([setup, client]) => ({
        setup,
        gauge: new Gauge(this.transcript, setup, client, this.agent.context, withReaders ? 0 : READERS_TOKENS),
      }),
    );
    this.#prepared = { withReaders, ready: this.hold(ready) };
    return this.#prepared.ready;
  }

  async #chooseFormat(): Promise<AnswerFormat | undefined> {
    const { output, prompts } = this.agent;
    if (!output) return undefined;
    const mode = this.model.settings.outputMode ?? (await this.client(this.model)).rules.outputMode;
    return new AnswerFormat(output, await output.json(), mode, prompts);
  }

  async #recordSetup(offered: ToolDefinition[]): Promise<Setup> {
    const { agent, frame, transcript, model } = this;
    const format = await this.format();
    const parts = [...agent.instructions, format && format.mode !== "separate" ? format.how : ""];
    const tools = [...offered, ...(format?.tools ?? [])];
    const config = configOf(agent, model);
    const print = (value: unknown) => hash(canonical(value), 12);
    const fingerprint = {
      model: print([model.name, config.model]),
      tools: print([tools, config.tools]),
      instructions: print(parts.map(String)),
      memory: print(config.memory),
      state: print([config.state, format?.schema]),
    };
    // A function of the clock would give other words at each resume, so it is only called again if its code changed.
    const stored =
      transcript.fingerprint?.instructions === fingerprint.instructions ? transcript.setup.instructions : undefined;
    const instructions = stored ?? (await render(parts, frame.run));
    const setup: Setup = {
      model: model.name,
      instructions,
      tools,
      responseSchema: format?.mode === "native" ? format.schema : null,
    };

    const changes = Object.entries(setup).filter(
      ([key, value]) => JSON.stringify(value) !== JSON.stringify(Object(transcript.setup)[key]),
    );
    if (changes.length > 0 || canonical(fingerprint) !== canonical(transcript.fingerprint)) {
      const isNew = !transcript.config || canonical(config) !== canonical(transcript.config);
      const note: SetupNote = { fingerprint, ...Object.fromEntries(changes), ...(isNew && { config }) };
      frame.scope.note("setup", "setup", note);
    }
    return setup;
  }
}
