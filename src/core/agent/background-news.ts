// Tells a model, before a turn, which of its background calls have ended and what the others wait for.

import { storeStep } from "../call/store-step.ts";
import type { Scope } from "../engine/scope.ts";
import { ownReport, STATES } from "../thread/background.ts";
import { transcriptPrompts } from "../thread/prompts.ts";
import { settle } from "../thread/records.ts";
import type { BackgroundNews, CallReport } from "../thread/values.ts";
import type { AgentRun } from "./agent-run.ts";
import { readNews } from "./earlier-calls.ts";
import { BACKGROUND_TOOLS } from "./own-tools.ts";

/** Adds what is new of an agent's background calls to its prompt, before a turn. */
export async function hearOfCalls(self: AgentRun, scope: Scope, turn: number): Promise<void> {
  // A request that has begun is sent again as it was.
  if (scope.lookUp("model")) return;
  if (self.hasPendingCalls) await takeEnded(self, scope);
  const hasWaited = self.transcript.turns.at(-1)?.calls.some(({ toolName }) => toolName === BACKGROUND_TOOLS.wait);
  if (turn === 1 || hasWaited) await hearOfEarlierCalls(self, scope, hasWaited === true);
}

/** For a run that has been started to report: whether there is anything that the model has not been told. */
export async function hasReports(self: AgentRun): Promise<boolean> {
  const scope = self.frame.scope.at("turn/1");
  await hearOfEarlierCalls(self, scope, true);
  return reportsAt(scope, "earlier").length > 0;
}

/** The reports that the step with this key holds. */
export const reportsAt = (scope: Scope, key: string): CallReport[] =>
  (scope.lookUp(key)?.outcome?.value as BackgroundNews | undefined)?.reports ?? [];

/** Records the reports of the run's own calls that have ended, as the step "results". Which those are depends on timing, so that is recorded too. */
export async function takeEnded(self: AgentRun, scope: Scope): Promise<void> {
  if (scope.lookUp("results")) return;
  const { own } = self.background;
  const { value: ids } = await scope.memo("ended", () =>
    own.flatMap(({ part, outcome }) => (outcome ? part.toolCallId : [])),
  );
  const ended = own.filter(({ part }) => ids?.includes(part.toolCallId));
  if (ended.length === 0) return;
  await Promise.all(ended.map((call) => self.background.ended(call)));
  const reports = ended.map(ownReport);
  await self.frame.loader.files(reports);
  settle(scope, "results", { kind: "background" }, { reports });
}

async function hearOfEarlierCalls(
  { transcript, frame, agent }: AgentRun,
  scope: Scope,
  isWanted: boolean,
): Promise<void> {
  const calls = [...transcript.background.values()].filter(({ isOwn }) => !isOwn);
  if (calls.length === 0 || scope.lookUp("earlier")?.outcome) return;
  const told = calls.map(({ waitsFor }) => waitsFor);
  await storeStep(scope, "earlier", "background", () => readNews(frame, calls, isWanted));
  const changes = calls
    .filter(({ part, waitsFor }, index) => transcript.background.has(part.toolCallId) && waitsFor !== told[index])
    .map(({ part, waitsFor }) => agent.prompts.stillPending(part.toolCallId, part.toolName, STATES[waitsFor]));
  if (changes.length > 0)
    settle(
      scope,
      "earlier/notice",
      { kind: "notice", meta: { of: "background" } },
      transcriptPrompts.callStatus(changes),
    );
}
