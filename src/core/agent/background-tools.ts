// The work of the loop's tools that list, wait for and cancel background calls. Each is a step, since it may reach another run.

import { setTimeout as delay } from "node:timers/promises";
import { ToolError, toFailure } from "../../util/errors.ts";
import type { PendingCall } from "../call/call.ts";
import type { Step } from "../engine/step.ts";
import type { NewEvent } from "../journal/events.ts";
import { isOfCall, isOver } from "../journal/events.ts";
import { Journal } from "../journal/journal.ts";
import type { RunState } from "../journal/state.ts";
import { runStep } from "../limits/run-step.ts";
import type { BackgroundCall } from "../thread/background.ts";
import { describeCall, STATES, statusOf } from "../thread/background.ts";
import type { CallResult, CallStatus } from "../thread/values.ts";
import type { AgentRun } from "./agent-run.ts";
import { callIn, loadRunOf, readNews } from "./earlier-calls.ts";
import { BACKGROUND_TOOLS } from "./own-tools.ts";

/** How long a run waits for a call that an earlier run is executing, and how often it looks, in milliseconds. */
const WAIT = { most: 60_000, poll: 250 };

const ANSWERS = {
  none: "No call is pending.",
  unknown: (pending: string) => `No pending call has that id.${pending && ` These are pending:\n${pending}`}`,
  ended: "It has ended. Its result follows.",
  tooLate: "It has already ended, so it cannot be cancelled. You will be given its result.",
  withdrawn: "It is withdrawn, and will not happen.",
  stopping: "It was running, and has been told to stop. You will be given its outcome.",
  begun: "It has already begun to make changes, so it cannot be withdrawn. You will be given its result.",
};

/** Gives a call of one of those tools its result. */
export async function runBackgroundTool(self: AgentRun, call: PendingCall, input: unknown): Promise<void> {
  const { transcript, frame } = self;
  const { toolName } = call.part;
  const target = find(transcript.background, String((input as { id?: string }).id));
  const isCancel = toolName === BACKGROUND_TOOLS.cancel;
  const work = async (step: Step): Promise<CallResult> => {
    if (toolName === BACKGROUND_TOOLS.list) return { output: (await list(self)) || ANSWERS.none };
    if (!target) throw new ToolError(ANSWERS.unknown(await list(self)));
    return isCancel ? cancel(self, target) : { output: await waitForEarlier(self, target, step.signal) };
  };
  call.meta.own = true;
  try {
    if (target?.isOwn && toolName === BACKGROUND_TOOLS.wait) {
      // This is no step, so that the run can pause while the call waits.
      await self.background.ended(target);
      return call.succeed({ output: ANSWERS.ended });
    }
    const effect = isCancel ? "idempotent" : "read";
    await runStep(frame.limiter, call.scope, call.key, { kind: "call", meta: call.meta, effect, lazy: true, work });
  } catch (error) {
    call.fail(toFailure(error));
  }
}

/** A small model tends to give the name of the tool, which will do if only one call has it. */
function find(pending: Map<string, BackgroundCall>, id: string): BackgroundCall | undefined {
  const named = [...pending.values()].filter(({ part }) => part.toolName === id || part.providerCallId === id);
  return pending.get(id) ?? (named.length === 1 ? named[0] : undefined);
}

async function statusNow({ frame }: AgentRun, call: BackgroundCall): Promise<CallStatus["waitsFor"]> {
  if (call.isOwn) return statusOf(call, frame.scope.execution.journal.state).waitsFor;
  return (await readNews(frame, [call], false)).statuses[0]?.waitsFor ?? "report";
}

async function list(self: AgentRun): Promise<string> {
  const lines = [];
  for (const call of self.transcript.background.values())
    lines.push(describeCall({ ...call, waitsFor: await statusNow(self, call) }));
  return lines.join("\n");
}

/** The thread is held meanwhile, so it waits only for work, and not for long. */
async function waitForEarlier(self: AgentRun, call: BackgroundCall, signal: AbortSignal): Promise<string> {
  for (let waited = 0; ; waited += WAIT.poll) {
    const waitsFor = await statusNow(self, call);
    if (waitsFor === "report") return ANSWERS.ended;
    if (waitsFor !== "work" || waited >= WAIT.most)
      return self.agent.prompts.stillPending(call.part.toolCallId, call.part.toolName, STATES[waitsFor]);
    await delay(WAIT.poll, undefined, { signal });
  }
}

type Cancellation = keyof Pick<typeof ANSWERS, "tooLate" | "withdrawn" | "stopping" | "begun">;

/** What cancelling a call comes to. Only a plain tool that was made for the background, and that nobody has approved, is stopped half-way. */
function cancellationOf(call: BackgroundCall, run: RunState): Cancellation {
  const { outcome, hasActed, contents } = run.steps.get(call.path) ?? {};
  if (run.cancelledCalls.includes(call.path)) return hasActed ? "stopping" : "withdrawn";
  if (outcome || isOver(run.status)) return "tooLate";
  if (!hasActed) return "withdrawn";
  return contents || call.isMoved || statusOf(call, run).asked.length > 0 ? "begun" : "stopping";
}

/** The events that cancel a call. Its requests leave the inbox with them, whether or not anyone is executing its run. */
function cancelling(call: BackgroundCall, run: RunState): NewEvent[] {
  const { path } = call;
  if (run.cancelledCalls.includes(path) || ["tooLate", "begun"].includes(cancellationOf(call, run))) return [];
  const requests = [...run.requests.values()].filter((each) => isOfCall(each.path, path) && each.kind !== "in_doubt");
  return [
    ...requests.map(({ id, path }): NewEvent => ({ type: "withdrawn", path, requestId: id })),
    { type: "call-cancelled", path },
  ];
}

async function cancel(self: AgentRun, call: BackgroundCall): Promise<CallResult> {
  const { execution } = self.frame.scope;
  const { store, state } = execution.journal;
  let result: Cancellation = "tooLate";
  if (call.isOwn) {
    result = cancellationOf(call, state);
    for (const event of cancelling(call, state)) execution.record(event);
    if (result === "withdrawn") await self.background.ended(call);
  } else {
    const loaded = await loadRunOf(self.frame, call);
    const latest = callIn(loaded, call);
    if (loaded && latest) {
      // If the other run is about to begin a write, whichever of the two reaches the store first wins.
      await new Journal(loaded.run, { store, now: () => execution.host.now() }).transact((run) => {
        result = cancellationOf(latest, run);
        return cancelling(latest, run);
      }, true);
      self.frame.services.wake(call.runId);
    }
  }
  return {
    output: ANSWERS[result],
    ...(result === ("withdrawn" as Cancellation) && { withdrew: call.part.toolCallId }),
  };
}
