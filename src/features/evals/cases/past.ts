import {
  checkTenantId,
  defaultStore,
  isMissing,
  type Location,
  openStore,
  RunView,
  readHeader,
  tenantStore,
  withoutSecrets,
} from "../../../extend.ts";
import type { Store } from "../../../index.ts";
import { invalidOption } from "../../../util/errors.ts";
import { checkOptions } from "../../../util/options.ts";
import { type Recording, record, subjectOf } from "../../replay/recording.ts";
import { isAppCall } from "../run-facts.ts";
import type { Case } from "./case.ts";

/** Which runs become cases. */
export interface PastRunsOptions {
  /** Default `STEPWELL_STORE`, or `".stepwell/runs.db"`. */
  store?: Location | Store;
  /** The name of the agent whose runs are used. */
  agent?: string;
  /** Only this tenant's runs. */
  tenantId?: string;
  /** The ids of the runs to use instead of the latest runs. */
  runIds?: readonly string[];
  /** Default 50. */
  limit?: number;
}

/**
 * The latest runs that are done, as cases that expect the same calls. The tools' results are replayed, so no tool is
 * executed.
 */
export async function pastRuns(options: PastRunsOptions = {}): Promise<Case[]> {
  checkOptions(options, ["store", "agent", "tenantId", "runIds", "limit"], "pastRuns()");
  const { store: given = defaultStore(), agent, tenantId, runIds, limit = 50 } = options;
  checkTenantId(tenantId);
  if (typeof given === "string" && (await isMissing(given)))
    throw invalidOption(`There is no store at ${withoutSecrets(given)}.`, withoutSecrets(given));
  const opened = await openStore(given);
  const store = tenantStore(opened, tenantId);
  try {
    if (runIds) return await Promise.all(runIds.map(async (id) => caseOf(await record(store, id))));
    const cases: Case[] = [];
    // A trial would make the calls of a run's reports too, and the run's recording lacks them.
    const continued = new Set<string>();
    for (let after: string | undefined, isLast = false; !isLast; ) {
      const page = await store.runs({ agent, status: ["done"], newestFirst: true, after, limit: 100 });
      for (const { id, kind } of page) {
        if (cases.length >= limit) return cases;
        const { isCopy, fork, reportFor } = await readHeader(store, id);
        if (reportFor && (await RunView.read(store, id)).calls.some(isAppCall)) continued.add(reportFor);
        if (continued.has(id)) continue;
        // A report answers no input, and no agent has made a run of any other kind.
        if ((kind !== "agent" && kind !== "workflow") || reportFor || isCopy || fork) continue;
        const recording = await record(store, id);
        const isAnswered = new RunView(subjectOf(recording)).run.stopReason !== "taken-over";
        if (isAnswered && !recording.runs.some((run) => new RunView(run).header.fork)) cases.push(caseOf(recording));
      }
      [after, isLast] = [page.at(-1)?.id, page.length < 100];
    }
    return cases;
  } finally {
    if (opened !== given) await opened.close();
  }
}

/** A run as a case. Its answer is `recorded`, and not `expected`: the same thing can be said in other words. */
export function caseOf(recording: Recording): Case {
  const view = new RunView(subjectOf(recording));
  const { input = "", data, tenantId, userId } = view.header;
  const calls = view.calls
    .filter((call) => isAppCall(call) && !/^(invalid_input|unknown_tool)$/.test(call.error?.code ?? ""))
    // What is handed to a sub-agent or a script is never worded the same twice. What that then calls counts instead.
    .map(({ toolName, input, isDelegated }) => (isDelegated ? { toolName } : { toolName, input }));
  const stop = view.records.findLast((record) => record.type === "run-ended" || record.type === "run-paused");
  const status = stop?.type === "run-ended" ? "done" : "paused";
  return { id: view.id, input, data, tenantId, userId, recording, calls, recorded: stop?.text, status };
}
