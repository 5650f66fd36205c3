import type { Outcome } from "../../util/errors.ts";
import { StepwellError } from "../../util/errors.ts";
import { hash } from "../../util/hash.ts";
import { canonical } from "../../util/json.ts";
import type { Caller } from "../call/call.ts";
import type { Frame, OwnFrame } from "../call/definition.ts";
import type { ModelContext, Turn } from "../call/middleware.ts";
import type { SummaryPlan } from "../context/compact.ts";
import { checkWindow, TokenEstimator } from "../context/estimator.ts";
import type { Prepared, PromptOwner } from "../context/fit.ts";
import { WRITE_NOTE } from "../context/fit.ts";
import { requestChanges } from "../context/requests.ts";
import { summaryRequest } from "../context/summary.ts";
import type { Scope } from "../engine/scope.ts";
import type { Step } from "../engine/step.ts";
import type { RunHeader } from "../journal/events.ts";
import type { Spending } from "../journal/usage.ts";
import { admit } from "../limits/admit.ts";
import { reserveRequest } from "../limits/billing.ts";
import { Limiter } from "../limits/limits.ts";
import { CANNOT_ASK, runStep } from "../limits/run-step.ts";
import type { ModelEvent } from "../model/client.ts";
import { ModelClient } from "../model/client.ts";
import type { Reply } from "../model/messages.ts";
import { textOf } from "../model/messages.ts";
import type { Model, ModelRequest, ToolDefinition } from "../model/model.ts";
import { isUnrestricted } from "../policy/rules.ts";
import { note } from "../thread/records.ts";
import type { Transcript } from "../thread/transcript.ts";
import type { TurnRecord } from "../thread/turn.ts";
import { describeCalls } from "../thread/turn.ts";
import type { Setup } from "../thread/values.ts";
import type { Asking } from "../tool/tool.ts";
import type { Agent } from "./agent.ts";
import { configOf, effectsOf, inheritedBelow, isPersonal, mayWait } from "./agent.ts";
import { AnswerFormat } from "./answer.ts";
import { BackgroundCalls } from "./background.ts";
import { BACKGROUND_TOOLS, ownDefinition, READERS, USE_TOOL } from "./own-tools.ts";
import { answerScreenOf } from "./screen-answer.ts";
import { StreamFilter } from "./stream-filter.ts";

/** About what the definitions of the tools that read what is stored take. */
const READERS_TOKENS = 150;

/** An agent's tools, as one run has them. */
interface RunTools {
  /** Sent with every request. */
  listed: ToolDefinition[];
  /** Found by searching. */
  hidden: ToolDefinition[];
  takesTools: boolean;
  /** Whether the tools that read what is stored are there from the start, so that needing them keeps the provider's cache. */
  hasReaders: boolean;
}

/** What every request of a run carries, and the model that it is prepared for. */
type Ready = Prepared & RunTools & { model: Model };

/** How a request is sent. */
interface SendOptions extends Pick<ModelContext, "purpose"> {
  asking?: Asking;
  /** What to send, if not the request that the journal would rebuild by itself. */
  variant?: ModelRequest;
  /** Given if the reply is to be streamed to the run's readers. */
  onEvent?(event: ModelEvent): void;
}

/** One agent running in one scope: its setup and its connection to models. All of its progress is in the transcript. */
export class AgentRun implements Caller, PromptOwner {
  readonly agent: Agent;
  readonly frame: OwnFrame & { saga?: undefined };
  readonly transcript: Transcript;
  /** As middleware sees it. The runtime's model function may put another in its place. */
  readonly model: Model;
  /** Whether it has warned that the model reads less than it is sent. */
  isWarned = false;
  readonly #clients = new Map<Model, Promise<ModelClient>>();
  /** The client of its own model, once that is connected. */
  #own: ModelClient | undefined;
  /** Under a model function: by the model that it was asked about, the client of its latest answer. */
  #latest: WeakMap<Model, ModelClient> | undefined;
  #background: BackgroundCalls | undefined;
  #format: Promise<AnswerFormat | undefined> | undefined;
  #listing: Promise<RunTools> | undefined;
  #tools: RunTools | undefined;
  #prepared: { withReaders: boolean; ready: Promise<Ready> } | undefined;

  constructor(given: Agent, frame: Frame & { saga?: { hasUndos: boolean } }) {
    const { thread, scope } = frame;
    const { instructions, model = frame.model } = frame.interceptor?.override?.(scope.id, given) ?? {};
    const agent =
      instructions === undefined ? given : { ...given, instructions: given.instructions.with(0, instructions) };
    const { limits, reportFor } = scope.id === undefined ? scope.execution.journal.state.header : ({} as RunHeader);
    this.agent = agent;
    this.frame = {
      ...frame,
      model,
      run: { ...frame.run, agent: agent.name, agentPath: scope.id },
      limiter: new Limiter(scope, thread.ledger, limits ?? agent.caps, frame.limiter),
      policies: frame.policies.with(
        [agent, ...agent.middleware].map(({ policy }) => policy),
        frame,
        agent.name,
      ),
      agent,
      inherited: inheritedBelow(agent, frame.inherited),
      depth: frame.depth + 1,
      screenAnswer: answerScreenOf(agent, frame),
      // A workflow that has made writes which belong together is not left half done, and a report has no caller to try again.
      onOutage: agent.onOutage ?? frame.onOutage ?? (frame.saga?.hasUndos || reportFor ? "pause" : undefined),
      // What an agent's tools do is never undone.
      saga: undefined,
    };
    this.transcript = thread.transcript(scope.id);
    this.model = model ?? agent.model();
  }

  /** Whether it is the run's own agent, and not one that another agent or a workflow has run. */
  get isRoot(): boolean {
    return this.frame.scope.id === undefined;
  }

  /** Executes its background calls. */
  get background(): BackgroundCalls {
    this.#background ??= new BackgroundCalls(this);
    return this.#background;
  }

  /** Whether this run has made background calls that are not reported yet. */
  get hasPendingCalls(): boolean {
    return this.transcript.background.size > 0 && this.background.own.length > 0;
  }

  /** Its latest turn, as users' code sees it. */
  latestTurn(): Turn {
    const { turns, turnCount } = this.transcript;
    const turn = turns.at(-1) as TurnRecord;
    const { content, finishReason } = turn.reply;
    const { usage } = this.frame.scope.execution.journal.state;
    return { turn: turnCount, text: textOf(content), finishReason, toolCalls: describeCalls(turn), usage };
  }

  /** How it asks for a typed answer, if it has an `outputSchema`. */
  format(): Promise<AnswerFormat | undefined> {
    this.#format ??= this.#hold(this.#chooseFormat());
    return this.#format;
  }

  async hiddenTools(): Promise<ToolDefinition[]> {
    return (await this.#listTools()).hidden;
  }

  /**
   * What every request carries. Whatever is new in it is journaled before the first request is sent. Where the tools
   * that read what is stored are not always offered, they are added once there is something to read.
   */
  prepare(): Promise<Ready> {
    const tools = this.#tools;
    if (!tools) return this.#listTools().then(() => this.prepare());
    const { lacks } = this.transcript.prompt;
    const withReaders = tools.hasReaders || lacks.words || (lacks.anything && tools.takesTools);
    if (this.#prepared?.withReaders !== withReaders)
      this.#prepared = { withReaders, ready: this.#hold(this.#prepare(tools, withReaders)) };
    return this.#prepared.ready;
  }

  /** Sends a request through the middleware, from within a step. Its cost and any change to it are journaled. */
  async send(
    step: Step,
    usual: ModelRequest,
    { purpose, variant = usual, onEvent, asking = CANNOT_ASK }: SendOptions,
  ): Promise<Reply> {
    const { agent, frame, transcript } = this;
    const { limiter, interceptor, account } = frame;
    const { chooseModel, budgetsFor } = account.accounting;
    const { scope, key, signal } = step;
    const place = scope.place(key);
    let [sent, hasStreamed] = [0, false];
    let replacement = frame.model;
    const publish = (event: ModelEvent) => {
      onEvent?.(event);
      frame.emit(Object.assign(event, place));
    };
    const filter =
      agent.hooks.filterStream.length > 0 ? new StreamFilter(agent.hooks.filterStream, publish) : undefined;
    const emit = (event: ModelEvent) => {
      hasStreamed = event.type !== "retry" && (hasStreamed || event.type.endsWith("-delta"));
      if (filter) filter.emit(event);
      else publish(event);
    };
    const innermost = async (given: ModelRequest): Promise<Reply> => {
      // A runtime's model replaces every other, those that middleware picks too.
      let request = frame.model && given.model.name !== frame.model.name ? { ...given, model: frame.model } : given;
      const chosen = chooseModel && (await this.#choose(request.model, purpose));
      if (chosen) [request, replacement] = [{ ...request, model: chosen.model }, chosen.model];
      // The journal has the model that the prompt was fitted to.
      const planned = chosen ? { ...usual, model: (await this.#client(usual.model)).model } : usual;
      const changes = request === planned ? undefined : requestChanges(planned, request);
      if (changes || sent > 0) note(scope, key, "request", changes ?? {});
      if (hasStreamed) {
        const error = {
          code: "replaced",
          message: `Middleware discarded a reply, and is sending a new request to ${request.model.name}.`,
        };
        emit({ type: "retry", attempt: sent, delay: 0, error });
      }
      sent++;
      const client =
        chosen ?? (request.model === this.model && this.#own ? this.#own : await this.#client(request.model));
      const settle = (usage: Spending | undefined) => {
        if (usage) scope.execution.record({ type: "spent", ...place, model: client.model.name, usage });
      };
      const measured = changes || purpose !== "turn" ? undefined : transcript.measured;
      const open = (cutAt?: number) =>
        limiter.has("usd") || limiter.has("tokens")
          ? reserveRequest(limiter, step, client, request, measured, settle, cutAt)
          : { settle };
      const openShared = (cutAt?: number) =>
        admit({ account, limiter, step, client, request, measured, record: settle, cutAt });
      if (interceptor?.send) return interceptor.send(place.path, request, async () => open());
      const isOtherModel = chosen ? changes?.model !== undefined : request.model !== usual.model;
      if (client.servedWindow && isOtherModel) checkWindow(client, request);
      return client.call(request, {
        signal,
        stream: frame.stream && onEvent !== undefined,
        emit,
        open: budgetsFor || client.model.settings.throttle ? openShared : open,
        now: scope.execution.host.now,
        isPersonal: client.rules.inProcess && (isPersonal(agent) || Boolean(changes?.instructions ?? changes?.tools)),
        effects: client.rules.inProcess ? effectsOf(agent, request.tools) : undefined,
      });
    };

    const { wrapModel } = agent.hooks;
    const reply = await (wrapModel
      ? wrapModel(variant, { ...frame.run, ...asking, signal, purpose, turn: transcript.turnCount + 1 }, innermost)
      : innermost(variant));
    filter?.end();
    if (Array.isArray(reply?.content) && reply.finishReason)
      return reply.route && replacement ? { ...reply, route: { ...reply.route, model: replacement.name } } : reply;
    const message = "wrapModel must return a reply: the result of next(), or { content, finishReason }.";
    throw new StepwellError("middleware_invalid", message, { value: reply });
  }

  summariser(isFirstAttempt: boolean): Promise<{ model: Model; client: ModelClient }> {
    const given = (isFirstAttempt && !this.frame.model && this.agent.context.summaryModel) || this.model;
    // Nothing will extend this request, so caching it would only cost.
    const model = given.with({ cache: false });
    return this.#hold(this.#client(model).then((client) => ({ model, client })));
  }

  requestSummary(scope: Scope, key: string, { model, meta, input, toValue }: SummaryPlan): Promise<Outcome> {
    const work = async (step: Step) =>
      toValue(
        await this.send(step, { ...summaryRequest(this.transcript.prompt, input), model }, { purpose: "summary" }),
      );
    return runStep(this.frame.limiter, scope, key, {
      kind: "compaction",
      meta,
      input,
      effect: "read",
      lazy: true,
      work,
    });
  }

  #hold<T>(work: Promise<T>): Promise<T> {
    return this.frame.scope.execution.hold(work);
  }

  /** The client by which a prompt for a model is planned. */
  #client(model: Model): Promise<ModelClient> {
    const client =
      this.#clients.get(model) ??
      (this.frame.account.accounting.chooseModel ? this.#choose(model) : ModelClient.connect(model));
    this.#clients.set(model, client);
    return client;
  }

  /** Asks the runtime's model function, whose answer may have another key each time. */
  async #choose(model: Model, purpose?: SendOptions["purpose"]): Promise<ModelClient> {
    const answer = await this.frame.account.modelFor(model);
    const chosen = purpose === "summary" ? answer.with({ cache: false }) : answer;
    this.#latest ??= new WeakMap();
    const client = await ModelClient.connect(chosen, this.#latest.get(model));
    this.#latest.set(model, client);
    return client;
  }

  async #chooseFormat(): Promise<AnswerFormat | undefined> {
    const { output, prompts } = this.agent;
    if (!output) return undefined;
    const client = await this.#client(this.model);
    const { outputMode } = client.model.settings;
    const mode = outputMode ?? client.rules.outputMode;
    const json = await output.json();
    const format = new AnswerFormat(output, json, mode, prompts);
    if (mode !== "native" || outputMode) return format;
    // A tool's schema can say more than some providers' constraint on a reply.
    return client.takesAnswer(format.schema) ? format : new AnswerFormat(output, json, "tool", prompts);
  }

  #listTools(): Promise<RunTools> {
    this.#listing ??= this.#hold(this.#sortTools());
    return this.#listing;
  }

  /** Sorts the agent's tools, and adds those of the loop that it is to have. */
  async #sortTools(): Promise<RunTools> {
    const { tools, catalogue, context } = this.agent;
    const all = (await tools.definitions(this.frame.run.deps)).filter(({ type, name }) => {
      const { hidden, execute } = tools.get(name)?.tool ?? {};
      return !hidden && (type === "function" || execute || isUnrestricted(this.frame.policies.list, name));
    });
    const isListed = ({ type, name }: ToolDefinition) =>
      !catalogue || type === "provider" || tools.get(name)?.tool.upfront;
    // A model that has no tools of ours may not take any, and a small one is slowed and distracted by each.
    const takesTools = all.some(({ type }) => type === "function");
    const isEquipped = takesTools && !(await this.#client(this.model)).rules.inProcess;
    const notes = context.notes ?? (isEquipped && context.budget !== Infinity);
    const own = [catalogue && "find_tools", catalogue && USE_TOOL, notes && WRITE_NOTE, context.todos && "set_todos"];
    if (this.#managesCalls(isEquipped)) own.push(...Object.values(BACKGROUND_TOOLS));
    this.#tools = {
      listed: [...all.filter(isListed), ...own.flatMap((name) => (name ? ownDefinition(name) : []))],
      hidden: all.filter((tool) => !isListed(tool)),
      takesTools,
      hasReaders: isEquipped || notes,
    };
    return this.#tools;
  }

  /** The tools for background calls come before they are needed where that is likely, and then stay, to keep the provider's cache. */
  #managesCalls(isEquipped: boolean): boolean {
    const { agent, frame, transcript } = this;
    const { scope } = frame;
    return (
      transcript.background.size > 0 ||
      transcript.setup.tools?.some(({ name }) => name === BACKGROUND_TOOLS.cancel) ||
      agent.tools.names.some((name) => agent.tools.get(name)?.tool.background) ||
      (isEquipped &&
        scope.id === undefined &&
        scope.execution.journal.state.header.movesWaiting === true &&
        mayWait(agent))
    );
  }

  async #prepare(runTools: RunTools, withReaders: boolean): Promise<Ready> {
    const { agent, frame, transcript } = this;
    const client = await this.#client(this.model);
    this.#own = client;
    const { model } = client;
    const format = agent.output && (await this.format());
    const parts = [...agent.instructions, format && format.mode !== "separate" ? format.how : ""];
    const tools = [...runTools.listed, ...(withReaders ? READERS.map(ownDefinition) : []), ...(format?.tools ?? [])];
    const config = configOf(agent, model);
    const hashOf = (value: unknown) => hash(canonical(value), 12);
    const fingerprint = {
      model: hashOf([model.name, config.model]),
      tools: hashOf([tools, config.tools]),
      instructions: hashOf(parts.map(String)),
      memory: hashOf(config.memory),
      state: hashOf([config.state, format?.schema]),
    };
    // A function of the clock would give other words at each resume, so it is only called again if its code changed.
    const stored =
      transcript.fingerprint?.instructions === fingerprint.instructions ? transcript.setup.instructions : undefined;
    const texts =
      stored === undefined
        ? await Promise.all(parts.map((part) => (typeof part === "string" ? part : part(frame.run))))
        : [];
    const instructions = stored ?? texts.filter(Boolean).join("\n\n").toWellFormed();
    const setup: Setup = {
      model: model.name,
      instructions,
      tools,
      responseSchema: format?.mode === "native" ? format.schema : null,
    };
    const changes = Object.entries(setup).filter(
      ([key, value]) => JSON.stringify(value) !== JSON.stringify(transcript.setup[key as keyof Setup]),
    );
    if (changes.length > 0 || canonical(fingerprint) !== canonical(transcript.fingerprint)) {
      const isNew = !transcript.config || canonical(config) !== canonical(transcript.config);
      note(frame.scope, "setup", "setup", {
        fingerprint,
        ...Object.fromEntries(changes),
        ...(instructions !== transcript.setup.instructions && { ownLength: (texts[0] ?? "").length }),
        ...(isNew && { config }),
        ...(client.servedWindow && { window: client.servedWindow }),
      });
    }
    const estimator = new TokenEstimator(transcript, setup, client, agent.context, withReaders ? 0 : READERS_TOKENS);
    return { ...runTools, model, setup, estimator, takesNotes: tools.some(({ name }) => name === WRITE_NOTE) };
  }
}
