import { ANSWER_TOOL } from "../agent/answer.ts";
import { OWN_TOOLS } from "../agent/own-tools.ts";
import type { CallResult } from "../context/results.ts";
import { givenBy } from "../context/results.ts";
import type { Failure } from "../journal/errors.ts";
import type { JournalEvent } from "../journal/events.ts";
import type { Json, JsonObject } from "../journal/json.ts";
import { callsOf, type Reply, type ToolCallPart } from "../model/messages.ts";

/** A call that was asked for, whether or not it ran. */
export interface MadeCall {
  toolName: string;
  input: JsonObject;
  output?: Json;
  error?: Failure;
  path: string;
  /** It was made inside another call, by a sub-agent or a script. */
  isNested: boolean;
}

/** The calls in some runs, at every depth, but for those of the loop's own tools. */
export function callsIn(events: readonly JournalEvent[]): MadeCall[] {
  const calls = new Map<unknown, MadeCall>();
  for (const event of events) {
    // What counts is the arguments as they were repaired, or as a policy changed them.
    if (event.type === "started" && event.meta?.repaired)
      Object.assign(calls.get(event.meta.id) ?? {}, { input: event.input });
    if (event.type !== "ended") continue;
    const { kind, value, error, meta } = event;
    const asked = error ? [] : kind === "model" ? callsOf((value as Reply).content) : kind === "direct" ? [value] : [];
    for (const [index, { toolCallId, toolName, input }] of (asked as ToolCallPart[]).entries()) {
      const base = event.path.replace(/\/[^/]*$/, "");
      const isOwn = Object.hasOwn(OWN_TOOLS, toolName) || toolName === ANSWER_TOOL;
      const call = { toolName, input, path: `${base}/call/${index}`, isNested: /\/call\/\d+\//.test(event.path) };
      if (!isOwn) calls.set(toolCallId, call);
    }
    const call = kind === "call" && calls.get(meta?.id);
    const { output, shown } = Object(value) as CallResult;
    if (call) Object.assign(call, { toolName: meta?.tool, error, output: givenBy({ output, shown }) });
  }
  return [...calls.values()];
}

/** How often a model's reply could not be used as it was: bad arguments, a tool that is not there, a malformed answer. */
export const parseFailuresIn = (events: readonly JournalEvent[]): number =>
  events.filter(
    (event) =>
      (event.type === "run-ended" && event.error?.code === "call_in_text") ||
      (event.type === "ended" &&
        (event.kind === "call"
          ? /^(invalid_input|invalid_output|unknown_tool|output_truncated)$/.test(event.error?.code ?? "")
          : event.meta?.corrects !== undefined)),
  ).length;
