import { systemHost } from "../engine/host.ts";
import { isHeld } from "../engine/lease.ts";
import { StepwellError } from "../journal/errors.ts";
import { openMemory } from "../memory/index.ts";
import { isPostgres, withoutSecrets } from "../stores/location.ts";
import { hasMemory, isMissing } from "../stores/missing.ts";
import { MovedMark } from "../stores/moved.ts";
import { COPY_IN_DOUBT, copyTables, RUN_TABLES, type Table } from "../stores/postgres/copy.ts";
import { PostgresStore } from "../stores/postgres/store.ts";
import type { Database } from "../stores/sqlite-driver.ts";
import { openDatabase } from "../stores/sqlite-schema.ts";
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
      "It copies a SQLite store to PostgreSQL, as in: stepwell store copy runs.db postgres://user@host/database",
    );
  if (await isMissing(from)) throw usage(`There is no store at ${from}.`);

  const source = await openDatabase(from, {});
  try {
    const [mark, place] = [new MovedMark(from), withoutSecrets(to)];
    const isRepeat = mark.target === place;
    if (!isRepeat) mark.check();
    const withMemory = await hasMemory(from);
    // Opening it checks the version of the one, and creates the tables of the other.
    for (const store of withMemory ? [from, to] : []) await (await openMemory({ store })).close();
    const target = await PostgresStore.open(to);
    const copy = async () => {
      if (!isRepeat) retire(source, () => mark.set(place));
      return copyTables(source, target.db, [...RUN_TABLES, ...(withMemory ? MEMORY_TABLES : [])]).catch((error) => {
        if (!isRepeat && error.code !== COPY_IN_DOUBT) mark.clear();
        throw error;
      });
    };
    const counts = await copy().finally(() => target.close());
    const [{ unfinished } = Object()] = source.all(
      "SELECT count(*) AS unfinished FROM runs WHERE status IN ('queued', 'running', 'paused')",
    );
    const { runs, claims: onceKeys, memories = 0 } = counts;
    if (flags.json) printJson({ runs, unfinished, onceKeys, memories });
    else {
      say(
        `Copied to ${place} · runs: ${runs} (${unfinished} not over) · once keys: ${onceKeys} · memories: ${memories}`,
      );
      say(`Set STEPWELL_STORE to that URL. ${from} can still be read, and takes no more writes.`);
    }
    return EXIT.done;
  } finally {
    source.abandon();
  }
}

/** Ends the writes to a store before it is copied, so that no crash leaves both in use. The lock keeps a run from starting in between. */
function retire(source: Database, mark: () => void): void {
  const host = systemHost();
  source.transaction(() => {
    const leases = source.all<{ body: string }>("SELECT body FROM leases");
    if (leases.some(({ body }) => isHeld(JSON.parse(body), host)))
      throw new StepwellError(
        "store_locked",
        "A process is driving runs on the source. Stop it first; nothing was copied.",
      );
    mark();
  });
}
