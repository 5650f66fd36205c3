import { randomUUID } from "node:crypto";
import { createInterface } from "node:readline";
import { setTimeout as delay } from "node:timers/promises";
import { UNFINISHED } from "../../core/journal/events.ts";
import { loadRun } from "../../core/thread/checkpoint.ts";
import type { LiveRun, Run } from "../../index.ts";
import { messageOf, StepwellError } from "../../util/errors.ts";
import { awaitReports } from "./background.ts";
import { CallProgress } from "./call-progress.ts";
import { hintFor, requestsOf, ThreadNews } from "./chat-news.ts";
import { askInline, currentUser, decisionOf } from "./decisions.ts";
import { EXIT, type Flags, nextCommand, quote } from "./flags.ts";
import { follow, nextSteps, printAnswer, statusOf } from "./follow.ts";
import { type Loaded, withAgents } from "./launch.ts";
import { Prompt } from "./prompt.ts";
import { inputOf } from "./run.ts";
import { onSignal } from "./signals.ts";
import { isInteractive, oneLine, paint, say } from "./terminal.ts";

/** How often the thread is read for news, in milliseconds. */
const POLL = 250;

/** `stepwell chat`. Without a terminal, each line of the input is a message. */
export function chat([file]: string[], flags: Flags): Promise<number> {
  const thread = flags.thread ?? randomUUID().slice(0, 8);
  return withAgents(file, flags, async (loaded) => {
    if (isInteractive()) say(paint("dim", "Ctrl-C stops a reply. Ctrl-D or /exit leaves."));
    const news = await new ThreadNews(loaded.store, thread, flags).begin();
    const status = await new Chat(loaded, thread, flags, news).run();
    const words = [
      "chat",
      file,
      flags.name && "--name",
      flags.name,
      flags.model && "--model",
      flags.model,
      flags.baseUrl && "--base-url",
      flags.baseUrl,
      flags.price && "--price",
      flags.price,
      flags.mcp && "--mcp",
      flags.mcp,
      flags.allowWrites ? "--allow-writes" : undefined,
      flags.tenant && "--tenant",
      flags.tenant,
      flags.user && "--user",
      flags.user,
      "--thread",
      thread,
    ];
    say(
      paint(
        "dim",
        `To go on later: ${nextCommand(words.flatMap((word) => (word ? quote(word) : [])).join(" "), flags)}`,
      ),
    );
    return isInteractive() ? EXIT.done : status;
  });
}

class Chat {
  readonly #loaded: Loaded;
  readonly #threadId: string;
  readonly #flags: Flags;
  readonly #news: ThreadNews;
  readonly #progress = new CallProgress();
  readonly #suspended = new AbortController();
  readonly #history: string[] = [];
  readonly #piped = isInteractive() ? undefined : createInterface({ input: process.stdin })[Symbol.asyncIterator]();
  /** The runs that the exit status is about: the latest reply, and those that were left with calls in the background. */
  #replies: Run[] = [];

  constructor(loaded: Loaded, threadId: string, flags: Flags, news: ThreadNews) {
    this.#loaded = loaded;
    this.#threadId = threadId;
    this.#flags = flags;
    this.#news = news;
  }

  /** Converses until the input ends, and resolves to the exit status. */
  async run(): Promise<number> {
    const { runtime, watchEvents } = this.#loaded;
    const stops = [watchEvents((event) => this.#progress.apply(event)), onSignal(["SIGTERM"], () => this.#suspend())];
    try {
      while (!this.#suspended.signal.aborted) {
        const line = await this.#nextLine();
        if (line === undefined || line.trim() === "/exit") break;
        if (line.trim()) await this.#take(line);
      }
      if (this.#piped) await this.#meanwhile(this.#awaitCalls());
      const notice = setTimeout(() => say(paint("dim", "Waiting for the writes that have begun.")), 500);
      await runtime.close().finally(() => clearTimeout(notice));
      await this.#showNews();
      return await this.#listPending();
    } finally {
      for (const stop of stops) stop();
    }
  }

  #suspend(): void {
    this.#suspended.abort();
    void this.#loaded.runtime.close();
  }

  /** Until the line comes, this process is the thread's worker, for its reminders and for what is decided elsewhere. */
  async #nextLine(): Promise<string | undefined> {
    await this.#showNews();
    const { signal } = this.#suspended;
    if (signal.aborted) return undefined;
    const stop = new AbortController();
    this.#loaded.runtime.work({ threadId: this.#threadId, signal: stop.signal }).catch(sayError);
    const prompt = this.#piped ? undefined : new Prompt(paint("bold", "› "), this.#history);
    const line = prompt?.answer ?? this.#piped?.next().then(({ value }) => value as string | undefined);
    const left = new Promise<undefined>((resolve) =>
      signal.addEventListener("abort", () => resolve(undefined), { signal: stop.signal }),
    );
    // At a terminal, Ctrl-C is a key.
    const off = onSignal(["SIGINT"], () => this.#suspend());
    return this.#meanwhile(Promise.race([line, left]), prompt).finally(() => {
      off();
      stop.abort();
    });
  }

  /** Shows news and progress until some work is done. */
  async #meanwhile<T>(work: Promise<T>, prompt?: Prompt): Promise<T> {
    const settled = Promise.allSettled([work]);
    try {
      while (!(await Promise.race([settled, delay(POLL)]))) {
        await this.#showNews(prompt);
        if (prompt) prompt.setStatus(this.#progress.summary);
        else for (const line of this.#progress.takeLog()) say(paint("dim", oneLine(`… ${line}`, 200)));
      }
    } finally {
      prompt?.close();
    }
    return work;
  }

  async #showNews(prompt?: Prompt): Promise<void> {
    const items = await this.#news.read();
    const show = () => {
      for (const { heading, text } of items) {
        say(heading);
        if (text) printAnswer(text);
      }
    };
    if (prompt && items.length > 0) prompt.above(show);
    else show();
  }

  async #take(line: string): Promise<void> {
    try {
      await (line.trim() === "/decide" && !this.#piped ? this.#decide() : this.#send(line));
    } catch (error) {
      if (!(error instanceof StepwellError && /^(invalid_(input|decision)|decision_conflict)$/.test(error.code)))
        throw error;
      sayError(error);
    }
  }

  async #send(text: string): Promise<void> {
    const { runtime, store, agent, launch } = this.#loaded;
    const [threadId, { tenant: tenantId, user: userId }] = [this.#threadId, this.#flags];
    const thread = await store.thread(threadId);
    const isOwn = thread?.tenantId === tenantId && (userId === undefined || (thread?.owner ?? userId) === userId);
    // Another user's message is refused below, and one for an operator is no answer to the agent.
    const mayAnswer = isOwn && !(await runtime.getTakeover(threadId));
    const question = mayAnswer && (await requestsOf(store, threadId)).find(({ kind }) => kind === "question");
    if (!question) {
      const options = { threadId, tenantId, userId, launch, ifBusy: "background" } as const;
      return this.#follow((signal) => runtime.stream(agent, inputOf(agent, text), { ...options, signal }));
    }
    await runtime.decide(question.id, { ...decisionOf(question, text), by: currentUser() });
    await this.#continue();
  }

  async #decide(): Promise<void> {
    const { runtime, store } = this.#loaded;
    const requests = await requestsOf(store, this.#threadId);
    if (requests.length === 0) say(paint("dim", "Nothing waits for a decision."));
    else if (await askInline(runtime, requests)) await this.#continue();
  }

  /** Follows the run that has the thread, if a decision lets it go on. What comes of the others is news. */
  async #continue(): Promise<void> {
    const { runtime, store } = this.#loaded;
    const [run] = await store.runs({ threadId: this.#threadId, status: UNFINISHED, limit: 1 });
    if (run?.status === "paused" && run.dueAt === 0)
      await this.#follow((signal) => runtime.resumeStream(run.id, { retry: false, signal }));
  }

  async #follow(begin: (signal: AbortSignal) => LiveRun): Promise<void> {
    const run = await follow(this.#loaded, this.#flags, begin, { isChat: true });
    // Without a terminal nothing has been asked, so the run's requests are still news.
    this.#news.saw(this.#piped ? { ...run, requests: [] } : run);
    this.#replies = [...this.#replies.filter(({ background }) => background), run];
    const open = await requestsOf(this.#loaded.store, this.#threadId);
    const [request] = run.status === "queued" ? open : open.filter(({ runId }) => runId === run.id);
    if (request && !this.#piped) say(paint("dim", hintFor(request)));
  }

  /** Waits for the calls that are executing, and for their reports. Ctrl-C cancels them. */
  async #awaitCalls(): Promise<void> {
    const interrupt = new AbortController();
    const off = onSignal(["SIGINT"], () => interrupt.abort());
    const signals = { cancel: interrupt.signal, suspend: this.#suspended.signal };
    try {
      for (const { id } of await this.#loaded.store.runs({ threadId: this.#threadId, status: ["background"] }))
        await awaitReports(this.#loaded, id, signals);
    } finally {
      off();
    }
  }

  /** Says what is left on the thread, and resolves to the exit status. */
  async #listPending(): Promise<number> {
    const { store } = this.#loaded;
    const threadId = this.#threadId;
    const current = async ({ id }: { id: string }) => (await loadRun(store, id)).toRun();
    const pending = await store.runs({ threadId, status: [...UNFINISHED, "background"] });
    for (const run of pending) {
      say(paint("yellow", oneLine(`Run ${run.id} is not done: ${run.reportFor ? "a report" : run.title}`, 200)));
      for (const line of nextSteps(await current(run), this.#flags)) say(`  ${line}`);
    }
    const [reminder, ...more] = (await store.schedules({ threadId }))
      .flatMap(({ nextAt }) => nextAt ?? [])
      .sort((a, b) => a - b);
    if (reminder !== undefined)
      say(
        `${more.length + 1} scheduled on this thread, the first for ${new Date(reminder).toISOString()}. That needs this chat or a worker to be running.`,
      );
    if (pending.length > 0) return EXIT.paused;
    const replies = await Promise.all(this.#replies.map(current));
    // Withdrawing a call, and writing to an operator, are what the person meant to do.
    const isFailure = (run: Run) =>
      statusOf(run) !== EXIT.done && !["withdrawn", "taken-over"].includes(run.stopReason ?? "");
    return replies.some(isFailure) ? EXIT.failed : EXIT.done;
  }
}

const sayError = (error: unknown) => say(`${paint("red", "error:")} ${oneLine(messageOf(error), 500)}`);
