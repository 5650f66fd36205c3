import { isOver } from "../../../core/journal/events.ts";
import type { Request, Run } from "../../../index.ts";
import type { Json } from "../../../util/json.ts";
import type { ServerEvent } from "../events.ts";
import type { Session } from "../session.ts";
import type { Exchange } from "./chat.ts";

/** An event that a chat shows: the top-level agent's text and calls, and any nested call that needs approval. */
export type ChatEvent =
  | { type: "idle" | "step" | "step-end" | "break" }
  | { type: "text" | "reasoning"; text: string }
  | { type: "call"; id: string; name: string; input: unknown }
  | { type: "result"; id: string; output?: Json; error?: { code: string; message: string } }
  | { type: "finish"; run: Run };

/** The tool call id under which a chat shows a request. */
export const callIdOf = ({ toolCallId, id }: Request): string => toolCallId ?? id;

/** Follows an exchange until the run pauses or ends. If the server stops first, there is no `finish` event. */
export async function* chatEvents(
  session: Session,
  { runId, seen, isAnswer }: Exchange,
  signal: AbortSignal,
): AsyncGenerator<ChatEvent> {
  const calls = new Set<string>();
  let [isNew, hasFinished, hasStep, lastText] = [seen === 0, false, false, ""];

  function toChatEvent(event: ServerEvent): ChatEvent | undefined {
    const isOwn = event.scope === undefined;
    if (event.type === "request") {
      const [id, { tool: name = "approval", input = {}, kind }] = [callIdOf(event.request), event.request];
      return kind !== "approval" || calls.has(id) ? undefined : { type: "call", id, name, input };
    }
    if (event.type === "decision" && calls.has(event.requestId))
      return { type: "result", id: event.requestId, output: { approved: event.decision.approve === true } };
    if (event.type === "tool-result" && calls.has(event.toolCallId))
      return { type: "result", id: event.toolCallId, output: event.output };
    if (event.type === "tool-error" && calls.has(event.toolCallId))
      return { type: "result", id: event.toolCallId, error: event.error };
    if (!isOwn) return undefined;
    if (event.type === "tool-call")
      return { type: "call", id: event.toolCallId, name: event.toolName, input: event.input };
    if (event.type === "text-delta" || event.type === "reasoning-delta")
      return { type: event.type === "text-delta" ? "text" : "reasoning", text: event.text };
    const type = ({ "start-step": "step", "finish-step": "step-end", retry: "break" } as const)[event.type as "retry"];
    return type && { type };
  }

  for await (const batch of session.follow(runId, signal)) {
    if (batch.length === 0) yield { type: "idle" };
    for (const { id, event } of batch) {
      const chatEvent = toChatEvent(event);
      if (chatEvent?.type === "call" && (isNew || !isAnswer)) calls.add(chatEvent.id);
      // useChat only sends approvals once no other call of their step is open, and the call around this one is.
      if (chatEvent && isNew && event.type === "request" && event.scope !== undefined && !hasStep)
        yield { type: "step" };
      if (chatEvent) hasStep = event.type === "request";
      if (event.type === "finish-step" && event.scope === undefined) lastText = event.text;
      if (chatEvent && isNew) yield chatEvent;
      isNew ||= Number.parseInt(id ?? "0", 10) >= seen;
      hasFinished = event.type === "finish";
    }
  }
  if (!hasFinished && (session.service.isClosed || signal.aborted)) return;
  const run = await session.run(runId);
  // A workflow's answer belongs to no turn, and a question is not streamed, so both are sent as text here.
  const questions = run.requests.flatMap(({ kind, question }) => (kind === "question" ? question : []));
  const text = run.status === "done" && run.text !== lastText ? run.text : questions.join("\n");
  if (text) yield* [{ type: "break" }, { type: "text", text }] as const;
  yield { type: "finish", run };
}

/** Why a run has no answer, if it has failed or waits for something that a chat cannot provide. */
export function problemOf({ status, error, requests, signals, wakeAt }: Run): string | undefined {
  if (status === "done") return undefined;
  if (status === "queued") return "It waits behind an earlier message, and goes on by itself when that is done.";
  if (error || isOver(status)) return error?.message ?? `The run is ${status}.`;
  if (requests.some(({ kind }) => kind === "approval" || kind === "question")) return undefined;
  if (signals && !requests[0]) return "It waits for another system, and goes on by itself when that answers.";
  return requests[0]
    ? `It waits for a person: ${requests[0].question}`
    : `It goes on at ${new Date(wakeAt ?? Date.now()).toISOString()}.`;
}
