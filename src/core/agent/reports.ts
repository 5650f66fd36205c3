// What a run does once its agent has answered and calls are left: it leaves the thread to later runs, and starts a new run
// to report each result.

import type { Json } from "../../util/json.ts";
import { awaitSignal } from "../call/signal.ts";
import { storeStep } from "../call/store-step.ts";
import type { Scope } from "../engine/scope.ts";
import { runEndedSignal } from "../journal/signals.ts";
import { allRuns, type Store } from "../journal/store.ts";
import type { Caps } from "../limits/limits.ts";
import { listed, WITHDRAWN } from "../thread/background.ts";
import { Ledger } from "../thread/ledger.ts";
import { CALL_REASONS, isIncomplete } from "../thread/outcome.ts";
import { settle } from "../thread/records.ts";
import type { CallReport, Grant, Result } from "../thread/values.ts";
import { RunView } from "../thread/view.ts";
import type { AgentRun } from "./agent-run.ts";
import { reportsAt, takeEnded } from "./background-news.ts";
import { afterRun } from "./hooks.ts";
import { failedCallReason } from "./stop-reason.ts";

/** The result of a run that was to report calls whose results the model already has. */
export const ALREADY_REPORTED: Result = { text: "", output: undefined, stopReason: "already-reported" };

/** Stands for the answer of a report that has given none. */
const UNREPORTED: Result = { text: "", output: undefined, stopReason: "unreported" };

/** How long a report waits for the one before it, in milliseconds. Calls that end meanwhile are reported together. */
const PATIENCE = 5000;

/** Takes the run's own agent into the background with its pending calls. False if the user has spoken first. */
export function leaveThread(self: AgentRun, answer: Result): Promise<boolean> {
  return self.frame.services.leaveThread(self.background.own.map(listed), answer);
}

/** The rest of a run that has left its thread. It has each result reported, and its own answer is the last report. */
export async function finishInBackground(self: AgentRun): Promise<Result> {
  await self.background.resume();
  const answers: Promise<Result>[] = [];
  for (let round = 1; ; round++) {
    const scope = self.frame.scope.at(`background/${round}`);
    if (!scope.lookUp("results")) {
      if (!self.hasPendingCalls) break;
      await self.background.anyEnded();
      if (answers.length > 0) await Promise.race([answers.at(-1), scope.sleep("patience", PATIENCE)]);
      await takeEnded(self, scope);
    }
    if (reportsAt(scope, "results").some(isNews)) answers.push(answerOf(self, scope, await startReport(self, scope)));
  }
  const result = resultOf(self, await Promise.all(answers));
  // A run that was moved has not answered until now.
  const { scope } = self.frame;
  if (!scope.execution.journal.state.background?.answer && result.text)
    await afterRun(self, scope.at("background"), result);
  return result;
}

/** The model knows of a call that it has withdrawn, unless a write of it may have happened. */
const isNews = ({ error }: CallReport) => error?.code !== WITHDRAWN || error.unsure;

/** The result of a run whose reports have given these answers. If none has given any, its own answer stands, as incomplete. */
function resultOf(self: AgentRun, answers: Result[]): Result {
  const { text = "", answer: own } = self.frame.scope.execution.journal.state.background ?? {};
  const given = answers.filter(({ stopReason }) => stopReason !== UNREPORTED.stopReason);
  const stopReason = answers.length > 0 ? UNREPORTED.stopReason : "withdrawn";
  const result = given.at(-1) ?? { text, output: (own as Result | undefined)?.output, stopReason };
  return { ...result, stopReason: failedCallReason(self) ?? given.find(isIncomplete)?.stopReason ?? result.stopReason };
}

/** A run that reports, and what it may spend of the limits of the run that has started it. */
interface StartedReport {
  runId: string;
  grant: Grant;
}

/** Starts a run that reports. It is granted all that is left of this run's limits or, while other calls need some too, half. */
async function startReport(self: AgentRun, scope: Scope): Promise<StartedReport> {
  const { limiter, services } = self.frame;
  const { time, ...left } = limiter.unreserved();
  const half = (amount: number, name: string) => (name === "usd" ? amount / 2 : Math.ceil(amount / 2));
  settle(scope, "grant", { kind: "grant" }, self.hasPendingCalls ? mapGrant(left, half) : left);
  // An earlier execution may have granted another amount.
  const grant = scope.lookUp("grant")?.outcome?.value as Grant;
  const limits: Caps = { ...grant, ...(time !== undefined && { time }) };
  // The key makes it safe to repeat, and it changes nothing outside the store, so a fork or an eval does it too.
  return { runId: await storeStep(scope, "report", "report", () => services.createReport(scope.path, limits)), grant };
}

/** Waits for a report's end, and takes back what it has not used of its grant. */
async function answerOf({ frame }: AgentRun, scope: Scope, { runId, grant }: StartedReport): Promise<Result> {
  if (!scope.lookUp("reported")?.outcome) frame.services.wake(runId);
  await awaitSignal(frame, scope, "reported", { name: runEndedSignal(runId) });
  const { store } = scope.execution.journal;
  const read = async () => {
    const report = await RunView.read(store, runId);
    const isEmpty = report.run.stopReason === ALREADY_REPORTED.stopReason;
    const reporter = isEmpty ? await reporterOf(store, report, reportsAt(scope, "results").filter(isNews)) : report;
    const result = reporter ? answerIn(reporter) : UNREPORTED;
    // What became of the other run's own calls says nothing of this run's.
    const stopReason = isEmpty && CALL_REASONS.includes(result.stopReason) ? undefined : result.stopReason;
    return { result: { ...result, stopReason }, used: usedBy(report) };
  };
  const { result, used } = await storeStep(scope, "answer", "report", read);
  const refund = mapGrant(grant, (amount, name) => (used[name] ?? 0) - amount);
  settle(scope, "refund", { kind: "grant" }, refund);
  return result;
}

const mapGrant = (grant: Grant, change: (amount: number, name: keyof Grant) => number): Grant =>
  Object.fromEntries(Object.entries(grant).map(([name, amount]) => [name, change(amount, name as keyof Grant)]));

/** The run that received the results of some calls before their own report could deliver them, as when the calls of two runs end together. */
async function reporterOf(
  store: Store,
  { id: after, header }: RunView,
  calls: CallReport[],
): Promise<RunView | undefined> {
  const { threadId, agent, reportFor } = header;
  const isOfCalls = ({ id }: CallReport) => calls.some((call) => call.id === id);
  // Another agent's answer would not have this one's type.
  for await (const { id } of allRuns(store, { threadId, agent, after, newestFirst: true })) {
    if (id === reportFor) break;
    const view = await RunView.read(store, id);
    const hasHeard = view.records.some(
      (record) => record.type === "ended" && record.kind === "background" && record.value?.reports.some(isOfCalls),
    );
    if (hasHeard) return view;
  }
  return undefined;
}

function answerIn({ run: { status, text, output, stopReason } }: RunView): Result {
  return status === "done" && stopReason !== "taken-over" ? { text, output: output as Json, stopReason } : UNREPORTED;
}

/** What a run that reports has used of its grant. */
function usedBy(view: RunView): Grant {
  const ledger = new Ledger();
  for (const record of view.records) ledger.apply(record);
  const { turns, calls, grantedCalls, tokens, usd } = ledger.of(undefined);
  return { turns, toolCalls: calls.length + grantedCalls, tokens, usd };
}
