import { familyOf } from "../../../core/call/definition.ts";
import { isOver } from "../../../core/journal/events.ts";
import type { RunSummary } from "../../../core/journal/indexes.ts";
import { isBudgetRequest } from "../../../core/limits/budget-request.ts";
import type { Numbered } from "../../../core/runtime/watch/position.ts";
import { type ProgressEvent, progressKey } from "../../../core/runtime/watch/progress.ts";
import type { Request, Run } from "../../../index.ts";
import { asText, type Json } from "../../../util/json.ts";
import type { ServerEvent } from "../events.ts";
import type { Session } from "../session.ts";
import type { Exchange } from "./chat.ts";
import { endClientCallsAhead, isOnClient } from "./client-calls.ts";
import { PartialOutput } from "./partial-output.ts";

/** An event that a chat shows: the top-level agent's text and calls, and any nested call that needs approval or the client. */
export type ChatEvent =
  // A `retry` takes back all since the last `step`.
  | { type: "idle" | "step" | "step-end" | "break" | "retry" }
  | { type: "text" | "reasoning"; text: string }
  | { type: "call"; id: string; name: string; input: unknown; isOnClient?: boolean }
  | { type: "result"; id: string; output?: Json; error?: { code: string; message: string }; isOnClient?: boolean }
  // A call whose approval has been decided, and that has no result when the reply ends.
  | { type: "pending"; id: string; name: string; input: unknown }
  | { type: "progress"; id: string; data: Omit<ProgressEvent, "type" | "runId" | "path" | "scope"> }
  // The typed answer, as far as it has been written.
  | { type: "output"; value: unknown }
  // The user has written during the run: the answer to a question, or a steered message.
  | { type: "input"; key: string; text: string; question?: string }
  | Finish;

/** The last event of a reply. */
export interface Finish {
  type: "finish";
  run: Run;
  /** The open requests that the reader has not been told of before. */
  opened: Request[];
  /** The ids of the calls that run on the client. */
  onClient: ReadonlySet<string>;
  seen: number;
  /** The run has left its thread. Whatever it has said or come to since belongs to its reports. */
  isBackground: boolean;
}

/** The tool call id under which a chat shows a request. */
export const callIdOf = ({ toolCallId, id }: Request): string => toolCallId ?? id;

/** What a view needs to know of a run's code. */
interface Code {
  /** Whether the agent's own tool of that name runs on the client or, with `isNested`, that of any agent below it. */
  isClientTool(name: string, isNested: boolean): boolean;
  isTyped: boolean;
  partial: PartialOutput | undefined;
}

/** What a chat has of a request to a model. */
interface OpenStep {
  path: string;
  /** It began in this exchange. */
  isNew: boolean;
  hasCall: boolean;
  hasReasoning?: boolean;
  text: string;
  /** The arguments of the call that holds a typed answer. */
  answer: string;
}

/** Turns a run's events, which it must be given from the first, into those that a chat has yet to show. */
export class ChatView {
  readonly #exchange: Omit<Exchange, "runId">;
  readonly #code: Code;
  /** The calls that the reader has. */
  readonly #calls = new Set<string>();
  /** Calls on the client, which are held back until the policy has let them through or they have a result. */
  readonly #held = new Map<string, Extract<ChatEvent, { type: "call" }>>();
  readonly #onClient = new Set<string>();
  readonly #opened = new Set<string>();
  readonly #questions = new Map<string, string>();
  /** The agent's request to its model that has begun and not ended. */
  #step: OpenStep | undefined;
  /** The calls of the latest step that have no result, and the call of each approval. */
  readonly #unanswered = new Map<string, Extract<ChatEvent, { type: "call" }>>();
  readonly #approvals = new Map<string, string>();
  #isBackground = false;
  #isNew: boolean;
  #hasRequestStep = false;
  #lastText = "";
  #inputs = 0;
  /** How many stored events it has been given. */
  count = 0;

  constructor(exchange: Omit<Exchange, "runId">, code: Code) {
    this.#exchange = exchange;
    this.#code = code;
    this.#isNew = exchange.seen === 0;
  }

  static async of(
    session: Session,
    run: RunSummary,
    exchange: Omit<Exchange, "runId"> = { seen: 0 },
  ): Promise<ChatView> {
    const definition = session.definitionOf(run);
    return new ChatView(exchange, {
      isClientTool: (name, isNested) =>
        definition !== undefined &&
        (isNested ? familyOf(definition) : [definition]).some((each) => each.contents().tools.get(name)?.tool.runsOn),
      isTyped: definition?.output !== undefined,
      partial: definition && (await PartialOutput.of(definition)),
    });
  }

  /** Whether it has use for a typed answer's pieces. */
  get withAnswer(): boolean {
    return this.#code.partial !== undefined;
  }

  /** Whether the run has left its thread. */
  get isBackground(): boolean {
    return this.#isBackground;
  }

  take({ id, event }: Numbered<ServerEvent>): ChatEvent[] {
    const isNew = this.#isNew;
    const events = this.#translate(event);
    if (events.length > 0 && event.type !== "tool-progress") this.#hasRequestStep = event.type === "request";
    for (const each of events) {
      if (each.type === "step") this.#unanswered.clear();
      if (each.type === "result") this.#unanswered.delete(each.id);
      if (each.type !== "call") continue;
      if (!each.isOnClient) this.#unanswered.set(each.id, each);
      if (isNew || this.#exchange.answered === undefined) this.#calls.add(each.id);
      this.#held.delete(each.id);
      if (this.#step) this.#step.hasCall = true;
    }
    if (id !== undefined) this.count = Number.parseInt(id, 10);
    this.#isNew ||= this.count >= this.#exchange.seen;
    return isNew ? events : [];
  }

  /** The events that close a reply, once its run has paused or ended. */
  end(run: Run): ChatEvent[] {
    const events: ChatEvent[] = [];
    // A workflow's answer belongs to no turn, and a question is not streamed, so both are sent as text here.
    const questions = run.requests.flatMap(({ kind, question }) => (kind === "question" ? question : []));
    const isBackground = this.#isBackground;
    const isOwn = !isBackground && run.text !== this.#lastText;
    const text = run.status === "done" && isOwn ? run.text : questions.join("\n");
    for (const [requestId, id] of this.#approvals) {
      const call = this.#calls.has(id) && this.#unanswered.get(id);
      if (call && !run.requests.some((request) => request.id === requestId || callIdOf(request) === id))
        events.push({ ...call, type: "pending" });
    }
    if (text) events.push({ type: "break" }, { type: "text", text });
    // A reply that was stopped has no stored turn. Its words are the run's text.
    const shown = run.status === "cancelled" && isOwn ? this.#step?.text : undefined;
    if (shown !== undefined && run.text.startsWith(shown) && run.text !== shown)
      events.push({ type: "text", text: run.text.slice(shown.length) });
    if (this.#code.isTyped && !isBackground && run.output !== undefined)
      events.push({ type: "output", value: run.output });
    const opened = run.requests.filter(({ id }) => this.#opened.has(id));
    return [...events, { type: "finish", run, opened, onClient: this.#onClient, seen: this.count, isBackground }];
  }

  #translate(event: ServerEvent): ChatEvent[] {
    switch (event.type) {
      case "request":
        return this.#request(event.request, event.scope !== undefined);
      case "tool-progress": {
        const { toolCallId, toolName, message, done, total } = event;
        return [{ type: "progress", id: progressKey(event), data: { toolCallId, toolName, message, done, total } }];
      }
      case "background": {
        this.#isBackground = true;
        const { text = "", output } = event.answer ?? {};
        const events: ChatEvent[] =
          text && text !== this.#lastText ? [{ type: "break" }, { type: "text", text }, { type: "break" }] : [];
        return this.#code.isTyped && output !== undefined ? [...events, { type: "output", value: output }] : events;
      }
      case "decision": {
        const { requestId: id, decision } = event;
        if (this.#calls.has(id)) return [{ type: "result", id, output: { approved: decision.approve === true } }];
        // Only a chat's message gives a decision a key.
        if (decision.key === undefined) return [];
        return [{ type: "input", key: id, text: asText(decision.answer), question: this.#questions.get(id) }];
      }
      case "tool-result":
      case "tool-error": {
        const id = event.toolCallId;
        const outcome = event.type === "tool-error" ? { error: event.error } : { output: event.output };
        const result: ChatEvent = { type: "result", id, ...outcome, isOnClient: this.#onClient.has(id) };
        const held = this.#held.get(id);
        return this.#calls.has(id) ? [result] : held ? [held, result] : [];
      }
      default:
        return event.scope === undefined ? this.#own(event) : [];
    }
  }

  #request(request: Request, isNested: boolean): ChatEvent[] {
    const { kind, tool: name = "approval", input = {} } = request;
    const id = callIdOf(request);
    if (isOnClient(request) || (isNested && this.#code.isClientTool(name, true))) this.#onClient.add(id);
    const call = { type: "call", id, name, input, isOnClient: this.#onClient.has(id) } as const;
    if (this.#isNew) this.#opened.add(request.id);
    if (kind === "question") this.#questions.set(request.id, request.question);
    if (kind === "approval") this.#approvals.set(request.id, id);
    if (this.#calls.has(id)) return [];
    if (isOnClient(request)) {
      // The reader got an earlier request with the pause that followed it.
      if (this.#isNew || this.#exchange.answered !== undefined) this.#held.set(id, call);
      else this.#calls.add(id);
    }
    if (kind !== "approval") return [];
    // useChat only sends approvals once no other call of their step is open, and the call around this one is.
    return isNested && !this.#hasRequestStep ? [{ type: "step" }, call] : [call];
  }

  #own(event: ServerEvent): ChatEvent[] {
    const step = this.#step;
    const { partial } = this.#code;
    const outputOf = (draft: string): ChatEvent[] => {
      const value = partial?.read(draft);
      return value === undefined ? [] : [{ type: "output", value }];
    };
    switch (event.type) {
      case "input":
        return this.#inputs++ === 0 ? [] : [{ type: "input", key: String(this.#inputs), text: event.text }];
      case "start-step": {
        const isAgain = step?.path === event.path && !step.hasCall;
        // This stream knows which words of the earlier attempt it has sent, and a `retry` follows if they do not stand.
        if (isAgain && step.isNew) return [];
        this.#step = { path: event.path, isNew: this.#isNew, hasCall: false, text: "", answer: "" };
        partial?.reset();
        return [{ type: isAgain ? "retry" : "step" }];
      }
      case "retry":
        partial?.reset();
        if (!step || (!step.text && !step.answer && !step.hasReasoning)) return [];
        Object.assign(step, { text: "", answer: "", hasReasoning: false });
        return [{ type: "retry" }];
      case "finish-step":
        this.#step = undefined;
        if (event.text.trim()) this.#lastText = event.text;
        return [{ type: "step-end" }];
      case "text-delta":
        if (step) step.text += event.text;
        return [{ type: "text", text: event.text }, ...outputOf(step?.text ?? "")];
      case "reasoning-delta":
        if (step) step.hasReasoning = true;
        return [{ type: "reasoning", text: event.text }];
      case "tool-input-start":
        if (step) step.answer = "";
        partial?.reset();
        return [];
      case "tool-input-delta":
        if (step) step.answer += event.delta;
        return outputOf(step?.answer ?? "");
      case "tool-call": {
        const call = { type: "call", id: event.toolCallId, name: event.toolName, input: event.input } as const;
        if (!this.#code.isClientTool(call.name, false)) return [call];
        this.#onClient.add(call.id);
        this.#held.set(call.id, { ...call, isOnClient: true });
        return [];
      }
      default:
        return [];
    }
  }
}

/** Follows an exchange until the run pauses or ends. If the server stops first, there is no `finish` event. */
export async function* chatEvents(
  session: Session,
  exchange: Exchange,
  signal: AbortSignal,
): AsyncGenerator<ChatEvent> {
  const { runId } = exchange;
  const view = await ChatView.of(session, await session.summary(runId), exchange);
  let hasFinished = false;
  for await (const batch of session.follow(runId, signal, {
    withAnswer: view.withAnswer,
    isDecided: exchange.seen > 0,
  })) {
    if (batch.length === 0) yield { type: "idle" };
    for (const each of batch) {
      yield* view.take(each);
      hasFinished = each.event.type === "finish" || view.isBackground;
    }
  }
  if (!hasFinished && (session.service.isClosed || signal.aborted)) return;
  const run = await session.run(runId);
  yield* (await endClientCallsAhead(session, run)) ? chatEvents(session, exchange, signal) : view.end(run);
}

/** Why a run has no answer, if it has failed or waits for something that is not the normal course of a conversation. */
export function problemOf({ status, error, requests }: Run): string | undefined {
  if (status === "done") return undefined;
  if (status === "queued") return "This message is queued behind an earlier one, and will be answered automatically.";
  if (error || isOver(status)) return error?.message ?? `The run is ${status}.`;
  if (requests.some(({ kind }) => ["approval", "question", "client_tool"].includes(kind))) return undefined;
  const budget = requests.find(isBudgetRequest);
  if (budget)
    return `A spending limit has been reached.${budget.expiresAt ? ` The reply continues automatically at ${new Date(budget.expiresAt).toUTCString()}.` : ""}`;
  return requests[0] && `The reply is waiting for a person: ${requests[0].question}`;
}

/** Why a reply ends with an error, if it does. One whose run is in the background is complete. */
export function errorOfReply({ run, isBackground }: Finish): string | undefined {
  if (isBackground || run.background) return undefined;
  // Nothing is awaited from outside, so a closing server has cut the reply short.
  const isSuspended =
    run.status === "running" || (run.status === "paused" && (run.wakeAt ?? Infinity) <= run.updatedAt);
  return (
    problemOf(run) ??
    (isSuspended && !run.requests[0] ? "The reply was interrupted, and will continue automatically." : undefined)
  );
}
