import { asText } from "../../util/json.ts";
import { closeDoubt, settledDoubts } from "../call/doubts.ts";
import { onOutput } from "../call/on-output.ts";
import { withholdDeclined } from "../context/repair.ts";
import { stepInDoubt } from "../engine/in-doubt.ts";
import type { Scope } from "../engine/scope.ts";
import { shareTaintRule } from "../policy/taint-rule.ts";
import { TAKEN_OVER } from "../thread/outcome.ts";
import { note, settle } from "../thread/records.ts";
import type { TurnRecord } from "../thread/turn.ts";
import type { Result } from "../thread/values.ts";
import type { TurnOutcome } from "./after-turn.ts";
import { decideNext } from "./after-turn.ts";
import type { AgentRun } from "./agent-run.ts";
import { hasReports } from "./background-news.ts";
import { callModel } from "./call-model.ts";
import { afterRun, afterTurn, beforeRun, onInput } from "./hooks.ts";
import { ALREADY_REPORTED, finishInBackground, leaveThread } from "./reports.ts";
import { runTools } from "./run-tools.ts";
import { stopReasonOf } from "./stop-reason.ts";

/** The agent loop. The transcript holds every finished turn, so a resumed run goes straight to its latest one. */
export async function runLoop(self: AgentRun): Promise<Result> {
  const { frame, transcript } = self;
  const { header, background } = frame.scope.execution.journal.state;
  // A workflow can run an agent that the runtime has never met.
  if (self.agent.hooks.onDelete.length > 0) await frame.catchUp?.(self.agent);
  if (self.isRoot && background) return finishInBackground(self);
  // The calls of the latest turn are resumed with that turn.
  if (self.hasPendingCalls) await self.background.resume(transcript.turnCount);
  if (transcript.turnCount === 0) {
    if (self.isRoot && header.reportFor && !(await hasReports(self))) return ALREADY_REPORTED;
    await beforeFirstTurn(self);
  }
  for (let number = Math.max(1, transcript.turnCount); ; number++) {
    const scope = frame.scope.at(`turn/${number}`);
    const turn =
      transcript.turnCount < number ? await callModel(self, scope, number) : (transcript.turns.at(-1) as TurnRecord);
    if (!turn) return stopForOperator(self, scope);
    if (turn.calls.length > 0) await runTools(self, scope, turn);

    const next = await scope.execution.hold(decideNext(self, turn));
    const mayStop = turn.calls.length > 0 && self.agent.hooks.afterTurn.length > 0;
    const result = next.result ?? (mayStop ? await afterTurn(self, scope) : undefined);
    const final = result && (await conclude(self, scope, result, next));
    if (final) return final;
    const { notice, corrects } = next;
    if (notice) settle(scope, "notice", { kind: "notice", meta: corrects ? { corrects } : undefined }, notice);
  }
}

async function beforeFirstTurn(self: AgentRun): Promise<void> {
  const { frame, transcript } = self;
  const { hooks } = self.agent;
  withholdDeclined(frame.scope, transcript);
  shareTaintRule(frame);
  if (hooks.onInput.length > 0 || transcript.refusal !== undefined) await onInput(self);
  if (hooks.beforeRun.length > 0) await beforeRun(self);
  if (frame.thread.writes.doubts.size > 0 && self.isRoot) await reportSettled(self);
}

/** Makes the run's result of a turn's. Returns nothing if the agent has to take another turn first. */
async function conclude(self: AgentRun, scope: Scope, result: Result, next: TurnOutcome): Promise<Result | undefined> {
  const { frame, transcript } = self;
  const { hooks } = self.agent;
  // An answer is not final if the user has spoken since it was begun.
  if (transcript.isSteered) return undefined;
  if (self.hasPendingCalls && !(self.isRoot && frame.services.mayLeaveThread)) {
    // It has only one answer to give, so it waits for its calls.
    await self.background.anyEnded();
    return undefined;
  }
  // Middleware has seen a reply in `wrapModel`. Only a result that `afterTurn` has given is new to it.
  const final = next.result || hooks.onOutput.length === 0 ? result : await onOutput(hooks, frame, scope, result);
  if (hooks.afterRun.length > 0) await afterRun(self, scope, final);
  // The user may have spoken during those hooks too.
  if (transcript.isSteered) return undefined;
  const answer = { ...final, stopReason: stopReasonOf(self, scope, result) };
  if (!self.hasPendingCalls) return answer;
  return (await leaveThread(self, answer)) ? finishInBackground(self) : undefined;
}

/** Ends a run whose thread an operator has taken. Its background calls continue. */
async function stopForOperator(self: AgentRun, scope: Scope): Promise<Result> {
  const { transcript } = self;
  const result = { ...TAKEN_OVER, text: transcript.text };
  settle(scope, "taken-over", { kind: "mark" }, true);
  // No model answers a message now, but a run cannot leave its thread before it has taken in the last one.
  do if (transcript.steers.length > 0) note(scope, "model", "steer", transcript.steers.length);
  while (self.hasPendingCalls && !(await leaveThread(self, result)));
  return self.hasPendingCalls ? finishInBackground(self) : result;
}

/** The model was told that these writes may have happened, and is now told whether they did. */
async function reportSettled({ frame, agent }: AgentRun): Promise<void> {
  for (const doubt of await settledDoubts(frame)) {
    const { id, path, tool = stepInDoubt(path), inputs, decision } = doubt;
    const text = agent.prompts.settled(
      tool,
      asText(inputs.at(-1)),
      decision.happened === true,
      asText(decision.output),
    );
    settle(frame.scope, `settled/${id}`, { kind: "notice" }, text);
    closeDoubt(frame, doubt, true);
  }
}
