import type { Definition } from "../agent/frame.ts";
import type { Breakdown } from "../agent/gauge.ts";
import type { Config, Setup, SetupNote } from "../context/transcript.ts";
import type { Model } from "../index.ts";
import { FORMAT, type JournalEvent, type RunHeader } from "../journal/events.ts";
import { readHeader } from "../journal/look-up.ts";
import type { Store } from "../journal/store.ts";
import type { Spending } from "../journal/usage.ts";
import { batchName } from "../journal/words.ts";
import { readThread } from "../runtime/copy.ts";
import { dryRun } from "./dry-run.ts";

/** An agent's five blocks, as a journal has them. */
export type Profile = Partial<Setup> & { config?: Config };

/** What a store knows of an agent. */
export interface Past {
  /** The latest run that it was part of, and how it was set up there. */
  runId: string;
  header: RunHeader;
  profile: Profile;
  /** The requests of its latest activations, each in order. */
  turns: Spending[][];
}

/** How many of a root agent's runs are looked at. */
const RECENT = 20;

const setupIn = (event: JournalEvent) =>
  event.type === "noted" && event.kind === "setup" ? (event.value as SetupNote) : undefined;

/** By name, what the latest runs of an agent or a workflow say of it and of the agents inside it. */
export async function pastOf(store: Store, { name, aliases }: Definition): Promise<Map<string, Past>> {
  const found = new Map<string, Past>();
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
    const runs = found.has(name) ? [{ events: await store.read(run.id) }] : await readThread(store, run);
    const scopes = new Map<string | undefined, Omit<Past, "runId" | "header"> & { name: string }>();
    scopes.set(undefined, { name, profile: {}, turns: [] });
    for (const event of runs.flatMap(({ events }) => events)) {
      if (event.type === "started" && event.meta?.name)
        scopes.set(event.path, { name: String(event.meta.name), profile: {}, turns: [[]] });
      const own = scopes.get(Object(event).scope);
      if (event.type === "run-created") own?.turns.push([]);
      if (event.type === "spent" && event.path.endsWith("/model")) own?.turns.at(-1)?.push(event.usage);
      Object.assign(own?.profile ?? {}, setupIn(event));
    }
    for (const { name, profile, turns } of scopes.values()) {
      if (found.has(name)) found.get(name)?.turns.push(...turns);
      else if (profile.model) found.set(name, { runId: run.id, header, profile, turns });
    }
  }
  return found;
}

/** An agent as its first request would have it today, for the same user and data as a past run. Throws what would stop that. */
export async function profileOf(
  definition: Definition,
  model: Model | undefined,
  like: RunHeader | undefined,
): Promise<{ profile: Profile; context: Breakdown }> {
  const header = {
    threadId: "check",
    agent: definition.name,
    kind: "agent",
    input: "…",
    userId: like?.userId ?? "user",
    data: like?.data,
  };
  const created: JournalEvent = { type: "run-created", format: FORMAT, ...header, at: Object(like).at ?? Date.now() };
  const { run, events, next, needsDeps } = await dryRun(definition, [{ id: "check", events: [created] }], {
    model,
    skipsHooks: true,
  });
  if (!next[0]) throw new Error(run.error?.message ?? "It makes no request.");
  if (needsDeps) throw new Error("It is made from them.");
  return { profile: Object.assign({}, ...events.map(setupIn)), context: next[0].options.input as Breakdown };
}
