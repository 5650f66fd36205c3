import { type Definition, requireDefinition } from "../../core/call/definition.ts";
import type { RunSummary, StoredThread } from "../../core/journal/indexes.ts";
import type { RunQuery, Store } from "../../core/journal/store.ts";
import { findRun } from "../../core/journal/store.ts";
import type { TenantFilter } from "../../core/journal/tenants.ts";
import type { Message } from "../../core/model/messages.ts";
import { takeoverOf } from "../../core/runtime/takeover.ts";
import { Position } from "../../core/runtime/watch/position.ts";
import { loadRun } from "../../core/thread/checkpoint.ts";
import { droppedRuns } from "../../core/thread/dropped-runs.ts";
import { type ListedRun, toListed } from "../../core/thread/run.ts";
import { type DisplayStatus, displayStatusOf } from "../../core/thread/status.ts";
import type { ForkOptions, Run, Runnable, RunOptions, SignalOptions, SignalResult } from "../../index.ts";
import { StepwellError } from "../../util/errors.ts";
import { didYouMean } from "../../util/suggest.ts";
import { type Caller, isApprover, isOwner, mayOperate, maySee, ownerOf, requireAdmin } from "./access.ts";
import { safeEvent, safeHistory, safeRun } from "./end-user.ts";
import { notFound, withoutStack } from "./errors.ts";
import type { ServerEvent } from "./events.ts";
import { GuardedOutput, guardedMessage } from "./guarded-output.ts";
import { acceptInput } from "./input.ts";
import { type Visibility, visibilityOf } from "./origin.ts";
import { stuckCheck } from "./queue.ts";
import type { Reading, Service } from "./service.ts";

/** A run in a list. It has an `origin` if its thread is a fork or the trial of an eval. */
export type RunItem = ListedRun & { origin?: StoredThread["origin"]; displayStatus: DisplayStatus };

/** What a client may say of a new run. */
export type Start = Pick<RunOptions, "threadId" | "userId" | "key" | "data" | "ifBusy" | "untrusted"> & {
  agent?: string;
  input?: unknown;
};

/** What the server itself adds to a start. */
export interface StartOptions {
  /** Whether the input comes from the journal, and not from a client. */
  isStored?: boolean;
  /** Is called once the server has room for the run, so that a refusal changes nothing. */
  prepare?(): Promise<unknown>;
}

type Fork = Pick<ForkOptions, "turn" | "input" | "instructions" | "model" | "results" | "liveWrites">;

/** How long the answer to a decision waits for the result of a call in the background, in milliseconds. */
const LINGER = 1000;

/**
 * The operations on runs for one caller. Every route and protocol goes through this class, which checks owners and
 * rights, or through `requests.ts`.
 */
export class Session {
  readonly service: Service;
  readonly caller: Caller;
  /** The data that it can reach, and the store with nothing else in it. */
  readonly tenantId: TenantFilter;
  readonly store: Store;
  readonly #threads = new Map<string, { origin: RunItem["origin"]; visibility: Visibility }>();

  /** Another user's thread that the caller may read, as its operator. */
  readonly #operated: string | undefined;

  constructor(service: Service, caller: Caller, tenantId: TenantFilter, operated?: string) {
    this.service = service;
    this.caller = caller;
    this.tenantId = tenantId;
    this.store = service.storeFor(tenantId);
    this.#operated = operated;
  }

  /** The session for a route that only reads a thread. An operator gets one that is escalated or taken over. */
  async readerOf(threadId: string): Promise<Session> {
    const { service, caller } = this;
    if (caller.admin || !isApprover(caller)) return this;
    const thread = await this.store.thread(threadId);
    const operates = thread && mayOperate(caller, ownerOf(thread)) && (await takeoverOf(this.store, threadId));
    return operates ? new Session(service, caller, this.tenantId, threadId) : this;
  }

  /** Whether the caller is told which operator has acted. */
  get seesOperators(): boolean {
    return this.caller.admin === true || this.#operated !== undefined;
  }

  /** Whether the caller may see a run, if they may reach its thread. */
  maySee(run: RunSummary): boolean {
    return run.threadId === this.#operated || maySee(this.caller, run);
  }

  /** Throws unless the caller may operate a thread. The right to approve opens only one that is escalated or taken over. */
  async requireOperator(threadId: string): Promise<void> {
    const thread = await this.store.thread(threadId);
    if (!mayOperate(this.caller, ownerOf(thread)))
      throw new StepwellError("not_allowed", "Only an operator who is not the thread's own user may do this.");
    if (!thread || !(await this.#mayReach(threadId))) throw notFound("thread", threadId);
    if (!(await takeoverOf(this.store, threadId)))
      requireAdmin(this.caller, "act as an operator in a thread that its agent has not escalated");
  }

  /** The agents that the caller can start. */
  get agents(): readonly Runnable[] {
    const { agents, publicAgents } = this.service.parts;
    return this.caller.admin ? agents : publicAgents;
  }

  /** The agent of a name, or else the first. */
  agent(name: string | undefined): Runnable {
    const { agents } = this;
    const found = agents.find((agent) => name === undefined || agent.name === name);
    if (found) return found;
    const names = agents.map((agent) => agent.name);
    throw new StepwellError(
      "agent_not_found",
      `There is no agent "${name?.slice(0, 100)}".${didYouMean(String(name), names) || ` The agents are ${names.join(", ") || "only for admins"}.`}`,
    );
  }

  /** The user that a query is scoped to. An admin may name any user, and other callers get their own id. */
  userOf(named: string | undefined): string | undefined {
    if (named !== undefined && named !== this.caller.userId) requireAdmin(this.caller, "name another user");
    return this.caller.admin ? named : this.caller.userId;
  }

  async summary(runId: string): Promise<RunSummary> {
    const run = await findRun(this.store, runId);
    if (run && this.maySee(run) && (await this.#mayReach(run.threadId))) return run;
    throw notFound("run", runId);
  }

  async run(runId: string): Promise<Run> {
    await this.summary(runId);
    // The runtime may just have been closed, under a caller who was waiting.
    return this.#shown((await loadRun(this.store, runId)).toRun());
  }

  async runs({ displayStatus: wanted, ...query }: RunQuery & { displayStatus?: DisplayStatus }): Promise<RunItem[]> {
    const { limit = Infinity, threadId } = query;
    const userId = threadId !== undefined && threadId === this.#operated ? undefined : this.userOf(query.userId);
    const items: RunItem[] = [];
    for (let { after } = query; ; ) {
      const page = await this.store.runs({ ...query, userId, after, skipsErrors: !this.caller.admin });
      for (const run of page) {
        const displayStatus = await displayStatusOf(this.store, run);
        if (displayStatus !== (wanted ?? displayStatus)) continue;
        const { origin, visibility } = await this.#about(run.threadId);
        if (visibility === "hidden" || (visibility === "unlisted" && threadId === undefined)) continue;
        if (items.push({ ...toListed(run), displayStatus, ...(origin !== "live" && { origin }) }) === limit)
          return items;
      }
      if (page.length === 0 || page.length < limit) return items;
      after = page.at(-1)?.id;
    }
  }

  /** Marks those of one thread's runs that are no part of its conversation, because of a rewind. */
  async markDropped(runs: RunItem[]): Promise<(RunItem & { dropped?: true })[]> {
    const dropped = await droppedRuns(this.store, runs);
    return runs.map((run) => (dropped.has(run.id) ? { ...run, dropped: true } : run));
  }

  /** A thread's record, if it exists. Throws if it is another user's, or hidden from its owner. */
  async thread(threadId: string): Promise<StoredThread | undefined> {
    const { store } = this;
    const thread = await store.thread(threadId);
    const isVisible =
      threadId === this.#operated ? await takeoverOf(store, threadId) : maySee(this.caller, ownerOf(thread));
    if (thread && !(isVisible && (await this.#mayReach(threadId)))) throw notFound("thread", threadId);
    return thread;
  }

  /** Whose a new run or schedule is, and its `data`. An admin who writes to a thread does so as its tenant and its user. */
  async ownerFor({ threadId, userId: named, data }: Pick<Start, "threadId" | "userId" | "data">) {
    const { caller } = this;
    // Tools and instructions trust `data` as coming from the app.
    if (data !== undefined) requireAdmin(caller, "set the data of a run");
    const thread = threadId === undefined ? undefined : await this.thread(threadId);
    const tenantId = thread ? thread.tenantId : (this.tenantId ?? undefined);
    const userId = this.userOf(named) ?? thread?.owner ?? (tenantId === caller.tenantId ? caller.userId : undefined);
    const isOwn = caller.userId === undefined || isOwner(caller, { tenantId, userId });
    return {
      tenantId,
      userId,
      requestedBy: isOwn ? undefined : caller.userId,
      data: data ?? (isOwn ? caller.data : undefined),
    };
  }

  /** Starts a run, and resolves to its id. */
  async start({ agent: name, input, ...options }: Start, { isStored, prepare }: StartOptions = {}): Promise<string> {
    const agent = this.agent(name);
    const owner = await this.ownerFor(options);
    const given = isStored ? input : acceptInput(agent, input);
    const { runtime, launch } = this.service.parts;
    const runId = await this.service.execute(async (onStart) => {
      await prepare?.();
      return runtime.run(agent, given, { ...options, ...owner, launch, onStart });
    }, owner);
    this.service.parts.threads.wake(options.threadId);
    return runId;
  }

  async fork(runId: string, { turn, input, ...changes }: Fork): Promise<string> {
    const source = await this.summary(runId);
    const agent = this.agent(source.agent);
    for (const [name, value] of Object.entries(changes))
      if (value !== undefined) requireAdmin(this.caller, `give a fork ${name}`);
    const options = {
      ...changes,
      byOwner: !this.caller.admin,
      requestedBy: isOwner(this.caller, source) ? undefined : this.caller.userId,
      turn,
      input: input === undefined ? undefined : acceptInput(agent, input),
    };
    const { runtime, launch } = this.service.parts;
    return this.service.execute((onStart) => runtime.fork(runId, { ...options, launch, onStart }), source);
  }

  async resume(runId: string): Promise<string> {
    const run = await this.summary(runId);
    const agent = this.definitionOf(run);
    if (agent && !this.agents.some(({ name }) => name === agent.name))
      requireAdmin(this.caller, "resume a run of this agent");
    await this.service.resume(run.id);
    return runId;
  }

  async cancel(runId: string): Promise<Run> {
    await this.summary(runId);
    return this.#shown(await this.service.parts.runtime.cancel(runId));
  }

  /** The conversation of a thread that `thread()` has allowed. */
  async messages(threadId: string): Promise<Message[]> {
    const messages = await this.service.parts.runtime.messages(threadId);
    if (this.caller.admin) return messages;
    const agents = this.#definitionsOf(await this.store.runs({ threadId }));
    return messages.map((message) => guardedMessage(agents, safeHistory(message)));
  }

  /** A run's agent, if this server has it. */
  definitionOf(run: RunSummary): Definition | undefined {
    return this.#definitionsOf([run])[0];
  }

  /** The events of a run that `summary()` has allowed, in batches. */
  async *events(runId: string, following: Reading) {
    const [agent] = this.caller.admin ? [] : this.#definitionsOf([await this.summary(runId)]);
    const output = agent && new GuardedOutput(agent);
    const shown = (event: ServerEvent): ServerEvent => {
      if (event.type === "input" && this.seesOperators) return event;
      return output && event.type === "tool-progress" ? output.filterProgress(event) : safeEvent(event);
    };
    for await (const batch of this.service.follow(runId, following, output))
      yield this.caller.admin ? batch : batch.map((each) => ({ ...each, event: shown(each.event) }));
  }

  /**
   * A run's events from its start until it pauses, ends or goes into the background, or is queued behind a run that
   * waits. `isDecided` says that the caller has just decided a request of it.
   */
  async *follow(runId: string, signal: AbortSignal, options: { withAnswer?: boolean; isDecided?: boolean } = {}) {
    const { withAnswer, isDecided } = options;
    const isStuck = stuckCheck(this.store);
    const run = await this.summary(runId);
    if (await isStuck(run)) return;
    let until = Infinity;
    for await (const batch of this.events(runId, { position: new Position(runId), signal, withAnswer })) {
      if (batch.length === 0 && (await isStuck(await this.summary(runId)))) return;
      yield batch;
      if (batch.some(({ event }) => event.type === "background"))
        until = isDecided && run.isBackground ? Date.now() + LINGER : 0;
      if (Date.now() >= until) return;
    }
  }

  /** Resolves to a run once it has paused or ended, or is blocked in its thread's queue. */
  async waitForRun(runId: string, signal: AbortSignal, isDecided?: boolean): Promise<Run> {
    for await (const _ of this.follow(runId, signal, { isDecided }));
    return this.run(runId);
  }

  /** Sends a signal, and resumes the run that gets it. No user and no approver has this right as such. */
  async signal(name: string, payload: unknown, options: SignalOptions): Promise<SignalResult> {
    const { runtime, hub, isScheduled } = this.service.parts;
    if (!this.caller.signals && !this.caller.admin)
      throw new StepwellError("not_allowed", "This caller does not have the right to send signals.");
    const result = await runtime.signal(name, payload, { ...options, tenantId: this.tenantId ?? undefined });
    if (result.status !== "delivered" || result.runId === undefined) return result;
    hub.wake(result.runId);
    // If this server cannot resume the run now, a worker will.
    if (!isScheduled) this.service.resume(result.runId, { retry: false }).catch(() => {});
    return result;
  }

  /** The server's agents that some runs belong to. */
  #definitionsOf(runs: readonly RunSummary[]): Definition[] {
    return this.service.parts.agents
      .map(requireDefinition)
      .filter(({ name, aliases }) => runs.some(({ agent }) => agent === name || aliases.includes(agent)));
  }

  #shown(run: Run): Run {
    return this.caller.admin ? withoutStack(run) : safeRun(run);
  }

  /** What the caller gets of a thread, if it is theirs. */
  async visibilityOf(threadId: string): Promise<Visibility> {
    return this.caller.admin ? "listed" : (await this.#about(threadId)).visibility;
  }

  async #mayReach(threadId: string): Promise<boolean> {
    return (await this.visibilityOf(threadId)) !== "hidden";
  }

  /** A thread's origin, and what the caller gets of the thread if it is theirs. It is read once for each request. */
  async #about(threadId: string) {
    const known = this.#threads.get(threadId);
    if (known) return known;
    const { store } = this;
    const thread = await store.thread(threadId);
    const visibility: Visibility = this.caller.admin ? "listed" : await visibilityOf(store, thread);
    const about = { origin: thread?.origin, visibility };
    this.#threads.set(threadId, about);
    return about;
  }
}
