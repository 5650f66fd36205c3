// How the results of background calls reach the model: before a turn of the run that made them or, once that run has
// left its thread, in a new run that reports for it.

import { toError } from "../../util/errors.ts";
import type { Json } from "../../util/json.ts";
import { awaitSignal } from "../call/signal.ts";
import type { Scope } from "../engine/scope.ts";
import { runEndedSignal } from "../journal/signals.ts";
import type { Caps } from "../limits/limits.ts";
import { ownReport, STATES, WITHDRAWN } from "../thread/background.ts";
import { Ledger } from "../thread/ledger.ts";
import { isIncomplete } from "../thread/outcome.ts";
import { settle } from "../thread/records.ts";
import type { BackgroundNews, Grant, Result } from "../thread/values.ts";
import { RunView } from "../thread/view.ts";
import type { AgentRun } from "./agent-run.ts";
import { readNews } from "./earlier-calls.ts";
import { BACKGROUND_TOOLS } from "./own-tools.ts";
import { failedCallReason } from "./stop-reason.ts";

/** The result of a run that was to report calls of which the model has heard already. */
export const UNREPORTED: Result = { text: "", output: undefined, stopReason: "unreported" };

/** How long a report waits for the one before it, in milliseconds. Calls that end meanwhile are reported together. */
const PATIENCE = 5000;

/** Adds what is new of an agent's background calls to its prompt, before a turn. */
export async function hearOfCalls(self: AgentRun, scope: Scope, turn: number): Promise<void> {
  // A request that has begun is sent again as it was.
  if (scope.lookUp("model")) return;
  if (self.hasPendingCalls) await takeEnded(self, scope);
  const hasWaited = self.transcript.turns.at(-1)?.calls.some(({ toolName }) => toolName === BACKGROUND_TOOLS.wait);
  if (turn === 1 || hasWaited) await hearOfEarlierCalls(self, scope, hasWaited === true);
}

/** For a run that has been started to report: whether there is anything that the model has not heard. */
export async function hasReports(self: AgentRun): Promise<boolean> {
  const scope = self.frame.scope.at("turn/1");
  await hearOfEarlierCalls(self, scope, true);
  return reportsAt(scope, "earlier").length > 0;
}

const reportsAt = (scope: Scope, key: string) =>
  (scope.lookUp(key)?.outcome?.value as BackgroundNews | undefined)?.reports ?? [];

/** Which calls have ended by now depends on timing, so it is recorded. */
async function takeEnded(self: AgentRun, scope: Scope): Promise<void> {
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
  await readStep(scope, "earlier", "background", () => readNews(frame, calls, isWanted));
  const changes = calls
    .filter(({ part, waitsFor }, index) => transcript.background.has(part.toolCallId) && waitsFor !== told[index])
    .map(({ part, waitsFor }) => agent.prompts.stillPending(part.toolCallId, part.toolName, STATES[waitsFor]));
  if (changes.length > 0) settle(scope, "earlier/notice", { kind: "notice" }, changes.join("\n"));
}

/** A step that uses only the store. If the store fails, the run crashes, as it does for a commit. */
async function readStep<T>(
  scope: Scope,
  key: string,
  kind: "background" | "report",
  work: () => Promise<T>,
): Promise<T> {
  const options = { kind, effect: "read", lazy: true } as const;
  const { value, error } = await scope.step(key, { options, work: () => scope.execution.useStore(work) });
  if (error) throw toError(error);
  return value as T;
}

/** Takes the run's own agent into the background with its pending calls, if it has any. */
export async function leaveThread(self: AgentRun, answer: Result): Promise<"left" | "steered" | "nothing pending"> {
  if (!self.hasPendingCalls) return "nothing pending";
  const calls = self.background.own.map(({ part, path }) => ({
    toolCallId: part.toolCallId,
    tool: part.toolName,
    path,
  }));
  return (await self.frame.services.leaveThread(calls, answer)) ? "left" : "steered";
}

/** The rest of a run that has left its thread. It has each result reported, and its own answer is the last report. */
export async function finishInBackground(self: AgentRun): Promise<Result> {
  const { scope: root } = self.frame;
  const reports: Promise<Result>[] = [];
  for (let number = 1; ; number++) {
    const scope = root.at(`background/${number}`);
    if (!scope.lookUp("results")) {
      if (!self.hasPendingCalls) break;
      await self.background.anyEnded();
      if (reports.length > 0) await Promise.race([reports.at(-1), scope.sleep("patience", PATIENCE)]);
      await takeEnded(self, scope);
    }
    const ended = reportsAt(scope, "results");
    if (ended.some(({ error }) => error?.code !== WITHDRAWN || error.unsure))
      reports.push((await report(self, scope)).result);
  }

  const results = await Promise.all(reports);
  const { text, answer } = root.execution.journal.state.background ?? {};
  const own = answer as Result | undefined;
  const last = results.findLast(({ stopReason }) => stopReason !== UNREPORTED.stopReason);
  const result = last ?? { text: text ?? "", output: own?.output, stopReason: results[0]?.stopReason ?? "withdrawn" };
  return {
    ...result,
    stopReason:
      failedCallReason(self) ??
      results.find((each) => each.stopReason !== UNREPORTED.stopReason && isIncomplete(each))?.stopReason ??
      result.stopReason,
  };
}

/** Starts a run that reports. It spends from this run's limits: all that is left or, while other calls need some too, half. */
async function report(self: AgentRun, scope: Scope): Promise<{ result: Promise<Result> }> {
  const { frame } = self;
  const { store } = scope.execution.journal;
  const { time, ...left } = frame.limiter.unreserved();
  const share = (amount: number, name: string) =>
    self.hasPendingCalls ? (name === "usd" ? amount / 2 : Math.ceil(amount / 2)) : amount;
  settle(scope, "grant", { kind: "grant" }, mapGrant(left, share));
  const grant = scope.lookUp("grant")?.outcome?.value as Grant;
  const limits: Caps = { ...grant, ...(time !== undefined && { time }) };
  // The key makes it safe to repeat, and it changes nothing outside the store, so a fork or an eval does it too.
  const runId = await readStep(scope, "report", "report", () => frame.services.createReport(scope.path, limits));

  async function finish(): Promise<Result> {
    if (!scope.lookUp("reported")?.outcome) frame.services.wake(runId);
    await awaitSignal(frame, scope, "reported", { name: runEndedSignal(runId) });
    const { result, used } = await readStep(scope, "answer", "report", async () =>
      endOf(await RunView.read(store, runId)),
    );
    settle(
      scope,
      "refund",
      { kind: "grant" },
      mapGrant(grant, (amount, name) => (used[name] ?? 0) - amount),
    );
    return result;
  }
  return { result: finish() };
}

const mapGrant = (grant: Grant, change: (amount: number, name: keyof Grant) => number): Grant =>
  Object.fromEntries(Object.entries(grant).map(([name, amount]) => [name, change(amount, name as keyof Grant)]));

/** What a run that reports has answered and used. */
function endOf(view: RunView): { result: Result; used: Grant } {
  const ledger = new Ledger();
  for (const record of view.records) ledger.apply(record);
  const { turns, calls, grantedCalls, tokens, usd } = ledger.of(undefined);
  const { status, text, output, stopReason } = view.run;
  const isAnswered = status === "done" && stopReason !== "taken-over";
  return {
    result: isAnswered ? { text, output: output as Json, stopReason } : UNREPORTED,
    used: { turns, toolCalls: calls.length + grantedCalls, tokens, usd },
  };
}
