import { type AgentOptions, agent, StepwellError } from "../../index.ts";
import { codeOf } from "../../util/errors.ts";
import { clip } from "../../util/text.ts";
import type { MemoryAccess, OwnerOptions, RelateOptions, RememberOptions } from "./entry.ts";
import { type Entry, normalizeName, tenantOf } from "./entry.ts";
import { CONSOLIDATE, formatEntry } from "./prompts.ts";

/** Whose episodes to consolidate, and with which model. */
export interface ConsolidateOptions extends OwnerOptions {
  model?: AgentOptions["model"];
  signal?: AbortSignal;
}

/** The episodes that are yet to be distilled. What is made `from` entries is refused if one of those has been deleted. */
export interface Backlog {
  next(limit: number): Promise<Entry[]>;
  remember(fields: RememberOptions, from: readonly Entry[]): Promise<Entry>;
  relate(fields: RelateOptions, from: readonly Entry[]): Promise<Entry>;
  done(ids: string[]): Promise<void>;
}

/** The most episodes that one fact is made of. */
export const EPISODES_AT_ONCE = 12;

/** How much one request reads, so that a small model can take it. */
const BATCH = { episodes: EPISODES_AT_ONCE, characters: 8000, facts: 30 };

/** The most facts, and the most relations, in one answer. Without a bound, a small model can continue listing until it is cut off. */
const MAX_ITEMS = 40;

const text = { type: "string", maxLength: 200 } as const;
const outputSchema = {
  type: "object",
  properties: {
    facts: {
      type: "array",
      maxItems: MAX_ITEMS,
      items: {
        type: "object",
        properties: { key: text, text: { type: "string", maxLength: 1000 } },
        required: ["key", "text"],
        additionalProperties: false,
      },
    },
    relations: {
      type: "array",
      maxItems: MAX_ITEMS,
      items: {
        type: "object",
        properties: { from: text, relation: text, to: text },
        required: ["from", "relation", "to"],
        additionalProperties: false,
      },
    },
  },
  required: ["facts", "relations"],
  additionalProperties: false,
} as const;

/** Distils episodes batch by batch. A batch that fails stays in the backlog, so the next call continues with it. */
export async function consolidate(
  memory: MemoryAccess,
  options: ConsolidateOptions,
  backlog: Backlog,
): Promise<Entry[]> {
  const [{ userId, model, signal }, tenantId] = [options, tenantOf(options)];
  const owner = { tenantId: tenantId ?? null, userId };
  const distiller = agent({ name: "distiller", model, instructions: CONSOLIDATE, outputSchema });
  const saved = new Map<string, Entry>();
  for (;;) {
    const episodes = batchOf(await backlog.next(BATCH.episodes));
    const at = episodes.reduce((latest, episode) => Math.max(latest, episode.at), -Infinity);
    if (episodes.length === 0) return [...saved.values()];

    const episodeText = clip(episodes.map(formatEntry).join("\n"), 2 * BATCH.characters);
    const known = await memory.list({ ...owner, kind: "semantic" });
    // Without the episodes' dates, which would favour the facts of those days over the older ones that they may correct.
    const query = episodes.map(({ text }) => text).join("\n");
    const shown =
      known.length <= BATCH.facts
        ? known
        : await memory.recall({ ...owner, query, kind: "semantic", limit: BATCH.facts });
    const { output, error, status } = await distiller.run(
      `Known facts:\n${shown.map(formatEntry).join("\n") || "none"}\n\nEpisodes:\n${episodeText}`,
      { tenantId, signal },
    );
    if (!output)
      throw new StepwellError(
        error?.code ?? "consolidation_failed",
        `The episodes were not consolidated: ${error?.message ?? `the run is ${status}.`}`,
      );

    const entries = await saveAll(output, { owner, at, episodes, known, shown }, backlog).catch(
      ignoring("memory_deleted"),
    );
    // After a deletion, what is left of the batch is read again.
    if (!entries) continue;
    for (const entry of entries) saved.set(entry.id, entry);
    await backlog.done(episodes.map(({ id }) => id));
  }
}

/** What the model has read for one batch. `at` is the time of its last episode. */
type Batch = { owner: OwnerOptions; at: number } & Record<"episodes" | "known" | "shown", Entry[]>;
type Distilled = { facts: Record<"key" | "text", string>[]; relations: Record<"from" | "relation" | "to", string>[] };

async function saveAll(
  { facts, relations }: Distilled,
  { owner, at, episodes, known, shown }: Batch,
  backlog: Backlog,
): Promise<Entry[]> {
  const read = [...episodes, ...shown];
  const common = { ...owner, at, threadId: episodes[0]?.threadId, untrusted: read.some((entry) => entry.untrusted) };
  const saved: Entry[] = [];
  for (const [name, { key, text }] of new Map(
    facts.filter(isComplete).map((fact) => [normalizeName(fact.key), fact]),
  )) {
    const old = known.find((entry) => entry.key !== undefined && normalizeName(entry.key) === name);
    // A fact that is newer than these episodes, or that changed while the model was reading, is a correction of them.
    if (old && old.at > at) continue;
    const entry = await backlog
      .remember({ ...common, key, text, version: old?.version ?? 0 }, read)
      .catch(ignoring("memory_conflict"));
    if (entry) saved.push(entry);
  }
  for (const { from, relation, to } of relations.filter(isComplete))
    saved.push(await backlog.relate({ ...common, from, relation, to }, read));
  return saved;
}

/** The first episodes, as far as they fit and are of one thread, so that each fact can be deleted with its thread. */
function batchOf(episodes: Entry[]): Entry[] {
  let size = 0;
  const end = episodes.findIndex(({ text, threadId }, index) => {
    size += text.length;
    return index > 0 && (size > BATCH.characters || threadId !== episodes[0]?.threadId);
  });
  return end < 0 ? episodes : episodes.slice(0, end);
}

const isComplete = (item: Record<string, string>) => Object.values(item).every((value) => value.trim());

const ignoring =
  (code: string) =>
  (error: unknown): undefined => {
    if (codeOf(error) !== code) throw error;
  };
