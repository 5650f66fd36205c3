// What a thread knows of a call that continues in the background: how it stands, and how its end is told to the model.

import type { Failure, Outcome } from "../../util/errors.ts";
import type { Json } from "../../util/json.ts";
import { asText } from "../../util/json.ts";
import { type EventOf, isOfCall } from "../journal/events.ts";
import type { RunState } from "../journal/state.ts";
import type { Message, ToolCallPart } from "../model/messages.ts";
import type { Taint, Writes } from "./effects.ts";
import { transcriptPrompts } from "./prompts.ts";
import type { ThreadRecord } from "./records.ts";
import { modelOutputOf } from "./results.ts";
import { abridge } from "./tokens.ts";
import type { CallReport, CallResult, CallStatus, Receipt, WaitsFor } from "./values.ts";

/** A call that has a receipt. Its status is as the model has last been told. */
export interface BackgroundCall extends Pick<Receipt, "index" | "runId" | "isMoved">, Omit<CallStatus, "id"> {
  part: ToolCallPart;
  path: string;
  turn: number;
  /** How many messages came before the reply that made it. */
  messages: number;
  /** The latest run has made it. The fields below are only kept up to date for such a call. */
  isOwn: boolean;
  hasStarted?: true;
  outcome?: Outcome<CallResult>;
  edited?: Json;
  isEvidence?: true;
}

/** The code of the error of a call that was cancelled before it had changed anything. */
export const WITHDRAWN = "withdrawn";

/** How the model is told what a call waits for. */
export const STATES: Record<WaitsFor, string> = {
  approval: "waits for a person's approval",
  answer: "waits for an answer",
  check: "waits for a person to look into it",
  signal: "waits for a confirmation from outside",
  time: "waits until a later time",
  work: "is running",
  report: "has just ended",
};

const BY_REQUEST: Record<string, WaitsFor> = { approval: "approval", question: "answer", signal: "signal" };

/** Updates a call with a record of its step. */
export function trackCall(call: BackgroundCall | undefined, record: Extract<ThreadRecord, { kind: "call" }>): void {
  if (!call?.isOwn) return;
  const { edited, runs, computed } = record.meta;
  call.edited ??= edited;
  call.hasStarted = record.type === "abandoned" ? undefined : true;
  if (record.type !== "ended") return;
  call.outcome = record.error ? { error: record.error } : { value: record.value };
  if (runs !== "agent" && !computed) call.isEvidence = true;
}

/** How a call stands in the run that executes it. */
export function statusOf({ part, path }: Pick<BackgroundCall, "part" | "path">, run: RunState): CallStatus {
  const steps = [...run.steps].flatMap(([other, step]) => (isOfCall(other, path) ? step : []));
  const open = [...run.requests.values()].find((request) => isOfCall(request.path, path));
  let waitsFor: WaitsFor = steps.some(({ intent }) => intent?.until !== undefined) ? "time" : "work";
  if (open) waitsFor = BY_REQUEST[open.kind] ?? "check";
  if (run.steps.get(path)?.outcome) waitsFor = "report";
  const asked = steps.flatMap(({ request }) =>
    request?.kind === "signal" || request?.tool === undefined
      ? []
      : { tool: request.tool, input: request.given ?? request.input ?? null },
  );
  return { id: part.toolCallId, waitsFor, asked };
}

/** A call as the event `backgrounded` lists it. */
export const listed = ({
  part,
  path,
}: Pick<BackgroundCall, "part" | "path">): EventOf<"backgrounded">["calls"][number] => ({
  toolCallId: part.toolCallId,
  tool: part.toolName,
  path,
});

/** One line about a pending call, with so many tokens of its arguments. */
export const describeCall = ({ part, waitsFor }: Pick<BackgroundCall, "part" | "waitsFor">, tokens = 100): string =>
  `- ${part.toolCallId}: ${part.toolName} ${abridge(asText(part.input), Math.min(100, Math.max(10, tokens)))} ${STATES[waitsFor]}`;

/** The report of a call for its own run, which has seen its taint and its writes. One without an outcome was stopped with that run. */
export function ownReport({ part, outcome, hasStarted, edited }: BackgroundCall): CallReport {
  const message = hasStarted ? transcriptPrompts.interrupted : transcriptPrompts.notStarted;
  const error: Failure = { name: "Error", code: "interrupted", message };
  return { id: part.toolCallId, tool: part.toolName, input: part.input, edited, ...(outcome ?? { error }) };
}

/** The report of a call for a later run, from the thread as the call's own run has it. */
export function reportOf(call: BackgroundCall, { taint, writes }: { taint: Taint; writes: Writes }): CallReport {
  const report = ownReport(call);
  const { tool, error } = report;
  const own = error && (writes.inside(call.path).length > 0 ? [tool] : writes.unsettledOf([tool]));
  const inside = writes.unsureWithin(call.path);
  const unsettled = [...new Set([...(own ?? []), ...inside, ...(error && inside.length > 0 ? [tool] : [])])];
  return {
    ...report,
    isEvidence: call.isEvidence,
    taint: taint.at(""),
    rules: taint.sharedRules.length > 0 ? taint.sharedRules : undefined,
    unsettled: unsettled.length > 0 ? unsettled : undefined,
  };
}

/** A call has only one result, and the receipt was that. So the report has the user's role, under a heading that says whose words follow. */
export function reportMessage({ id, tool, value = {}, error, edited }: CallReport): Message {
  const output = modelOutputOf(error ? { error } : { value });
  const heading = transcriptPrompts.report(
    id,
    tool,
    error !== undefined,
    edited === undefined ? undefined : asText(edited),
  );
  const body = output.type === "content" ? output.value : [{ type: "text", text: asText(output.value) } as const];
  return {
    role: "user",
    content: [{ type: "text", text: heading }, ...body.filter((part) => part.type !== "text" || part.text.trim())],
  };
}
