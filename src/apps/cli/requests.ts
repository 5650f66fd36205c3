import { isOver } from "../../core/journal/events.ts";
import { findRequest, type Store } from "../../core/journal/store.ts";
import { loadRun } from "../../core/thread/checkpoint.ts";
import type { Run } from "../../index.ts";
import { createRuntime, type Decision, type Request } from "../../index.ts";
import { codeOf, messageOf, type StepwellError } from "../../util/errors.ts";
import { parseJson } from "../../util/json.ts";
import { currentUser, decisionOf } from "./decisions.ts";
import { EXIT, type Flags, nextCommand, usage } from "./flags.ts";
import { statusOf } from "./follow.ts";
import { resolveId, withExistingStore } from "./launch.ts";
import { resumeStored } from "./run.ts";
import { oneLine, printJson, say } from "./terminal.ts";
import { operatorCommands } from "./threads.ts";

/** The error codes that prevent this process from resuming a decided run. */
const CANNOT_RESUME_HERE = /^(agent_file_missing|agent_file_invalid|deps_missing|eval_run|key_missing|engine_missing)$/;

/** `stepwell approve`. */
export function approve([prefix = ""]: string[], flags: Flags): Promise<number> {
  const input = flags.input === undefined ? undefined : parseJson(flags.input);
  if (flags.input !== undefined && input === undefined)
    throw usage(`--input takes JSON, as in --input '{"amount": 20}'.`);
  return settle(prefix, flags, (request) => {
    if (["question", "in_doubt", "client_tool"].includes(request.kind)) throw needsAnswer(request, flags);
    if (Number(flags.revision ?? 0) !== (request.revision ?? 0))
      throw usage(
        `${request.revision ? `${oneLine(request.approvedBy?.[0], 100)} has edited the request` : "The request has no such revision"}. Read the current version with: ${nextCommand("inbox", flags)}`,
      );
    return { approve: true, always: flags.always, input, revision: request.revision ?? 0 };
  });
}

/** `stepwell deny`. */
export function deny([prefix = ""]: string[], flags: Flags): Promise<number> {
  return settle(prefix, flags, (request) => {
    if (request.kind === "in_doubt") throw needsAnswer(request, flags);
    return { approve: false, reason: flags.reason };
  });
}

/** `stepwell answer`. */
export function answer([prefix = "", ...words]: string[], flags: Flags): Promise<number> {
  return settle(prefix, flags, (request) => decisionOf(request, words.join(" ")));
}

function needsAnswer({ id, kind, question }: Request, flags: Flags): StepwellError {
  return usage(
    `That request needs an answer. It asks: ${oneLine(question, 1000)} Use: ${nextCommand(`answer ${id} ${kind === "in_doubt" ? "<yes or no>" : "<answer>"}`, flags)}`,
  );
}

/** The decision is recorded first, so that it stands even if the run's code cannot be loaded here. */
function settle(prefix: string, flags: Flags, decide: (request: Request) => Decision): Promise<number> {
  return withExistingStore(flags, async (store) => {
    const request = (await findRequest(store, await resolveId(store, "request", prefix))) as Request;
    const runtime = await createRuntime({ store });
    const decision = decide(request);
    const who = { by: flags.by ?? currentUser(), roles: flags.role === undefined ? undefined : [flags.role] };
    const { alreadyDecided } = await runtime.decide(request.id, { ...decision, note: flags.note, ...who });
    if (alreadyDecided) say(`Someone was first: ${oneLine(alreadyDecided, 500)}.`);
    const run = await runtime.get(request.runId);
    if (["in_doubt", "blocked", "escalation"].includes(request.kind) && isOver(run.status)) {
      if (flags.json) printJson(run);
      if (request.kind !== "escalation") say(`The decision is recorded. The run is ${run.status}.`);
      else if (await runtime.getTakeover(run.threadId))
        for (const line of ["An operator has the thread.", ...operatorCommands(run.threadId, flags)]) say(line);
      else say("The agent answers the next message.");
      return EXIT.done;
    }
    // A denial that the command was asked to make is no failure of the command.
    const exitStatus = (run: Run) =>
      "approve" in decision && !decision.approve && run.stopReason === "denied" ? EXIT.done : statusOf(run);
    return resumeIfAble(store, request.runId, flags, "decision", exitStatus);
  });
}

/** Continues a run that has just been given a decision or a signal, or says why this process cannot. */
export async function resumeIfAble(
  store: Store,
  runId: string,
  flags: Flags,
  what: "decision" | "signal",
  exitStatus = statusOf,
): Promise<number> {
  try {
    return await resumeStored(store, runId, flags, { retry: false }, exitStatus);
  } catch (error) {
    const code = codeOf(error) ?? "";
    if (!CANNOT_RESUME_HERE.test(code)) throw error;
    if (flags.json) printJson((await loadRun(store, runId)).toRun());
    if (code === "eval_run") {
      say(`The score is recorded. ${messageOf(error)}`);
      return EXIT.done;
    }
    say(`The ${what} is recorded, but this command cannot continue the run. ${oneLine(messageOf(error), 1000)}`);
    if (code === "deps_missing") return EXIT.paused;
    const hasFile = !/^agent_file/.test(code);
    say(
      `A worker will pick it up. To continue it yourself: ${nextCommand(`resume ${runId}${hasFile ? "" : " --agent <file>"}`, flags)}`,
    );
    return EXIT.paused;
  }
}
