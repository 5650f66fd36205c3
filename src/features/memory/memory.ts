import {
  all,
  checkTenantId,
  currentRunIn,
  defaultStore,
  type EmbedderSource,
  embedder,
  keptIn,
  type Location,
  memoriesOf,
  openPart,
  placeOf,
  REPLACED,
  rewindMemory,
  trackSteps,
  watchDeletion,
} from "../../extend.ts";
import { type Middleware, StepwellError } from "../../index.ts";
import { type Duration, toMillis } from "../../util/duration.ts";
import { invalidOption } from "../../util/errors.ts";
import { checkOptions, pageSize } from "../../util/options.ts";
import { checkReranker, type Reranker } from "../../util/search/reranker.ts";
import { assignTenant } from "./assign-tenant.ts";
import { type BrowseOptions, browse } from "./browse.ts";
import { type ConsolidateOptions, consolidate } from "./consolidate.ts";
import type {
  ForgetOptions,
  ListOptions,
  MemoryAccess,
  Recalled,
  RecallOptions,
  RelatedOptions,
  RelateOptions,
} from "./entry.ts";
import {
  checkKind,
  type Entry,
  KINDS,
  type OnDelete,
  type Owner,
  type OwnerOptions,
  ownerKey,
  ownerOf,
  type RememberOptions,
  requireText,
  tenantOf,
  toDraft,
} from "./entry.ts";
import {
  EntryTable,
  entityOf,
  entriesSchema,
  nameOf,
  ofUser,
  relationNameOf,
  searchTextOf,
  type Where,
} from "./entry-table.ts";
import { episodesBehind, originsOf } from "./episodes.ts";
import { type ExamplesOptions, examplesFor } from "./examples.ts";
import { type MemoryMiddlewareOptions, middlewareFor } from "./middleware.ts";
import { type Ranking, recall } from "./recall.ts";
import { spaceOf, TextIndex } from "./text-index.ts";

/** Where memory is kept, and how it is ranked. */
export interface MemoryOptions {
  /**
   * Where memory is kept, in the same form as a runtime's `store`. Both may use the same store. Default
   * `STEPWELL_STORE`, or `".stepwell/runs.db"`.
   */
  store?: Location;
  /** Adds semantic search. */
  embedder?: EmbedderSource;
  /** Reads the best matches of each query, and decides their relevance. */
  reranker?: Reranker;
  /** Discards the vectors that another embedder made. They are recomputed when they are needed. */
  reindex?: boolean;
  /** The weight of each factor in a score. Default 0.8, 0.1 and 0.1. */
  weights?: { relevance?: number; recency?: number; importance?: number };
  /** The age at which an entry's recency score is halved. Default 30 days. */
  halfLife?: Duration;
}

const json = JSON.stringify;
const MAX_RELATIONS = 200;

/** Opens long-term memory. */
export async function openMemory(options: MemoryOptions = {}): Promise<Memory> {
  checkOptions(options, ["store", "embedder", "reranker", "reindex", "weights", "halfLife"], "openMemory()");
  checkOptions(options.weights ?? {}, ["relevance", "recency", "importance"], "the weights of a memory");
  const weights = { relevance: 0.8, recency: 0.1, importance: 0.1, ...options.weights };
  if (!Object.values(weights).every((weight) => weight >= 0 && weight < Infinity))
    throw invalidOption("A weight must be a number of at least 0.", weights);
  checkReranker(options.reranker);
  const halfLife = toMillis(options.halfLife ?? "30d", "A memory's halfLife") || 1;
  const ranking = { ...weights, halfLife, reranker: options.reranker };
  const model = embedder(options.embedder);
  trackSteps();
  const store = options.store ?? defaultStore();
  return openPart(store, "memory", entriesSchema, async (part) => {
    return new Memory(
      new EntryTable(part, await TextIndex.open(part, "memories", model, options.reindex)),
      ranking,
      placeOf(store),
    );
  });
}

/** Long-term memory for each user. Make one with `openMemory()`. */
export class Memory implements MemoryAccess {
  readonly #entries: EntryTable;
  readonly #ranking: Ranking;
  readonly #onDelete: OnDelete;

  constructor(entries: EntryTable, ranking: Ranking, place: unknown) {
    this.#onDelete = keptIn(
      place,
      ({ tenantId = null, userId, threadId }) => {
        if (userId !== undefined) return this.forget({ tenantId, userId, all: true });
        if (threadId !== undefined) return this.forget({ tenantId, threadId });
        return entries.write(() => entries.delete([memoriesOf(String(tenantId))])).then(() => entries.part.wipe());
      },
      (dropped) => entries.write(() => rewindMemory(dropped)),
    );
    this.#entries = entries;
    this.#ranking = ranking;
  }

  /** Saves an entry. Saving the same entry again creates no duplicate. */
  remember(fields: RememberOptions): Promise<Entry> {
    return this.#remember(fields);
  }

  /** Saves a relation between two entities as a fact. */
  relate(options: RelateOptions): Promise<Entry> {
    return this.#relate(options);
  }

  /** The entries that are relevant to a query, the best first. With no query, the newest and most important. */
  async recall(options: RecallOptions): Promise<Recalled[]> {
    checkOptions(options, ["tenantId", "userId", "query", "kind", "limit", "signal"], "recall()");
    const { query = "", kind, signal } = options;
    const [owner, limit] = [ownerOf(options), pageSize(options.limit ?? 5)];
    checkKind(kind);
    if (typeof query !== "string") throw invalidOption("A query must be a string.", query);
    await this.#entries.deleteExpired();
    return recall(this.#entries, this.#ranking, owner, { query, kind, limit, signal });
  }

  /**
   * The relations of an entity, and with 2 `hops` (the default) the relations of its neighbours, in either direction.
   */
  async related(options: RelatedOptions): Promise<Entry[]> {
    checkOptions(options, ["tenantId", "userId", "entity", "hops"], "related()");
    const { entity, hops = 2 } = options;
    if (hops !== 1 && hops !== 2) throw invalidOption("The hops option must be 1 or 2.", hops);
    const found = new Map<string, Entry>();
    let names = [requireText(entity, "entity")];
    for (let hop = 0; hop < hops; hop++) {
      const entities = names.map((name) => entityOf(ownerOf(options), name));
      for (const end of ["source", "target"])
        for (const entry of await this.#entries.select([[`${end} IN ?`, entities]], MAX_RELATIONS))
          found.set(entry.id, entry);
      names = [...found.values()].flatMap(({ relation }) => (relation ? [relation[0], relation[2]] : []));
    }
    return [...found.values()].slice(0, MAX_RELATIONS);
  }

  /**
   * A user's entries, the last saved first, with the rules that wait for review. `after` is the id of the last entry of
   * the previous page.
   */
  async list(options: ListOptions): Promise<Entry[]> {
    checkOptions(options, ["tenantId", "userId", "kind", "id", "key", "threadId", "limit", "after"], "list()");
    const { kind, id, key, threadId, after } = options;
    const owner = ownerOf(options);
    checkKind(kind);
    const where: Where = [
      ...ofUser(owner, kind),
      ["id = ?", id && String(id)],
      ["thread = ?", json(threadId)],
      ["name IN ?", namesOf(owner, key)],
      ["n < (SELECT n FROM memories WHERE id = ?)", after && String(after)],
    ];
    return this.#entries.select(where, pageSize(options.limit ?? Infinity));
  }

  /** A page of the entries of many users, the last saved first, for a screen on which people review them. */
  async browse(options: BrowseOptions = {}): Promise<Entry[]> {
    checkOptions(
      options,
      ["tenantId", "allTenants", "userId", "kind", "pending", "search", "limit", "after"],
      "browse()",
    );
    checkKind(options.kind);
    const tenantId =
      options.allTenants === true && options.tenantId === undefined ? undefined : (tenantOf(options) ?? null);
    return browse(this.#entries, { ...options, tenantId, limit: pageSize(options.limit ?? 100) });
  }

  /** The users who have entries, in one tenant or without a tenant. */
  async users(options: Pick<OwnerOptions, "tenantId"> = {}): Promise<string[]> {
    checkOptions(options, ["tenantId"], "users()");
    return (await this.#owners(memoriesOf(tenantOf(options)))).map(({ userId }) => userId);
  }

  /** All users who have entries, with their tenants. */
  owners(): Promise<Owner[]> {
    return this.#owners(["'' = ?", ""]);
  }

  async #owners([condition, value]: [string, string]): Promise<Owner[]> {
    const sql = `SELECT DISTINCT "user" FROM memories WHERE kind <> ? AND ${condition} ORDER BY 1`;
    return (await this.#entries.part.read(() => all<{ user: string }>(sql, REPLACED, value))).map(({ user }) => {
      const key: ReturnType<typeof ownerKey> = JSON.parse(user);
      return typeof key === "string" ? { userId: key } : { tenantId: key[0], userId: key[1] };
    });
  }

  /** Gives a tenant to every entry that has none, and resolves to their number. */
  async assignTenant(tenantId: string): Promise<number> {
    checkTenantId(tenantId ?? null);
    return this.#entries.write(() => assignTenant(this.#entries, tenantId));
  }

  /**
   * Deletes a user's entry by `id` or `key`, or `all` of them, or all that came from a thread, and resolves to their
   * number. Deleting a fact also deletes the episodes that state it.
   */
  async forget(options: ForgetOptions): Promise<number> {
    checkOptions(options, ["tenantId", "userId", "id", "key", "all", "threadId"], "forget()");
    const {
      userId,
      id,
      key,
      all,
      threadId,
    }: Partial<Extract<ForgetOptions, { userId: string }> & { threadId: string }> = options;
    if (id === undefined && key === undefined && threadId === undefined && all !== true)
      throw invalidOption("Say what to forget: an id, a key, a threadId, or all: true.");
    const owner = threadId === undefined || userId !== undefined ? ownerOf(options as OwnerOptions) : undefined;
    const whose = owner ? ofUser(owner) : [memoriesOf(tenantOf(options))];
    const [thread, own] = [
      threadId === undefined ? undefined : json(requireText(threadId, "threadId")),
      id === undefined ? undefined : requireText(id, "id"),
    ];
    const where: Where = [...whose, ["id = ?", own], ["thread = ?", thread], ["name IN ?", namesOf(owner, key)]];
    const entries = this.#entries;
    const count = await entries.write(function* () {
      for (const row of id === undefined && key === undefined ? [] : yield* entries.rows(where))
        yield* entries.delete([["n IN ?", yield* episodesBehind(entries, row)]]);
      const names = yield* entries.delete(where);
      // No rewind may bring back an earlier text of what was forgotten.
      if (id !== undefined || key !== undefined)
        yield* entries.deleteReplaced(threadId === undefined && id === undefined ? (namesOf(owner, key) ?? []) : names);
      return names.length;
    });
    if (count > 0) await entries.part.wipe();
    return count;
  }

  /** Puts a rule into effect, or deletes it. Give the `version` that was read, so that a text changed since is not approved unseen. */
  async review(options: OwnerOptions & { id: string; approve: boolean; version?: number }): Promise<void> {
    checkOptions(options, ["tenantId", "userId", "id", "approve", "version"], "review()");
    const { id, approve, version } = options;
    if (typeof approve !== "boolean") throw invalidOption("A review needs approve: true or false.", approve);
    const entries = this.#entries;
    const where: Where = [...ofUser(ownerOf(options)), ["id = ?", requireText(id, "id")]];
    return entries.write(function* () {
      const { entry, origins, madeBy } = (yield* entries.rows(where))[0] ?? {};
      if (!entry?.pending || (version ?? entry.version) !== entry.version)
        throw new StepwellError(
          "memory_conflict",
          `No rule "${id}" waits for review in that version. List the rules again.`,
          { value: id },
        );
      const { id: _id, version: _version, pending: _pending, untrusted: _untrusted, ...rule } = entry;
      yield* entries.deleteReplaced(yield* entries.delete(where));
      if (approve) yield* entries.put(nameOf(rule), rule, { id, origins, madeBy });
    });
  }

  /**
   * Has a model distil a user's new episodes into facts and relations, and resolves to the new entries. The episodes
   * are kept.
   */
  consolidate(options: ConsolidateOptions): Promise<Entry[]> {
    checkOptions(options, ["tenantId", "userId", "model", "signal"], "consolidate()");
    const unread = (): Where => [...ofUser(ownerOf(options), "episodic"), ["distilled = ?", 0]];
    return consolidate(this, options, {
      remember: (fields, from) => this.#remember(fields, from),
      relate: (fields, from) => this.#relate(fields, from),
      next: async (limit) => this.#entries.select(unread(), limit, "n"),
      done: async (ids) =>
        void (await this.#entries.write(() => all("UPDATE memories SET distilled = 1 WHERE id IN ?", ids))),
    });
  }

  /** Gives an agent this memory: recall before a run, an episode after it, and tools. */
  middleware(options: MemoryMiddlewareOptions = {}): Middleware {
    return { ...middlewareFor(this, options), onDelete: this.#onDelete };
  }

  /**
   * Lets an agent learn from its good runs and from people's corrections. An example is not used until `review()`
   * approves it.
   */
  examples(options: ExamplesOptions = {}): Middleware {
    return { ...examplesFor(this, options), onDelete: this.#onDelete };
  }

  close(): Promise<void> {
    return this.#entries.part.close();
  }

  async #remember(fields: RememberOptions, from?: readonly Entry[]): Promise<Entry> {
    const draft = toDraft(fields, Date.now());
    return this.#save(nameOf(draft, fields.at === undefined ? undefined : draft.at), draft, { ...fields, from });
  }

  async #relate({ from: source, relation, to, ...fields }: RelateOptions, from?: readonly Entry[]): Promise<Entry> {
    const triple: Entry["relation"] = [
      requireText(source, "from"),
      requireText(relation, "relation"),
      requireText(to, "to"),
    ];
    const draft = toDraft(
      { ...fields, kind: "semantic", text: `${source} ${relation.replaceAll("_", " ")} ${to}` },
      Date.now(),
    );
    const name = relationNameOf(draft, triple);
    return this.#save(name, { ...draft, relation: triple }, { signal: fields.signal, from });
  }

  /** The entry is stored before its text is embedded, so that a deletion in the meantime finds it. `from` are the entries that it was made of. */
  async #save(
    name: string,
    draft: Omit<Entry, "id" | "version">,
    { version, signal, from = [] }: Pick<RememberOptions, "version" | "signal"> & { from?: readonly Entry[] },
  ): Promise<Entry> {
    const [entries, isDeleted] = [this.#entries, watchDeletion()];
    const origins = originsOf(draft, from);
    const [episodes, runId] = [origins.filter((origin) => typeof origin === "string"), currentRunIn(draft.threadId)];
    const madeBy = episodes.length > 0 ? episodes : runId === undefined ? undefined : [runId];
    const { n, entry } = await entries.write(function* () {
      signal?.throwIfAborted();
      if (isDeleted())
        throw new StepwellError("memory_deleted", "Nothing was saved, because this run has been deleted.");
      if (from.length > 0 && (yield* entries.rows([["id IN ?", from.map(({ id }) => id)]])).length < from.length)
        throw new StepwellError("memory_deleted", "An entry was deleted while it was being consolidated.");
      return yield* entries.put(name, draft, { expected: version, origins, madeBy });
    });
    if (!entry.pending) await entries.index.embedRow(n, spaceOf(ownerKey(entry)), searchTextOf(entry), signal);
    return entry;
  }
}

/** Every name that a key can have. */
function namesOf(owner: Owner | undefined, key: string | undefined): string[] | undefined {
  if (key === undefined) return undefined;
  const keyed = { userId: "", ...owner, key: requireText(key, "key"), text: "" };
  const kinds = KINDS.map((kind) => nameOf({ ...keyed, kind }));
  return [...kinds, nameOf({ ...keyed, kind: "procedural", pending: true })];
}
