import type { Request, Run } from "../../index.ts";
import { isOver } from "../../journal/events.ts";
import type { Json } from "../../journal/json.ts";
import type { ServerEvent } from "../events.ts";
import type { Session } from "../session.ts";
import type { Exchange } from "./chat.ts";

/** What a chat shows of a run: its own agent's words and calls, and any call below that a person is asked about. */
export type Beat =
  | { type: "idle" | "step" | "step-end" | "break" }
  | { type: "text" | "reasoning"; text: string }
  | { type: "call"; id: string; name: string; input: unknown }
  | { type: "result"; id: string; output?: Json; error?: { code: string; message: string } }
  | { type: "rest"; run: Run };

/** The id under which a chat shows what a request is about. */
export const callIdOf = ({ toolCallId, id }: Request): string => toolCallId ?? id;

/** Follows an exchange to the run's next rest. If the server stops first, no `rest` comes. */
export async function* beatsOf(
  session: Session,
  { runId, shown, isAnswer }: Exchange,
  signal: AbortSignal,
): AsyncGenerator<Beat> {
  const calls = new Set<string>();
  let [isNew, isResting, hasStep, words] = [shown === 0, false, false, ""];

  function beatOf(event: ServerEvent): Beat | undefined {
    const isOwn = event.scope === undefined;
    if (event.type === "request") {
      const [id, { tool: name = "approval", input = {}, kind }] = [callIdOf(event.request), event.request];
      return kind !== "approval" || calls.has(id) ? undefined : { type: "call", id, name, input };
    }
    if (event.type === "decision" && calls.has(event.requestId))
      return { type: "result", id: event.requestId, output: { approved: event.decision.approve === true } };
    if ((event.type === "tool-result" || event.type === "tool-error") && calls.has(event.toolCallId))
      return { type: "result", id: event.toolCallId, output: Object(event).output, error: Object(event).error };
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
      const beat = beatOf(event);
      if (beat?.type === "call" && (isNew || !isAnswer)) calls.add(beat.id);
      // useChat only sends approvals once no other call of their step is open, and the call around this one is.
      if (beat && isNew && event.type === "request" && event.scope !== undefined && !hasStep) yield { type: "step" };
      if (beat) hasStep = event.type === "request";
      if (event.type === "finish-step" && event.scope === undefined) words = event.text;
      if (beat && isNew) yield beat;
      isNew ||= Number.parseInt(id ?? "0", 10) >= shown;
      isResting = event.type === "finish";
    }
  }
  if (!isResting && (session.service.isClosed || signal.aborted)) return;
  const run = await session.run(runId);
  // A workflow's answer is no turn's, and a question has to be put in words.
  const questions = run.requests.flatMap(({ kind, question }) => (kind === "question" ? question : []));
  const text = run.status === "done" && run.text !== words ? run.text : questions.join("\n");
  if (text) yield* [{ type: "break" }, { type: "text", text }] as const;
  yield { type: "rest", run };
}

/** Why a run has given no answer, if it has failed or waits for something that a chat cannot give it. */
export function troubleOf({ status, error, requests, wakeAt }: Run): string | undefined {
  if (status === "done") return undefined;
  if (status === "queued") return "It waits behind an earlier message, and goes on by itself when that is done.";
  if (error || isOver(status)) return error?.message ?? `The run is ${status}.`;
  if (requests.some(({ kind }) => kind === "approval" || kind === "question")) return undefined;
  return requests[0]
    ? `It waits for a person: ${requests[0].question}`
    : `It goes on at ${new Date(wakeAt ?? Date.now()).toISOString()}.`;
}
