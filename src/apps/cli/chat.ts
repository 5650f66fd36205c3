import { randomUUID } from "node:crypto";
import { createInterface } from "node:readline";
import { setTimeout as delay } from "node:timers/promises";
import { isHeld, systemHost } from "../../core/engine/lease.ts";
import { UNFINISHED } from "../../core/journal/events.ts";
import { readHeader, type Store } from "../../core/journal/store.ts";
import { loadRun } from "../../core/thread/checkpoint.ts";
import type { LiveRun, Request, Run, RunOptions } from "../../index.ts";
import { messageOf, StepwellError } from "../../util/errors.ts";
import { isScreen } from "../../util/progress.ts";
import { onAbort } from "../../util/signals.ts";
import { awaitReports } from "./background.ts";
import { CallProgress } from "./call-progress.ts";
import { runCommand } from "./chat-commands.ts";
import { hintFor, requestsOf, ThreadNews } from "./chat-news.ts";
import type { ChatScreen } from "./chat-screen.ts";
import { askInline, currentUser, decisionOf } from "./decisions.ts";
import { EXIT, type Flags, nextCommand, quote, usage } from "./flags.ts";
import { follow, nextSteps, printAnswer, statusOf } from "./follow.ts";
import { type Loaded, withAgents } from "./launch.ts";
import { Prompt } from "./prompt.ts";
import { inputOf } from "./run.ts";
import { onSignal } from "./signals.ts";
import { isInteractive, oneLine, paint, say } from "./terminal.ts";

/** How often the thread is read for news, in milliseconds. */
const POLL = 250;

/** How many of a thread's runs give their messages to the input history. */
const HISTORY = 100;

/** `stepwell chat`. Without a terminal, each line of the input is a message. */
export function chat([file]: string[], flags: Flags): Promise<number> {
  if (flags.continue && flags.thread !== undefined) throw usage("Give either --continue or --thread, not both.");
  return withAgents(file, { ...flags, isChat: true }, async (loaded) => {
    const thread = flags.thread ?? (flags.continue ? await latestThread(loaded, flags) : randomUUID().slice(0, 8));
    // After a crash there is no last line to name the thread.
    if (isInteractive()) say(paint("dim", oneLine(`Thread: ${thread}`, 300)));
    const news = await new ThreadNews(loaded.store, thread, flags).begin();
    const history = isInteractive() ? await historyOf(loaded.store, thread) : [];
    const hasScreen = isInteractive() && isScreen(process.stderr);
    const screen = hasScreen ? new (await import("./chat-screen.ts")).ChatScreen(history) : undefined;
    const status = await new Chat(loaded, thread, flags, news, screen).run();
    say(paint("dim", `To continue later: ${commandFor(file, { ...flags, thread })}`));
    return isInteractive() ? EXIT.done : status;
  });
}

/** The command that opens a chat again. */
function commandFor(file: string | undefined, flags: Flags): string {
  const { name, model, baseUrl, price, mcp, allowWrites, allowCommands, allowNetwork, mount, tenant, user, thread } =
    flags;
  const given = {
    name,
    model,
    baseUrl,
    price,
    mcp,
    allowWrites,
    allowCommands,
    allowNetwork,
    mount,
    tenant,
    user,
    thread,
  };
  const words = Object.entries(given).flatMap(([key, values]) => {
    const flag = `--${key.replace(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`)}`;
    return [values].flat().flatMap((value) => (typeof value === "string" ? [flag, value] : value ? flag : []));
  });
  return nextCommand(["chat", ...(file ? [file] : []), ...words].map(quote).join(" "), flags);
}

async function latestThread({ store, agent }: Loaded, { tenant, user: userId }: Flags): Promise<string> {
  const query = { agent: agent.name, tenantId: tenant ?? null, userId, origin: "live", newestFirst: true } as const;
  const [run] = await store.runs({ ...query, limit: 1 });
  if (run) return run.threadId;
  throw usage(`The agent "${agent.name}" has no thread in this store. Leave out --continue to start one.`);
}

/** The messages that have started a thread's latest runs, the oldest first. They come from the journal, so no other file keeps them. */
async function historyOf(store: Store, threadId: string): Promise<string[]> {
  const runs = await store.runs({ threadId, newestFirst: true, limit: HISTORY });
  const headers = await Promise.all(runs.reverse().map(({ id }) => readHeader(store, id)));
  return headers.flatMap(({ input, schedule }) => (typeof input === "string" && !schedule ? input : []));
}

/** Starts or resumes a run. */
type Begin = (options: Pick<RunOptions, "signal" | "onStart">) => LiveRun;

class Chat {
  readonly #loaded: Loaded;
  readonly #threadId: string;
  readonly #flags: Flags;
  readonly #news: ThreadNews;
  /** Absent if the input is piped, or the terminal cannot move its cursor. */
  readonly #screen: ChatScreen | undefined;
  readonly #progress = new CallProgress();
  readonly #suspended = new AbortController();
  readonly #history: string[] = [];
  readonly #piped = isInteractive() ? undefined : createInterface({ input: process.stdin })[Symbol.asyncIterator]();
  /** The runs that the exit status is about: the latest reply, and those that were left with calls in the background. */
  #replies: Run[] = [];

  /** Messages that were meant to steer a reply, and have got a run of their own because it was over or takes none. */
  readonly #late: Begin[] = [];

  constructor(loaded: Loaded, threadId: string, flags: Flags, news: ThreadNews, screen: ChatScreen | undefined) {
    this.#screen = screen;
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
      if (!this.#piped) await this.#pickUp();
      while (!this.#suspended.signal.aborted) {
        const line = await this.#nextLine();
        if (line === undefined || line.trim() === "/exit") break;
        if (line.trim()) await this.#take(line);
      }
      this.#screen?.close();
      if (this.#piped) await this.#meanwhile(this.#awaitCalls());
      const notice = setTimeout(() => say(paint("dim", "Waiting for the writes that have begun.")), 500);
      await runtime.close().finally(() => clearTimeout(notice));
      await this.#showNews();
      return await this.#listPending();
    } finally {
      this.#screen?.close();
      for (const stop of stops) stop();
    }
  }

  /** Follows the run that an earlier chat has left unfinished, unless another process is executing it. */
  async #pickUp(): Promise<void> {
    const { runtime, store, agent } = this.#loaded;
    const [run] = await store.runs({ threadId: this.#threadId, status: UNFINISHED, limit: 1 });
    if (run?.agent !== agent.name || !(await this.#isOwnThread())) return;
    if (isHeld(await store.lease(this.#threadId), systemHost())) return;
    say(paint("dim", oneLine(`Continuing: ${run.reportFor ? "a report" : run.title}`, 200)));
    await this.#follow((options) => runtime.resumeStream(run.id, { retry: false, ...options }));
  }

  async #isOwnThread(): Promise<boolean> {
    const { tenant: tenantId, user: userId } = this.#flags;
    const thread = await this.#loaded.store.thread(this.#threadId);
    return thread?.tenantId === tenantId && (userId === undefined || (thread?.owner ?? userId) === userId);
  }

  #suspend(): void {
    this.#suspended.abort();
    this.#screen?.close();
    void this.#loaded.runtime.close();
  }

  /** Until the line comes, this process is the thread's worker, for its reminders and for what is decided elsewhere. */
  async #nextLine(): Promise<string | undefined> {
    await this.#showNews();
    const { signal } = this.#suspended;
    if (signal.aborted) return undefined;
    const stop = new AbortController();
    this.#loaded.runtime.work({ threadId: this.#threadId, signal: stop.signal }).catch(sayError);
    const prompt = this.#piped || this.#screen ? undefined : new Prompt(paint("bold", "› "), this.#history);
    const line =
      this.#screen?.next() ?? prompt?.answer ?? this.#piped?.next().then(({ value }) => value as string | undefined);
    const left = new Promise<undefined>((resolve) =>
      signal.addEventListener("abort", () => resolve(undefined), { signal: stop.signal }),
    );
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
        if (this.#screen) this.#screen.setStatus(this.#progress.summary);
        else if (!prompt) for (const line of this.#progress.takeLog()) say(paint("dim", oneLine(`… ${line}`, 200)));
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
        if (text) printAnswer(text, this.#screen);
      }
    };
    if (prompt && items.length > 0) prompt.above(show);
    else show();
  }

  async #take(line: string): Promise<void> {
    try {
      if (line.trim() === "/decide" && !this.#piped) await this.#decide();
      else await (runCommand(this.#loaded.runtime, this.#threadId, line) ?? this.#send(line));
    } catch (error) {
      if (!(error instanceof StepwellError && /^(usage|invalid_(input|decision)|decision_conflict)$/.test(error.code)))
        throw error;
      sayError(error);
    }
  }

  async #send(text: string): Promise<void> {
    const { runtime, store } = this.#loaded;
    const threadId = this.#threadId;
    // Another user's message is refused below, and one for an operator is no answer to the agent.
    const mayAnswer = (await this.#isOwnThread()) && !(await runtime.getTakeover(threadId));
    const question = mayAnswer && (await requestsOf(store, threadId)).find(({ kind }) => kind === "question");
    if (!question) return this.#follow((options) => this.#stream(text, { ...options, ifBusy: "background" }));
    await runtime.decide(question.id, { ...decisionOf(question, text), by: currentUser() });
    await this.#continue();
  }

  #stream(text: string, options: RunOptions): LiveRun {
    const { runtime, agent, launch } = this.#loaded;
    const { tenant: tenantId, user: userId } = this.#flags;
    return runtime.stream(agent, inputOf(agent, text), {
      threadId: this.#threadId,
      tenantId,
      userId,
      launch,
      ...options,
    });
  }

  /** Hands a message to the run that is being followed. Resolves once it has a run of its own, or else when that run stops. */
  async #steer(text: string, followed: Promise<string>): Promise<void> {
    const cancel = new AbortController();
    const [started, onStart] = promised<string>();
    const live = this.#stream(text, { ifBusy: "steer", signal: cancel.signal, onStart });
    const runId = await Promise.race([started, live.result.then(({ id }) => id)]);
    if (runId === (await followed)) {
      say(paint("dim", "The agent reads this before its next step."));
      // The call would execute the run unseen if it still waited when a request is decided.
      await live.result;
    } else
      this.#late.push(({ signal, onStart }) => {
        onAbort(signal, () => cancel.abort());
        onStart?.(runId);
        return live;
      });
  }

  async #ask(requests: Request[], before?: () => Promise<unknown>): Promise<boolean> {
    const ask = async () => {
      await before?.();
      return askInline(this.#loaded.runtime, requests);
    };
    return requests.length > 0 && ((await (this.#screen ? this.#screen.lend(ask) : ask())) ?? false);
  }

  async #decide(): Promise<void> {
    const requests = await requestsOf(this.#loaded.store, this.#threadId);
    if (requests.length === 0) say(paint("dim", "No request is waiting for a decision."));
    else if (await this.#ask(requests)) await this.#continue();
  }

  /** Follows the run that has the thread, if a decision lets it go on. What comes of the others is news. */
  async #continue(): Promise<void> {
    const { runtime, store } = this.#loaded;
    const [run] = await store.runs({ threadId: this.#threadId, status: UNFINISHED, limit: 1 });
    if (run?.status === "paused" && run.dueAt === 0)
      await this.#follow((options) => runtime.resumeStream(run.id, { retry: false, ...options }));
  }

  /** Follows a run, and then those of the messages that came too late to steer it. */
  async #follow(first: Begin): Promise<void> {
    for (let begin: Begin | undefined = first; begin; begin = this.#late.shift()) await this.#followOne(begin);
  }

  async #followOne(begin: Begin): Promise<void> {
    const screen = this.#screen;
    const [followed, onStart] = promised<string>();
    const typed: Promise<void>[] = [];
    screen?.setInterject((text) => {
      if (text === "/exit" || text === "/decide") return false;
      typed.push(
        (runCommand(this.#loaded.runtime, this.#threadId, text) ?? this.#steer(text, followed)).catch(sayError),
      );
      return true;
    });
    const ask = (requests: Request[]) => this.#ask(requests, () => Promise.all(typed));
    const run = await follow(this.#loaded, this.#flags, (signal) => begin({ signal, onStart }), {
      isChat: true,
      screen,
      ask,
    }).finally(() => {
      screen?.setInterject(undefined);
      onStart("");
      return Promise.all(typed);
    });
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
        `${more.length + 1} scheduled on this thread, the first for ${new Date(reminder).toISOString()}. They run only while this chat or a worker is running.`,
      );
    if (pending.length > 0) return EXIT.paused;
    const replies = await Promise.all(this.#replies.map(current));
    // Withdrawing a call, and writing to an operator, are what the person meant to do.
    const isFailure = (run: Run) =>
      statusOf(run) !== EXIT.done && !["withdrawn", "taken-over"].includes(run.stopReason ?? "");
    return replies.some(isFailure) ? EXIT.failed : EXIT.done;
  }
}

function promised<T>(): [Promise<T>, (value: T) => void] {
  let resolve!: (value: T) => void;
  return [new Promise<T>((given) => (resolve = given)), resolve];
}

const sayError = (error: unknown) => say(`${paint("red", "error:")} ${oneLine(messageOf(error), 500)}`);
