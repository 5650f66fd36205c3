import {
  type Bill,
  type CallView,
  type Fork,
  type Frame,
  type Interceptor,
  isAction,
  isDirectCall,
  isModelRequest,
  isRepair,
  isSleep,
  isTurn,
  isWorkflowStep,
  type JournalEvent,
  nestedRuns,
  never,
  type PlannedStep,
  type Question,
  type RecordedStep,
  type RecordedSteps,
  type Scope,
  type SentRequest,
  type Step,
  type StepResult,
  type StoredDecision,
  stubbed,
  type ThreadRecord,
  toolNameOf,
  transcriptRequest,
} from "../../extend.ts";
import type { Model, ModelRequest } from "../../index.ts";
import { type Outcome, toError } from "../../util/errors.ts";
import { asText, canonical, isObject } from "../../util/json.ts";
import { compare, type Difference, RequestComparer } from "./compare.ts";
import { asRecorded } from "./offline.ts";

type Sent = Omit<SentRequest, "model">;

/** A recorded step, or the step or request that today's code makes in its place. */
type Described = Pick<RecordedStep, "tool" | "path" | "input"> & { kind: string; request?: Question };

const END = { name: "Error", code: "recording_ended", message: "The recording ends here." };

/** How long the step that is due may keep the others waiting, in milliseconds. Today's code may never reach it. */
const MAX_WAIT = 50;

function describe(step: Described): string {
  const { tool, path, input, request } = step;
  if (request?.signal) return `waits for the signal "${request.signal}"`;
  if (request) return `asks: ${request.question} ${asText(request.input)}`.trim();
  if (isModelRequest(step)) return `sends a request to the model, at ${path}`;
  return `${isSleep(step) ? "sleeps at" : "runs"} ${tool ?? path} ${asText(input)}`.trim();
}

/** A change in what keeps a step from being repeated. */
function compareSafeguards({ effect, onceKey }: RecordedStep, { options }: PlannedStep) {
  if (effect && effect !== options.effect)
    return { what: "Its effect differs.", recorded: effect, now: options.effect };
  const keys = options.once?.keys.map(({ key }) => key);
  // A key cannot be computed again from arguments that the recording has blanked.
  const isSame = keys?.includes(onceKey as string) || (keys && canonical(options.about?.input).includes("[secret]"));
  if (onceKey === undefined || isSame) return undefined;
  return { what: "Its once key differs.", recorded: "has a once key", now: keys ? "has another once key" : "has none" };
}

/** The interceptor of an exact replay. It serves every recorded outcome, and stops the run at the first difference. */
export class Replayer implements Interceptor {
  /** The recording's time. */
  now: number;
  difference: Difference | undefined;
  readonly #recorded: RecordedSteps;
  readonly #fork: Fork | undefined;
  /** The recorded run was interrupted, so today's run may go further than the recording. */
  readonly #wasInterrupted: boolean;
  /** The recorded steps whose outcomes have not been served yet. */
  readonly #remaining: Set<RecordedStep>;
  readonly #sequencer: Sequencer;
  readonly #comparer = new RequestComparer();
  /** By path, what takes the first request that comes through the middleware. */
  readonly #listeners = new Map<string, (request: ModelRequest, open: () => Promise<Bill>) => void>();
  #frame!: Pick<Frame, "scope" | "thread">;

  constructor(recorded: RecordedSteps, { at, fork }: { at: number; fork?: Fork }, wasInterrupted: boolean) {
    this.now = at;
    this.#recorded = recorded;
    this.#fork = fork;
    this.#wasInterrupted = wasInterrupted;
    this.#remaining = new Set(recorded.order);
    this.#sequencer = new Sequencer(recorded.order);
  }

  /** The first recorded step that today's run has not reached. Limits of time and money are not replayed exactly. */
  get unreached(): Difference | undefined {
    const step = [...this.#remaining].find(
      ({ request }) => !/^(time|usd|tokens|budget)$/.test(request?.limit?.name ?? ""),
    );
    return step && { path: step.path, what: "The run no longer does this.", recorded: describe(step), now: "" };
  }

  onStart(frame: Pick<Frame, "scope" | "thread">): void {
    this.#frame = frame;
    this.#journal(this.#recorded.firstMessages.splice(0));
  }

  override(scope: string | undefined, agent: { model(): Model }) {
    const model = asRecorded(this.#recorded.models.get(scope) ?? { name: agent.model().name }, agent.model());
    return { model, instructions: scope === this.#fork?.scope ? this.#fork?.instructions : undefined };
  }

  async step(scope: Scope, key: string, planned: PlannedStep, run: (planned: PlannedStep) => Promise<StepResult>) {
    const { path } = scope.place(key);
    const { kind, about, input = about?.input } = planned.options;
    const today = { path, kind, tool: toolNameOf(planned.options), input };
    const recorded = this.#recorded.byPath.get(path);
    const approval = today.tool !== undefined && this.#approvalOf(path);
    if (approval && !scope.execution.journal.state.steps.has(approval.path))
      return this.#stop(path, {
        what: "The call no longer needs approval.",
        recorded: describe(approval),
        now: describe(today),
      });
    // A recording holds an answer as the model read it, unless it has this step.
    if (!recorded && kind === "answer") return run(stubbed(planned, () => ({})));
    if (!recorded || recorded.kind !== kind) return this.#unrecorded(scope, key, today);
    const changed =
      (isWorkflowStep(today) &&
        recorded.input !== undefined &&
        compare("The step's input differs.", recorded.input, input)) ||
      (isAction(today) && compareSafeguards(recorded, planned));
    if (changed) return this.#stop(path, changed);
    if (this.#awaitsMove(recorded)) return scope.block(key, END);
    if (!recorded.outcome) return this.#unanswered(recorded, () => scope.block(key, END));
    const work = async (step: Step) => {
      if (isModelRequest(today)) await this.#compareRequest(scope, recorded, step, () => planned.work(step));
      return this.#serve(recorded);
    };
    return this.#inOrder(recorded, () => run(stubbed(planned, work)));
  }

  wasRepeat(path: string): boolean {
    const recorded = this.#recorded.byPath.get(path);
    // A workflow's step that has got its result by its key has never started.
    if (recorded && isWorkflowStep(recorded)) return !recorded.effect && !this.#recorded.byPath.has(`${path}/approval`);
    const { value, error } = recorded?.outcome ?? {};
    return !this.#approvalOf(path) && (error?.code === "once_conflict" || (isObject(value) && value.repeat === true));
  }

  grantAt(path: string): string | undefined {
    return this.#recorded.grants.get(path);
  }

  #approvalOf(call: string): RecordedStep | undefined {
    return this.#recorded.byPath.get(call.replace(/call(\/\d+)$/, "approval$1"));
  }

  async decide(scope: Scope, key: string, question: Question): Promise<StoredDecision | undefined> {
    const { path } = scope.place(key);
    const recorded = this.#recorded.byPath.get(path);
    const comparable = ({ kind, tool, input, given = input, question, limit }: Question) =>
      limit ? { limit: limit.name, max: limit.max } : { kind, input: given, about: tool ?? question };
    const changed = recorded?.request
      ? compare(
          question.signal ? "The run waits for a different signal." : "The run asks a person a different question.",
          comparable(recorded.request),
          comparable(question),
        )
      : this.#differenceFor({ path, kind: "request", request: question });
    if (changed) this.#diverge(path, changed);
    if (changed || !recorded || this.#awaitsMove(recorded)) return undefined;
    if (!recorded.outcome) return this.#unanswered(recorded, () => undefined);
    return this.#inOrder(recorded, async () => this.#serve(recorded) as StoredDecision);
  }

  async sleep(scope: Scope, key: string): Promise<void> {
    const { path } = scope.place(key);
    const recorded = this.#recorded.byPath.get(path);
    if (!recorded || !isSleep(recorded)) return this.#unrecorded(scope, key, { path, kind: "sleep" });
    if (this.#awaitsMove(recorded)) return scope.block(key, END);
    if (!recorded.outcome) return this.#unanswered(recorded, () => scope.block(key, END));
    await this.#inOrder(recorded, async () => this.#serve(recorded));
  }

  memo(path: string, kind: string, computed: Outcome): Outcome | undefined {
    const recorded = this.#recorded.memos.get(path);
    const callIn = ({ value }: Outcome) => {
      const { toolName, input } = (value ?? {}) as Partial<CallView>;
      return { tool: toolName, input };
    };
    const isSettings = /(^|\/)settings$/.test(path);
    const changed =
      recorded &&
      (isDirectCall({ kind })
        ? compare("The call differs.", callIn(recorded), callIn(computed))
        : isSettings && compare("The settings differ.", recorded.value, computed.value));
    if (changed) this.#diverge(path, changed);
    return recorded;
  }

  /** The middleware never gets an answer: the recording has what it made of the reply. */
  send(path: string, request: ModelRequest, open: () => Promise<Bill>): Promise<never> {
    this.#listeners.get(path)?.(request, open);
    return never();
  }

  /** Compares a request as it would reach the provider or, if middleware keeps it from there, as the transcript gave it. */
  async #compareRequest(scope: Scope, recorded: RecordedStep, step: Step, work: () => unknown): Promise<void> {
    const { path, during, beforeMiddleware, afterMiddleware } = recorded;
    const today = transcriptRequest(this.#frame.thread.transcript(scope.id));
    const wasSent = recorded.outcome?.error !== undefined || during.some(({ type }) => type === "spent");
    const arrived = await new Promise<{ request: Sent; open(): Promise<Bill> } | undefined>((resolve, reject) => {
      if (!wasSent) return resolve(undefined);
      this.#listeners.set(path, (request, open) => resolve({ request, open }));
      const halt = () => {
        resolve(undefined);
        return never();
      };
      Promise.resolve(nestedRuns.run(halt, work)).then(
        () => resolve(undefined),
        (error) => (step.postponementFor(error) ? reject(error) : resolve(undefined)),
      );
    }).finally(() => this.#listeners.delete(path));

    // A request that was refused was followed by a repair of the prompt, and the recorded request is the one after that.
    const repair = during.findIndex(isRepair);
    if (repair >= 0) {
      this.#journal(during.splice(0, repair + 1));
      throw step.postpone({ type: "replan" });
    }
    // What a summariser reads follows from its window, and that model is not the recorded one.
    const changed =
      isTurn(recorded) &&
      this.#comparer.first((arrived && afterMiddleware) || (beforeMiddleware as Sent), arrived?.request ?? today);
    if (changed) return this.#diverge(path, changed);
    await arrived?.open().then(
      (bill) => bill.settle(undefined),
      (error) => {
        // A limit that is reached counts. An unknown price for the recorded model does not.
        if (step.postponementFor(error)) throw error;
      },
    );
  }

  async #inOrder<T>(recorded: RecordedStep, work: () => Promise<T>): Promise<T> {
    const release = await this.#frame.scope.execution.hold(this.#sequencer.acquire(recorded));
    return work().finally(() => release(!this.#remaining.has(recorded)));
  }

  #serve(recorded: RecordedStep): unknown {
    this.#remaining.delete(recorded);
    this.#journal([...recorded.during, ...recorded.around].sort((a, b) => a.at - b.at));
    this.now = Math.max(this.now, recorded.at);
    if (recorded.outcome?.error) throw toError(recorded.outcome.error);
    return recorded.outcome?.value;
  }

  /** The run has to pause where the recorded one did, in order to be moved to the background. */
  #awaitsMove({ isMoved }: RecordedStep): boolean {
    return isMoved === true && !this.#frame.scope.execution.journal.state.background;
  }

  /** A step that got no outcome, maybe because its call was cancelled. */
  #unanswered<T>(recorded: RecordedStep, wait: () => T): T {
    this.#journal(recorded.around);
    return wait();
  }

  #journal(records: ThreadRecord[]): void {
    for (const record of records) {
      this.now = Math.max(this.now, record.at);
      this.#frame.scope.execution.record({ ...record } as JournalEvent);
    }
  }

  /** A step that the recording lacks is a difference, unless it comes after the end of an interrupted run. */
  #differenceFor(today: Described): Omit<Difference, "path"> | undefined {
    const [next = [...this.#recorded.byPath.values()].find(({ outcome }) => !outcome)] = this.#remaining;
    if (this.#wasInterrupted && this.#remaining.size === 0) return undefined;
    return { what: "The recording has no such step.", recorded: next ? describe(next) : "ends", now: describe(today) };
  }

  #unrecorded(scope: Scope, key: string, today: Described): Promise<never> {
    const found = this.#differenceFor(today);
    return found ? this.#stop(today.path, found) : scope.block(key, END);
  }

  #stop(path: string, found: Omit<Difference, "path">): Promise<never> {
    this.#diverge(path, found);
    return never();
  }

  #diverge(path: string, found: Omit<Difference, "path">): void {
    this.difference ??= { path, ...found };
    this.#frame.scope.execution.cancel();
  }
}

/** Lets steps finish in the order in which they were recorded, so that a race has the winner that it had. */
class Sequencer {
  readonly #positions: Map<RecordedStep, number>;
  readonly #waiting = new Map<number, () => void>();
  #next = 0;
  #isBusy = false;
  #timer: NodeJS.Timeout | undefined;

  constructor(order: readonly RecordedStep[]) {
    this.#positions = new Map(order.map((step, position) => [step, position]));
  }

  /** Resolves when the step is next, to the function that lets the following step go. */
  async acquire(step: RecordedStep): Promise<(wasServed: boolean) => void> {
    const position = this.#positions.get(step) ?? 0;
    await new Promise<void>((resolve) => {
      this.#waiting.set(position, resolve);
      this.#admitNext();
    });
    return (wasServed) => {
      if (wasServed) this.#next = Math.max(this.#next, position + 1);
      setImmediate(() => {
        this.#isBusy = false;
        this.#admitNext();
      });
    };
  }

  #admitNext(isOverdue = false): void {
    clearTimeout(this.#timer);
    if (this.#isBusy || this.#waiting.size === 0) return;
    const first = [...this.#waiting.keys()].reduce((a, b) => Math.min(a, b));
    if (first > this.#next && !isOverdue) {
      this.#timer = setTimeout(() => this.#admitNext(true), MAX_WAIT);
      return;
    }
    this.#isBusy = true;
    this.#waiting.get(first)?.();
    this.#waiting.delete(first);
  }
}
