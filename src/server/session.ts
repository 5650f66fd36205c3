import type { Decision, ForkOptions, Request, Run, Runnable, RunOptions } from "../index.ts";
import { StepwellError } from "../journal/errors.ts";
import { isOver } from "../journal/events.ts";
import { Journal } from "../journal/journal.ts";
import { findRequest, findRun } from "../journal/look-up.ts";
import type { RunQuery, RunSummary } from "../journal/store.ts";
import { checkEdit } from "../runtime/decide.ts";
import { type ListedRun, toListed, toRun } from "../runtime/run.ts";
import { NO_RETRY } from "../runtime/start.ts";
import { Position } from "../runtime/watch/position.ts";
import { didYouMean } from "../tool/suggest.ts";
import { type Caller, maySee, requireAdmin } from "./access.ts";
import { notFound, withoutStack } from "./errors.ts";
import { acceptInput } from "./input.ts";
import type { Service } from "./service.ts";

/** A request, with enough of its run to decide it by. */
export type InboxItem = Request & { run: Pick<RunSummary, "agent" | "title" | "userId" | "threadId"> };

type Start = Pick<RunOptions, "threadId" | "userId" | "key" | "data" | "ifBusy" | "untrusted"> & {
  agent?: string;
  input?: unknown;
};

/** All that one caller can do with runs. Every route and protocol goes through here, where owners and rights are checked. */
export class Session {
  readonly service: Service;
  readonly caller: Caller;

  constructor(service: Service, caller: Caller) {
    this.service = service;
    this.caller = caller;
  }

  /** The agent of a name, or else the first. */
  agent(name: string | undefined): Runnable {
    const { agents } = this.service.parts;
    const found = agents.find((agent) => name === undefined || agent.name === name);
    if (found) return found;
    const names = agents.map((agent) => agent.name);
    throw new StepwellError(
      "agent_not_found",
      `There is no agent "${name?.slice(0, 100)}".${didYouMean(String(name), names) || ` There is ${names.join(", ")}.`}`,
    );
  }

  /** The user whom a query is about: any that an admin names, and otherwise the caller. */
  userOf(named: string | undefined): string | undefined {
    if (named !== undefined && named !== this.caller.userId) requireAdmin(this.caller, "name another user");
    return this.caller.admin ? named : this.caller.userId;
  }

  async summary(runId: string): Promise<RunSummary> {
    const run = await findRun(this.service.parts.store, runId);
    if (run && maySee(this.caller, run.userId)) return run;
    throw notFound("run", runId);
  }

  async run(runId: string): Promise<Run> {
    await this.summary(runId);
    // The runtime may just have been closed, under a caller who was waiting.
    const { state } = await Journal.open(runId, { store: this.service.parts.store, now: Date.now });
    return withoutStack(toRun(state));
  }

  async runs(query: RunQuery): Promise<ListedRun[]> {
    return (await this.service.parts.store.runs({ ...query, userId: this.userOf(query.userId) })).map(toListed);
  }

  /** The first run of a thread, if it has one. */
  async thread(threadId: string): Promise<RunSummary | undefined> {
    const [first] = await this.service.parts.store.runs({ threadId, limit: 1 });
    if (first && !maySee(this.caller, first.userId)) throw notFound("thread", threadId);
    return first;
  }

  /** Starts a run, and resolves to its id. */
  async start({ agent: name, input, ...options }: Start): Promise<string> {
    const agent = this.agent(name);
    // Tools and instructions take `data` for the app's own word.
    if (options.data !== undefined) requireAdmin(this.caller, "give a run data");
    const first = options.threadId === undefined ? undefined : await this.thread(options.threadId);
    const userId = this.userOf(options.userId) ?? first?.userId ?? this.caller.userId;
    const given = acceptInput(agent, input);
    return this.service.launch((own) => this.service.parts.runtime.run(agent, given, { ...options, userId, ...own }));
  }

  async fork(runId: string, { turn, input, ...changes }: Omit<ForkOptions, "agent">): Promise<string> {
    const agent = this.agent((await this.summary(runId)).agent);
    for (const [name, value] of Object.entries(changes))
      if (value !== undefined) requireAdmin(this.caller, `give a fork ${name}`);
    const options = { ...changes, turn, input: input === undefined ? undefined : acceptInput(agent, input) };
    return this.service.launch((own) => this.service.parts.runtime.fork(runId, { ...options, ...own }));
  }

  async resume(runId: string): Promise<string> {
    await this.service.resume((await this.summary(runId)).id);
    return runId;
  }

  async cancel(runId: string): Promise<Run> {
    await this.summary(runId);
    return withoutStack(await this.service.parts.runtime.cancel(runId));
  }

  /** A run's events from its start until it is at rest, or is stuck behind an earlier run that waits for a person. */
  async *follow(runId: string, signal: AbortSignal) {
    const isStuck = async () => {
      const { threadId, status } = await this.summary(runId);
      const ahead = status === "queued" ? await this.service.parts.store.runs({ threadId, status: ["paused"] }) : [];
      return ahead.some(({ dueAt = Infinity }) => dueAt > Date.now());
    };
    if (await isStuck()) return;
    for await (const batch of this.service.follow(runId, { position: new Position(runId), signal })) {
      if (batch.length === 0 && (await isStuck())) return;
      yield batch;
    }
  }

  /** Resolves to a run once it has gone as far as it can. */
  async rested(runId: string, signal: AbortSignal): Promise<Run> {
    for await (const _ of this.follow(runId, signal));
    return this.run(runId);
  }

  /** An approver sees everyone's requests, but for questions, which are put to the user. */
  async inbox({ limit, after }: { limit: number; after?: string }): Promise<InboxItem[]> {
    const { store } = this.service.parts;
    const userId = this.caller.approves === "all" ? undefined : this.userOf(undefined);
    const page = await store.requests({ limit, after, open: true, userId });
    const items: InboxItem[] = [];
    for (const request of page) {
      const run = await this.#runOf(request);
      if (run)
        items.push({
          ...request,
          run: { agent: run.agent, title: run.title, userId: run.userId, threadId: run.threadId },
        });
    }
    const isShort = page.length === limit && items.length < limit;
    return isShort ? [...items, ...(await this.inbox({ limit, after: page.at(-1)?.id }))].slice(0, limit) : items;
  }

  /** Records a decision and sets the run going. Its user answers a question. All else takes the right to approve. */
  async decide(requestId: string, decision: Decision & { key?: string }): Promise<Request> {
    const { store, runtime, hub } = this.service.parts;
    const { approves, userId, admin } = this.caller;
    const request = await findRequest(store, requestId);
    const run = request && (await this.#runOf(request));
    if (!request || !run) throw notFound("request", requestId);
    const mayApprove = approves === "all" || (approves === "own" && userId !== undefined && run.userId === userId);
    if (request.kind !== "question" && !mayApprove)
      throw new StepwellError("not_allowed", "Deciding this takes the right to approve.");
    await checkEdit(request, decision);
    await runtime.decide(requestId, { ...decision, by: userId ?? (admin ? decision.by : undefined) });
    hub.wake(run.id);
    // If it cannot be taken up here and now, a worker will.
    if (!isOver(run.status) && !this.service.parts.isScheduled) this.service.resume(run.id, NO_RETRY).catch(() => {});
    return request;
  }

  /** The run of a request, if the request is for the caller's eyes. */
  async #runOf({ runId, kind }: Request): Promise<RunSummary | undefined> {
    const run = await findRun(this.service.parts.store, runId);
    return maySee(this.caller, run?.userId) || (this.caller.approves === "all" && kind !== "question")
      ? run
      : undefined;
  }
}
