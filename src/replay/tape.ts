import type { Agent } from "../agent/activation.ts";
import type { Frame } from "../agent/frame.ts";
import type { Rehearsal } from "../agent/rehearsal.ts";
import { type SentRequest, usualRequest } from "../context/request.ts";
import { never } from "../engine/execution.ts";
import type { Scope } from "../engine/scope.ts";
import { feigned, type Planned } from "../engine/stand-in.ts";
import { type Attempt, Postponed } from "../engine/step.ts";
import type { Question } from "../engine/waits.ts";
import { toError } from "../journal/errors.ts";
import type { Fork, JournalEvent, Outcome, StoredDecision } from "../journal/events.ts";
import { asText } from "../journal/json.ts";
import type { Bill } from "../model/client.ts";
import type { ModelRequest } from "../model/request.ts";
import { noRuns } from "../runtime/no-runs.ts";
import { compare, type Difference, RequestComparer } from "./compare.ts";
import type { Cue, Cues } from "./cues.ts";
import { linesOf } from "./diff.ts";
import { asRecorded } from "./offline.ts";
import { Turns } from "./turns.ts";

type Sent = Omit<SentRequest, "model">;

const END = { name: "Error", code: "recording_ended", message: "The recording ends here." };

/** What a cue, or today's step or request in its place, is in words. */
function describe({
  kind,
  name,
  path,
  input,
  request,
}: Pick<Cue, "kind" | "name" | "path" | "input"> & { request?: Question }): string {
  if (request) return `asks: ${request.question} ${asText(request.input)}`.trim();
  if (kind === "model" || kind === "compaction") return `sends a request to the model, at ${path}`;
  return `${kind === "sleep" ? "sleeps at" : "runs"} ${name ?? path} ${asText(input)}`.trim();
}

/** Gives a run all that a recording got from the world, and stops it where it first asks for something else. */
export class Tape implements Rehearsal {
  /** The recording's time. */
  now: number;
  difference: Difference | undefined;
  readonly #cues: Cues;
  readonly #fork: Fork | undefined;
  /** The recorded run was cut short, so today's may want more than it has. */
  readonly #isCut: boolean;
  readonly #unplayed: Set<Cue>;
  readonly #turns: Turns;
  readonly #comparer = new RequestComparer();
  /** By path, what takes the first request that comes through the middleware. */
  readonly #listeners = new Map<string, (request: ModelRequest, open: () => Promise<Bill>) => void>();
  #frame!: Pick<Frame, "scope" | "books">;

  constructor(cues: Cues, { at, fork, isCut }: { at: number; fork: Fork | undefined; isCut: boolean }) {
    this.now = at;
    this.#cues = cues;
    this.#fork = fork;
    this.#isCut = isCut;
    this.#unplayed = new Set(cues.order);
    this.#turns = new Turns(cues.order);
  }

  /** The first thing in the recording that today's run has not come to. Limits of time and money are not replayed exactly. */
  get leftover(): Difference | undefined {
    const cue = [...this.#unplayed].find(({ request }) => !/^(time|usd|tokens)$/.test(request?.limit?.name ?? ""));
    return cue && { path: cue.path, what: "The run no longer does this.", recorded: describe(cue), now: "" };
  }

  begin(frame: Pick<Frame, "scope" | "books">): void {
    this.#frame = frame;
    this.#record(this.#cues.opening.splice(0));
  }

  recast(scope: string | undefined, agent: Agent) {
    const model = asRecorded(this.#cues.models.get(scope) ?? { name: agent.model().name }, agent.model());
    return { model, instructions: scope === this.#fork?.scope ? this.#fork?.instructions : undefined };
  }

  async step(scope: Scope, key: string, planned: Planned, run: (planned: Planned) => Promise<Outcome>) {
    const { path } = scope.place(key);
    const { kind, meta, about, input = about?.input } = planned.options;
    const isRequest = kind === "model" || kind === "compaction";
    const today = { path, kind, name: meta?.tool as string | undefined, input: isRequest ? undefined : input };
    const cue = this.#cues.byPath.get(path);
    const skipped = kind === "call" && this.#cues.byPath.get(path.replace(/call(\/\d+)$/, "approval$1"));
    if (skipped && !scope.execution.journal.state.entries.has(skipped.path))
      return this.#stop(path, {
        what: "The call no longer needs approval.",
        recorded: describe(skipped),
        now: describe(today),
      });
    if (cue?.kind !== kind) return this.#unknown(scope, key, describe(today));
    const changed =
      kind === "step" && cue.input !== undefined && compare("The step's input differs.", cue.input, input);
    if (changed) return this.#stop(path, changed);
    if (!cue.outcome) return scope.block(key, END);
    const work = async (attempt: Attempt) => {
      if (isRequest) await this.#request(scope, cue, () => planned.work(attempt));
      return this.#play(cue);
    };
    return this.#inTurn(cue, () => run(feigned(planned, work)));
  }

  async decide(scope: Scope, key: string, question: Question): Promise<StoredDecision | undefined> {
    const { path } = scope.place(key);
    const cue = this.#cues.byPath.get(path);
    const gist = ({ kind, tool, input, question, limit }: Question) =>
      limit ? { limit: limit.name, max: limit.max } : { kind, input, about: tool ?? question };
    const changed = cue?.request
      ? compare("A person is asked something else.", gist(cue.request), gist(question))
      : this.#novelty(describe({ path, kind: "request", request: question }));
    if (changed) this.#note(path, changed);
    if (changed || !cue?.outcome) return undefined;
    return this.#inTurn(cue, async () => this.#play(cue) as StoredDecision);
  }

  async sleep(scope: Scope, key: string): Promise<void> {
    const { path } = scope.place(key);
    const cue = this.#cues.byPath.get(path);
    if (cue?.kind !== "sleep") return this.#unknown(scope, key, describe({ path, kind: "sleep" }));
    if (!cue.outcome) return scope.block(key, END);
    await this.#inTurn(cue, async () => this.#play(cue));
  }

  memo(path: string, kind: string, computed: Outcome): Outcome | undefined {
    const recorded = this.#cues.memos.get(path);
    const gist = ({ value }: Outcome) => ({ tool: Object(value).toolName, input: Object(value).input });
    const isSettings = /(^|\/)settings$/.test(path);
    const changed =
      recorded &&
      (kind === "direct"
        ? compare("The call differs.", gist(recorded), gist(computed))
        : isSettings && compare("The settings differ.", recorded.value, computed.value));
    if (changed) this.#note(path, changed);
    return recorded;
  }

  /** The middleware never gets an answer: the recording has what it made of the reply. */
  send(path: string, request: ModelRequest, open: () => Promise<Bill>): Promise<never> {
    this.#listeners.get(path)?.(request, open);
    return never();
  }

  /** Takes a request as far as the provider, and compares it as it is there or, if it does not get there, as it set out. */
  async #request(scope: Scope, cue: Cue, work: () => unknown): Promise<void> {
    const { path, usual } = cue;
    const today = usualRequest(this.#frame.books.conversation.of(scope.id));
    const wasSent = cue.outcome?.error !== undefined || cue.inner.some(({ type }) => type === "spent");
    const arrived = await new Promise<{ request: Sent; open(): Promise<Bill> } | undefined>((resolve, reject) => {
      if (!wasSent) return resolve(undefined);
      this.#listeners.set(path, (request, open) => resolve({ request, open }));
      const halt = () => {
        resolve(undefined);
        return never();
      };
      Promise.resolve(noRuns.run(halt, work)).then(
        () => resolve(undefined),
        (error) => (error instanceof Postponed ? reject(error) : resolve(undefined)),
      );
    }).finally(() => this.#listeners.delete(path));

    // A request that overflowed was followed by a compaction, and the recorded one is that after it.
    const overflow = cue.inner.findIndex((event) => event.type === "noted" && event.kind === "overflow");
    if (overflow >= 0) {
      this.#record(cue.inner.splice(0, overflow + 1));
      throw new Postponed();
    }
    // What a summariser reads follows from its window, and that model is not the recorded one.
    const changed =
      cue.kind === "model" && this.#comparer.first((arrived && cue.sent) || (usual as Sent), arrived?.request ?? today);
    if (changed) this.#note(path, changed);
    else await arrived?.open().then((bill) => bill.settle(undefined), postponeOnly);
  }

  async #inTurn<T>(cue: Cue, work: () => Promise<T>): Promise<T> {
    const end = await this.#frame.scope.execution.hold(this.#turns.take(cue));
    return work().finally(() => end(!this.#unplayed.has(cue)));
  }

  #play(cue: Cue): unknown {
    this.#unplayed.delete(cue);
    this.#record([...cue.inner, ...cue.around].sort((a, b) => a.at - b.at));
    this.now = Math.max(this.now, cue.at);
    if (cue.outcome?.error) throw toError(cue.outcome.error);
    return cue.outcome?.value;
  }

  #record(events: JournalEvent[]): void {
    for (const event of events) {
      this.now = Math.max(this.now, event.at);
      this.#frame.scope.execution.record({ ...event });
    }
  }

  #novelty(now: string): Omit<Difference, "path"> | undefined {
    const [next = [...this.#cues.byPath.values()].find(({ outcome }) => !outcome)] = this.#unplayed;
    if (this.#isCut && this.#unplayed.size === 0) return undefined;
    return { what: "The recording has no such step.", recorded: next ? describe(next) : "ends", now: linesOf(now) };
  }

  #unknown(scope: Scope, key: string, now: string): Promise<never> {
    const found = this.#novelty(now);
    return found ? this.#stop(scope.place(key).path, found) : scope.block(key, END);
  }

  #stop(path: string, found: Omit<Difference, "path">): Promise<never> {
    this.#note(path, found);
    return never();
  }

  #note(path: string, found: Omit<Difference, "path">): void {
    this.difference ??= { path, ...found };
    this.#frame.scope.execution.cancel();
  }
}

/** A limit that is in the way counts. That the recorded model's price is unknown here does not. */
function postponeOnly(error: unknown): void {
  if (error instanceof Postponed) throw error;
}
