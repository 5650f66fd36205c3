// A model that is asked again while its call waits in the background tends to make the call again.

import type { Json } from "../../util/json.ts";
import { asText, canonical } from "../../util/json.ts";
import { clip } from "../../util/text.ts";
import { isOfCall } from "../journal/events.ts";
import type { Verdict } from "../policy/checks.ts";
import type { BackgroundCall } from "../thread/background.ts";
import { STATES, statusOf } from "../thread/background.ts";
import type { WaitsFor } from "../thread/values.ts";
import type { Input } from "../tool/input.ts";
import { checkInput } from "../tool/input.ts";
import type { ToolEntry } from "../tool/toolset.ts";
import { namesOf } from "../tool/toolset.ts";
import type { PendingCall } from "./call.ts";

/** A pending call of the same tool as a new call. It may be inside the background call with this id. */
export interface Twin {
  id: string;
  input: Json;
  waitsFor: WaitsFor;
  /** It has had to wait, or a person has been asked about it. */
  isHeld: boolean;
  /** It is inside the background call, so the model has not seen its arguments, and a seal may keep them from it. */
  isInside: boolean;
}

const NONE: Twin[] = [];

/** The pending calls of a call's tool, apart from those of its own turn, which the model has made side by side. */
export function pendingTwins({ caller: { frame, transcript }, scope, key }: PendingCall, entry: ToolEntry): Twin[] {
  const { root } = frame.thread;
  if (root.background.size === 0 && !transcript?.background.size) return NONE;
  const { path } = scope.place(key);
  const names = namesOf(entry);
  const isSibling = (other: BackgroundCall) =>
    other.isOwn && (isOfCall(path, other.path) || path.startsWith(other.path.replace(/call\/\d+$/, "")));
  const pending = new Set([...root.background.values(), ...(transcript?.background.values() ?? [])]);
  return [...pending].flatMap((other) => {
    if (isSibling(other)) return [];
    const { waitsFor, asked } = other.isOwn ? statusOf(other, scope.execution.journal.state) : other;
    const { toolCallId: id, toolName: tool, input } = other.part;
    const isHeld = other.isMoved === true || asked.length > 0;
    return [{ tool, input }, ...asked].flatMap(({ tool, input }, position) =>
      names.includes(tool) ? { id, input, waitsFor, isHeld, isInside: position > 0 } : [],
    );
  });
}

/** Answers a call that repeats a pending one, by its arguments or its `once` key. False if it repeats none. */
export async function joinTwin(call: PendingCall, entry: ToolEntry, given: Input, twins: Twin[]): Promise<boolean> {
  const { frame, agent, transcript } = call.caller;
  const { once } = entry.tool;
  for (const { id, input, waitsFor, isInside } of twins) {
    const other = await checkInput(entry.validator, input);
    const isSame =
      canonical(input) === canonical(given.json) ||
      ("value" in other &&
        (canonical(other.value) === canonical(given.value) ||
          (once && String(once(other.value, frame.run)) === String(once(given.value, frame.run)))));
    if (!isSame) continue;
    const differs =
      canonical(input) !== canonical(given.json) ? ` Its arguments are ${isInside ? "different." : asText(input)}` : "";
    const text = agent.prompts.joined(id, STATES[waitsFor]) + differs;
    // Only the agent that will get the report may continue as if all were well. Other work could depend on the result.
    if (transcript?.background.has(id)) {
      call.meta.own = true;
      call.succeed({ output: text });
    } else call.refuse("call_pending", text);
    return true;
  }
  return false;
}

/** Any other call of a tool whose call is held needs approval, so that no rewording gets around the person who was asked. */
export function besideTwins<Passed extends Exclude<Verdict, { type: "deny" }>>(
  verdict: Passed,
  { tool, isRunnable, name }: ToolEntry,
  twins: Twin[],
): Exclude<Verdict, { type: "deny" }> {
  if (twins.length === 0 || !(tool.execute || isRunnable)) return verdict;
  const held = new Set(twins.flatMap(({ input, isHeld }) => (isHeld ? `${name} ${clip(asText(input), 500)}` : [])));
  if (held.size === 0) return verdict;
  const reason = `It would be in addition to what is already pending: ${[...held].join("; ")}.`;
  const reasons = [...(verdict.type === "ask" ? verdict.reasons : []), reason];
  return { ...verdict, type: "ask", reasons, isGrantable: false };
}
