// MCP gives a call no identity, so a call that a host sends again is known only by its name and its arguments.

import { findRun, isOver, recordPages, requireDefinition, StandingWrites } from "../../extend.ts";
import type { LiveRun, Runnable, RunOptions, Runtime, Store } from "../../index.ts";
import { PERMANENT_ERRORS, StepwellError } from "../../util/errors.ts";
import { hash } from "../../util/hash.ts";
import { canonical } from "../../util/json.ts";
import { MAY_REPEAT, toolOfWorkflow } from "./tool-workflows.ts";

/** Marks the runs that a host has started, which are the only ones that it may look at. */
export const THREAD_PREFIX = "mcp-";
/** The code of a call that is turned away because it could repeat a write. */
export const WOULD_REPEAT = "would_repeat";

/** A runtime, and the store that it runs on. */
export interface Backend {
  runtime: Runtime;
  store: Store;
}

/** A run that some callers wait for. The last of them to give up cancels it. */
interface InFlight {
  live: Promise<{ run: LiveRun }>;
  ended: Promise<unknown>;
  cancel: AbortController;
  callers: number;
}

/** Gives each call of a host its run: an unfinished run of the same call, or a new one if that repeats no write unasked. */
export class HostCalls {
  readonly #backend: Backend;
  readonly #options: RunOptions;
  readonly #inFlight = new Map<string, InFlight>();
  readonly #secret = crypto.randomUUID();

  constructor(backend: Backend, options: RunOptions) {
    this.#backend = backend;
    this.#options = options;
  }

  /** `isJoined` says that another caller is reading the run's events. */
  async begin(runnable: Runnable, input: unknown, signal: AbortSignal): Promise<{ run: LiveRun; isJoined?: boolean }> {
    if (toolOfWorkflow.get(runnable)?.effect === "read") {
      const threadId = THREAD_PREFIX + crypto.randomUUID();
      return { run: this.#backend.runtime.stream(runnable, input, { ...this.#options, threadId, signal }) };
    }
    // What an input guard redacts could be guessed from a plain hash of the input.
    const salt = requireDefinition(runnable).screen ? this.#secret : "";
    const { tenantId, userId } = this.#options;
    const owner = tenantId === undefined ? userId : [tenantId, userId];
    const id = THREAD_PREFIX + hash(canonical([salt, runnable.name, owner, input]), 24);
    // What a cancelled run has done is known only once it has ended.
    while (this.#inFlight.get(id)?.cancel.signal.aborted) await this.#inFlight.get(id)?.ended;
    const joined = this.#inFlight.get(id);
    const call = joined ?? this.#track(id, (signal) => this.#open(id, runnable, input, signal));
    call.callers++;
    const leave = () => void (--call.callers === 0 && call.cancel.abort());
    if (signal.aborted) leave();
    else signal.addEventListener("abort", leave, { once: true });
    void call.ended.then(() => signal.removeEventListener("abort", leave));
    return { ...(await call.live), isJoined: joined !== undefined };
  }

  #track(id: string, open: (signal: AbortSignal) => InFlight["live"]): InFlight {
    const cancel = new AbortController();
    const live = open(cancel.signal);
    const forget = () => this.#inFlight.delete(id);
    const call = { live, cancel, callers: 0, ended: live.then(({ run }) => run.result).then(forget, forget) };
    this.#inFlight.set(id, call);
    return call;
  }

  /** Every run of this call is derived from `id`, by which the store finds it without a search. */
  async #open(id: string, runnable: Runnable, input: unknown, signal: AbortSignal): InFlight["live"] {
    const { runtime, store } = this.#backend;
    let [newest] = await store.runs({ derivedFrom: { threadId: id }, newestFirst: true, limit: 1 });
    // A report can be over while the run that the host has started still has calls in the background.
    while (newest?.reportFor) [newest] = await store.runs({ idPrefix: newest.reportFor, limit: 1 });
    const last = newest;
    const start = (threadId = `${id}-${crypto.randomUUID()}`, data?: object) => {
      // With the key, two processes that get the call at once start one run.
      const key = `${id} after ${last?.id ?? "none"}`;
      return {
        run: runtime.stream(runnable, input, {
          ...this.#options,
          threadId,
          key,
          data,
          signal,
          derivedFrom: [{ threadId: id }],
        }),
      };
    };
    // Its first caller may still be waiting in another process, so this one cannot cancel it.
    if (last && !isOver(last.status)) return { run: runtime.resumeStream(last.id, { retry: false }) };

    const tool = toolOfWorkflow.get(runnable);
    const isHalfDone = last && last.status !== "done" && (await hasStandingWrites(store, last.threadId));
    if (tool) {
      if (tool.once || tool.effect === "idempotent") return start();
      if (isHalfDone) return start(last.threadId, MAY_REPEAT);
      await refuseIfInDoubt(store, runnable.name, this.#options);
      return start();
    }

    const isAgent = requireDefinition(runnable).kind === "agent";
    if (!isHalfDone) {
      // In the thread of a write in doubt, the tool's next call needs approval.
      const doubts = last && isAgent ? await store.requests({ threadId: last.threadId, open: true }) : [];
      return start(doubts.length > 0 ? last?.threadId : undefined);
    }
    const { error } = await runtime.get(last.id);
    if (last.status === "failed" && !(isAgent && PERMANENT_ERRORS.test(error?.code ?? "")))
      return { run: runtime.resumeStream(last.id, { signal }) };
    // An agent reads in its thread what has been done. A workflow would do it all again.
    if (isAgent) return start(last.threadId);
    throw new StepwellError(
      WOULD_REPEAT,
      `It did not run. The same call was cancelled after it had changed something, in run ${last.id}. A person has to look at that run, and delete its thread to allow the call again.`,
    );
  }
}

async function hasStandingWrites(store: Store, threadId: string): Promise<boolean> {
  for (const { id } of await store.runs({ threadId })) {
    const writes = new StandingWrites();
    for await (const page of recordPages(store, id)) for (const record of page) writes.apply(record);
    if (writes.byPath.size > 0) return true;
  }
  return false;
}

/** A host is a model, and may word a second attempt otherwise. So any call of the tool could repeat a write in doubt. */
async function refuseIfInDoubt(store: Store, tool: string, { tenantId, userId }: RunOptions): Promise<void> {
  for (const { id, kind, runId } of await store.requests({ open: true, tenantId: tenantId ?? null, userId })) {
    const run = kind === "in_doubt" ? await findRun(store, runId) : undefined;
    if (run?.agent !== tool || run.userId !== userId || !run.threadId.startsWith(THREAD_PREFIX)) continue;
    throw new StepwellError(
      WOULD_REPEAT,
      `It did not run. An earlier call of ${tool} may have taken effect, and a person has to say first whether it did (request ${id}).`,
    );
  }
}
