import { CHANNEL_TABLES, channelSchema } from "../../adapters/stores/channel-tables.ts";
import { isPostgres, withoutSecrets } from "../../adapters/stores/location.ts";
import { MovedMark } from "../../adapters/stores/moved.ts";
import { hasMemory, isMissing } from "../../adapters/stores/open.ts";
import { openPart } from "../../adapters/stores/part.ts";
import {
  COPY_IN_DOUBT,
  copyTables,
  RUN_TABLES,
  type Table,
  VERSION_2_TABLES,
} from "../../adapters/stores/postgres/copy.ts";
import { PostgresStore } from "../../adapters/stores/postgres/store.ts";
import type { Database } from "../../adapters/stores/sqlite-driver.ts";
import { openDatabase, versionOf } from "../../adapters/stores/sqlite-schema.ts";
import { isHeld, systemHost } from "../../core/engine/lease.ts";
import { openMemory } from "../../features/memory/index.ts";
import { StepwellError } from "../../util/errors.ts";
import { EXIT, type Flags, usage } from "./flags.ts";
import { printJson, say } from "./terminal.ts";

/** The tables of memory. The index of documents and cached results are made again as they are needed. */
const MEMORY_TABLES: Table[] = [
  { name: "memories", keepsNumbers: true },
  { name: "memories_terms", select: "SELECT rowid, terms FROM memories_terms" },
  {
    name: "memories_vectors",
    select: "SELECT row, space, model, hex(vector) AS vector FROM memories_vectors",
    convert: (row) => ({
      ...row,
      vector: [...new Float32Array(Uint8Array.from(Buffer.from(String(row.vector), "hex")).buffer)],
    }),
  },
];

/** `stepwell store copy`. */
export async function store([action, ...places]: string[], flags: Flags): Promise<number> {
  const [from = "", to = ""] =
    places.length === 2 ? places : isPostgres(places[0]) ? [flags.store, places[0]] : [places[0], flags.store];
  if (action !== "copy" || places.length > 2 || isPostgres(from) || !isPostgres(to))
    throw usage(
      "This command copies a SQLite store to PostgreSQL, as in: stepwell store copy runs.db postgres://user@host/database",
    );
  if (await isMissing(from)) throw usage(`There is no store at ${from}.`);

  const source = await openDatabase(from, {});
  try {
    const [mark, place] = [new MovedMark(from), withoutSecrets(to)];
    const isRepeat = mark.target === place;
    if (!isRepeat) mark.check();
    const withMemory = await hasMemory(from);
    // Opening memory checks the source's version, and creates the target's tables.
    for (const store of withMemory ? [from, to] : []) await (await openMemory({ store })).close();
    const withChannels = source.all("SELECT 1 FROM sqlite_schema WHERE name IN (?, ?)", ...CHANNEL_TABLES).length > 0;
    for (const store of withChannels ? [from, to] : [])
      await openPart(store, "channels", channelSchema, (part) => part.close());
    const target = await PostgresStore.open(to);
    const copy = async () => {
      if (!isRepeat) await source.write(() => markMoved(source, () => mark.set(place)));
      const tables = [
        ...RUN_TABLES,
        ...(versionOf(source, from) > 1 ? VERSION_2_TABLES : []),
        ...(withMemory ? MEMORY_TABLES : []),
        ...(withChannels ? CHANNEL_TABLES.map((name) => ({ name })) : []),
      ];
      return copyTables(source, target.db, tables).catch((error) => {
        if (!isRepeat && error.code !== COPY_IN_DOUBT) mark.clear();
        throw error;
      });
    };
    const counts = await copy().finally(() => target.close());
    const [{ unfinished } = { unfinished: 0 }] = source.all<{ unfinished: number }>(
      "SELECT count(*) AS unfinished FROM runs WHERE status IN ('queued', 'running', 'paused')",
    );
    const { runs, claims: onceKeys, memories = 0 } = counts;
    if (flags.json) printJson({ runs, unfinished, onceKeys, memories });
    else {
      say(
        `Copied to ${place} · runs: ${runs} (${unfinished} unfinished) · once keys: ${onceKeys} · memories: ${memories}`,
      );
      say(`Set STEPWELL_STORE to that URL. ${from} is now read-only.`);
    }
    return EXIT.done;
  } finally {
    source.abandon();
  }
}

/**
 * Stops writes to a store before it is copied, so that a crash cannot leave both stores in use. The transaction keeps a
 * run from starting in between.
 */
function markMoved(source: Database, mark: () => void): void {
  const host = systemHost();
  source.transaction(() => {
    const leases = source.all<{ body: string }>("SELECT body FROM leases");
    if (leases.some(({ body }) => isHeld(JSON.parse(body), host)))
      throw new StepwellError(
        "store_locked",
        "A process is executing runs on the source. Stop it first; nothing was copied.",
      );
    mark();
  });
}
