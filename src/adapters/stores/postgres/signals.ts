import { type SignalDatabase, SqlSignals } from "../signals-sql.ts";
import type { Postgres } from "./connection.ts";
import { perform } from "./work.ts";

const FLUSH = "SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'";

/** The signals of a PostgreSQL store. Only a process that writes uses them, so each use migrates first. */
export function postgresSignals(db: Postgres, migrate: () => Promise<void>): SqlSignals {
  // Such work is one statement, and needs no transaction.
  const alone: SignalDatabase["read"] = async (work) => {
    await migrate();
    return db.persist((query) => perform(query, work()));
  };
  return new SqlSignals({
    prefix: `${db.schema}.`,
    read: alone,
    write: alone,
    async writeFlushed(work, lock) {
      await migrate();
      return db.transaction((query) => query(FLUSH).then(() => perform(query, work())), lock);
    },
  });
}
