import { checkOptions } from "../../agent/checks.ts";
import { invalidOption } from "../../journal/errors.ts";
import { readHeader } from "../../journal/look-up.ts";
import type { Store } from "../../journal/store.ts";
import { headerOf, type Recording, record, subjectOf } from "../../replay/recording.ts";
import { openStore } from "../../runtime/create.ts";
import { defaultStore, type Location, withoutSecrets } from "../../stores/location.ts";
import { isMissing } from "../../stores/missing.ts";
import { callsIn } from "../calls.ts";
import type { Case } from "./case.ts";

/** Which runs become cases. */
export interface PastRunsOptions {
  /** Default `STEPWELL_STORE`, or `".stepwell/runs.db"`. */
  store?: Location | Store;
  /** The name of their agent. */
  agent?: string;
  /** These runs, in place of the latest. */
  runIds?: readonly string[];
  /** Default 50. */
  limit?: number;
}

/** The latest runs that are done, as cases that expect the same calls. The tools' results are played back, so none runs. */
export async function pastRuns(options: PastRunsOptions = {}): Promise<Case[]> {
  checkOptions(options, ["store", "agent", "runIds", "limit"], "pastRuns()");
  const { store: given = defaultStore(), agent, runIds, limit = 50 } = options;
  if (typeof given === "string" && (await isMissing(given)))
    throw invalidOption(`There is no store at ${withoutSecrets(given)}.`, withoutSecrets(given));
  const store = await openStore(given);
  try {
    if (runIds) return await Promise.all(runIds.map(async (id) => caseOf(await record(store, id))));
    const cases: Case[] = [];
    for (let after: string | undefined, isLast = false; !isLast; ) {
      const page = await store.runs({ agent, status: ["done"], newestFirst: true, after, limit: 100 });
      for (const { id, kind } of page) {
        if (cases.length >= limit) return cases;
        const { isCopy, fork } = await readHeader(store, id);
        const recording = kind !== "seed" && !isCopy && !fork && (await record(store, id));
        if (recording && !recording.runs.some(({ events }) => Object(events[0]).fork)) cases.push(caseOf(recording));
      }
      [after, isLast] = [page.at(-1)?.id, page.length < 100];
    }
    return cases;
  } finally {
    if (store !== given) await store.close();
  }
}

/** A run as a case. Its answer is `recorded`, and not `expected`: the same thing can be said in other words. */
export function caseOf(recording: Recording): Case {
  const { input = "", data, userId } = headerOf(recording);
  const { id, events } = subjectOf(recording);
  // What is handed to a sub-agent or a script is never worded the same twice. What that then calls counts instead.
  const handed = new Set(events.flatMap((event) => (event.type === "started" && event.meta?.runs ? event.path : [])));
  const calls = callsIn(events).flatMap(({ toolName, input, path, error }) =>
    /^(invalid_input|unknown_tool)$/.test(error?.code ?? "")
      ? []
      : handed.has(path)
        ? { toolName }
        : { toolName, input },
  );
  const { text, status = "paused" } = Object(events.findLast(({ type }) => /^run-(ended|paused)$/.test(type)));
  return { id, input, data, userId, recording, calls, recorded: text, status: status === "paused" ? status : "done" };
}
