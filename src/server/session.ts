import type { Decision, ForkOptions, Request, Run, Runnable, RunOptions } from "../index.ts";
import { StepwellError } from "../journal/errors.ts";
import { isOver } from "../journal/events.ts";
import type { RunQuery, RunSummary } from "../journal/store.ts";
import { didYouMean } from "../tool/suggest.ts";
import { type Caller, maySee, requireAdmin } from "./access.ts";
import { notFound, withoutStack } from "./errors.ts";
import { acceptInput } from "./input.ts";
import { Position } from "./position.ts";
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
    const [run] = await this.service.parts.store.runs({ idPrefix: runId, limit: 1 });
    if (run?.id === runId && maySee(this.caller, run.userId)) return run;
    throw notFound("run", runId);
  }

  async run(runId: string): Promise<Run> {
    await this.summary(runId);
    return withoutStack(await this.service.parts.runtime.get(runId));
  }

  runs(query: RunQuery): Promise<RunSummary[]> {
    return this.service.parts.store.runs({ ...query, userId: this.userOf(query.userId) });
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
    await this.summary(runId);
    return this.service.launch((own) => this.service.parts.runtime.resume(runId, own));
  }

  async cancel(runId: string): Promise<Run> {
    await this.summary(runId);
    return withoutStack(await this.service.parts.runtime.cancel(runId));
  }

  /** Resolves to a run once it has paused or ended. */
  async rested(runId: string, signal: AbortSignal): Promise<Run> {
    const { threadId, status } = await this.summary(runId);
    const isStuck =
      status === "queued" &&
      (await this.runs({ threadId, status: ["paused"] })).some(({ dueAt }) => dueAt === undefined);
    if (!isStuck) for await (const _ of this.service.follow(runId, { position: new Position(runId), signal }));
    return this.run(runId);
  }

  async inbox(page: { limit: number; after?: string }): Promise<InboxItem[]> {
    const { store } = this.service.parts;
    const userId = this.caller.approves === "all" ? undefined : this.userOf(undefined);
    const items = (await store.requests({ ...page, open: true, userId })).map(async (request) => {
      const [run] = await store.runs({ idPrefix: request.runId, limit: 1 });
      return run
        ? { ...request, run: { agent: run.agent, title: run.title, userId: run.userId, threadId: run.threadId } }
        : [];
    });
    return (await Promise.all(items)).flat();
  }

  /** Records a decision and sets the run going. Whoever sees a question may answer it. All else takes the right to approve. */
  async decide(requestId: string, decision: Decision): Promise<Request> {
    const { store, runtime, hub } = this.service.parts;
    const { approves, userId, admin } = this.caller;
    const [request] = await store.requests({ idPrefix: requestId, limit: 1 });
    const [run] = request?.id === requestId ? await store.runs({ idPrefix: request.runId, limit: 1 }) : [];
    if (!request || !run || !(approves === "all" || maySee(this.caller, run.userId)))
      throw notFound("request", requestId);
    const mayApprove = approves === "all" || (approves === "own" && userId !== undefined && run.userId === userId);
    if (request.kind !== "question" && !mayApprove)
      throw new StepwellError("not_allowed", "Deciding this takes the right to approve.");
    await runtime.decide(requestId, { ...decision, by: userId ?? (admin ? decision.by : undefined) });
    hub.wake(run.id);
    // If it cannot be taken up here and now, a worker will.
    if (!isOver(run.status))
      await Promise.resolve()
        .then(() => this.service.launch((own) => runtime.resume(run.id, own)))
        .catch(() => {});
    return request;
  }
}
