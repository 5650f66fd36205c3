import {
  type Breakdown,
  type Config,
  childOf,
  type Definition,
  FORMAT,
  type JournalEvent,
  RunView,
  readHeader,
  readRuns,
  type Setup,
  type Spending,
} from "../../extend.ts";
import type { Model, Store } from "../../index.ts";
import { batchName } from "../../util/format.ts";
import { dryRun } from "./dry-run.ts";

/** An agent's five blocks, as a journal has them. */
export type Profile = Partial<Setup> & { config?: Config };

/** What a store knows of an agent. */
export interface History {
  /** The latest run that it was part of, and how it was set up there. */
  runId: string;
  header: RunView["header"];
  profile: Profile;
  /** The usage of each turn, for each of the latest times that it ran. */
  turns: Spending[][];
}

/** How many of a root agent's runs are looked at. */
const RECENT = 20;

/** By name, what the latest runs of an agent or a workflow say of it and of the agents inside it. */
export async function historyOf(store: Store, { name, aliases }: Definition): Promise<Map<string, History>> {
  const found = new Map<string, History>();
  const pages = await Promise.all(
    [name, ...aliases]
      .flatMap((agent) => [agent, batchName(agent)])
      .map((agent) => store.runs({ agent, newestFirst: true, limit: 50 * RECENT })),
  );
  let read = 0;
  for (const run of pages.flat().sort((a, b) => b.createdAt - a.createdAt)) {
    const header = await readHeader(store, run.id);
    if (header.isCopy || header.fork) continue;
    if (read++ === RECENT) break;
    // A note only holds what is new in its thread.
    const runs = found.has(name) ? [{ id: run.id, events: await store.read(run.id) }] : await readRuns(store, run.id);
    const scopes = agentsIn(
      name,
      runs.map((each) => new RunView(each)),
    );
    for (const { name, profile, turns } of scopes) {
      if (found.has(name)) found.get(name)?.turns.push(...turns);
      else if (profile.model) found.set(name, { runId: run.id, header, profile, turns });
    }
  }
  return found;
}

/** The setup and the turns of the agent in each scope of some runs. `name` is that of the runs' own agent. */
function agentsIn(name: string, runs: readonly RunView[]) {
  const scopes = new Map<string | undefined, Pick<History, "profile" | "turns"> & { name: string }>();
  scopes.set(undefined, { name, profile: {}, turns: [] });
  for (const run of runs) {
    const turnPaths = new Set(run.started("model").map(({ path }) => path));
    scopes.get(undefined)?.turns.push([]);
    for (const record of run.records) {
      if (record.type === "started") {
        const child = childOf(record);
        if (child) scopes.set(record.path, { name: child.name, profile: {}, turns: [[]] });
      } else if (record.type === "spent" && turnPaths.has(record.path))
        scopes.get(record.scope)?.turns.at(-1)?.push(record.usage);
    }
    for (const { scope, value } of run.notes("setup")) Object.assign(scopes.get(scope)?.profile ?? {}, value);
  }
  return scopes.values();
}

/** An agent as its first request would have it today, for the same user and data as a past run. Throws what would stop that. */
export async function profileOf(
  definition: Definition,
  model: Model | undefined,
  like: RunView["header"] | undefined,
): Promise<{ profile: Profile; context: Breakdown }> {
  const header = {
    threadId: "check",
    agent: definition.name,
    kind: "agent",
    input: "…",
    tenantId: like?.tenantId,
    userId: like?.userId ?? "user",
    data: like?.data,
  };
  const created: JournalEvent = { type: "run-created", format: FORMAT, ...header, at: like?.at ?? Date.now() };
  const { run, added, next, needsDeps } = await dryRun(definition, [{ id: "check", events: [created] }], {
    model,
    skipsHooks: true,
  });
  if (!next[0]) throw new Error(run.error?.message ?? "The agent makes no model request.");
  if (needsDeps) throw new Error("The request depends on deps.");
  return {
    profile: Object.assign({}, ...added.notes("setup").map(({ value }) => value)),
    context: next[0].options.input as Breakdown,
  };
}
