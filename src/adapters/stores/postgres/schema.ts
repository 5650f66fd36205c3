import { SCHEDULER } from "../../../core/journal/outbox.ts";
import { AUDIT_COLUMNS, auditTable } from "../audit-sql.ts";
import { budgetTables } from "../budgets-sql.ts";
import { schedulesTable, tickFunction } from "../schedules-sql.ts";
import { signalFunction, signalTables } from "../signals-sql.ts";
import { addingTo, addSpending, spendingTable, totalsOf } from "../spending-sql.ts";
import { THREAD_FACTS_SQL, threadFacts, UNFINISHED_SQL } from "../thread-index.ts";
import { throttleTables } from "../throttles-sql.ts";
import { indexVersion1 } from "../version-1.ts";
import { digest } from "./changes.ts";
import type { Query } from "./connection.ts";
import type { MigrationStep } from "./migrate.ts";
import { version1 } from "./schema-v1.ts";
import { addingTerms, indexTerms, TERMS_TABLE } from "./search.ts";
import { perform } from "./work.ts";

/** Lets the rest of a transaction change the table `runs`. */
export const AS_VERSION_2 = "SELECT set_config('stepwell.version', '2', true)";

// `threads`, `steered` and `run_sources` are indexes over the journal, and the three tables of checkpoints are a cache of it. A thread's
// `id` and `owner` are JSON, and its `head` is the `n` of its first run that is not over.
const TABLES = `
CREATE TABLE threads (
  n bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, thread text NOT NULL UNIQUE, id text NOT NULL, owner text,
  origin text NOT NULL, head bigint, due_at float8, updated_at float8 NOT NULL, tenant text NOT NULL DEFAULT ''
);
ALTER TABLE runs ADD tenant text NOT NULL DEFAULT '', DROP words;
ALTER TABLE requests ADD tenant text NOT NULL DEFAULT '';
DROP INDEX runs_key_agent_coalesce_idx;
CREATE UNIQUE INDEX runs_key ON runs (key, agent, coalesce(owner, ''), tenant) WHERE key IS NOT NULL;
CREATE INDEX runs_tenant ON runs (tenant, n) WHERE tenant <> '';
CREATE INDEX runs_tenant_user ON runs (tenant, owner, n) WHERE tenant <> '';
CREATE INDEX requests_tenant ON requests (tenant, n) WHERE open AND tenant <> '';
CREATE INDEX ON threads (due_at) WHERE due_at IS NOT NULL;
CREATE INDEX ON threads (origin) WHERE origin <> 'live';
CREATE INDEX ON threads (updated_at) WHERE head IS NULL;
DROP INDEX runs_due_at_idx;
CREATE INDEX runs_background ON runs (due_at) WHERE status = 'background' AND due_at IS NOT NULL;
CREATE TABLE steered (thread bigint, key text, run text NOT NULL, PRIMARY KEY (thread, key));
CREATE TABLE checkpoints (
  thread bigint, name text, run text COLLATE "C" NOT NULL, until integer NOT NULL, body text NOT NULL, PRIMARY KEY (thread, name)
);
CREATE TABLE checkpoint_parts (thread bigint, name text, n integer, body text NOT NULL, PRIMARY KEY (thread, name, n));
CREATE TABLE checkpoint_terms (thread bigint, name text, term integer, part integer, PRIMARY KEY (thread, name, term, part));
ALTER TABLE checkpoints ALTER body SET STORAGE EXTERNAL;
CREATE TABLE run_sources (source text, run text COLLATE "C", PRIMARY KEY (source, run));
CREATE INDEX ON run_sources (run);
CREATE TABLE pruned (
  owner text, thread text, id text NOT NULL, last_entry bigint NOT NULL, tenant text NOT NULL, PRIMARY KEY (owner, thread)
);
CREATE TABLE erased (at float8, mark text, PRIMARY KEY (at, mark));
CREATE INDEX ON pruned (thread);
${schedulesTable("postgres")}
${TERMS_TABLE}
${auditTable("postgres")}
${spendingTable("postgres")}
${budgetTables("postgres")}
${throttleTables("postgres")}
CREATE TABLE subscriptions (topic text, subscriber text, expires_at float8 NOT NULL, PRIMARY KEY (topic, subscriber));
DROP INDEX outbox_send_at_idx;
ALTER TABLE outbox DROP CONSTRAINT outbox_pkey, ADD PRIMARY KEY (n), ALTER send_at TYPE float8 USING 0,
  ADD subscriber text NOT NULL DEFAULT '${SCHEDULER}', ADD agent text NOT NULL DEFAULT '', ADD key text NOT NULL DEFAULT '',
  ADD attempts integer NOT NULL DEFAULT 0, ADD created_at float8 NOT NULL DEFAULT 0;
CREATE INDEX ON outbox (subscriber, agent, send_at);
CREATE INDEX ON outbox (run);
CREATE UNIQUE INDEX ON outbox (run) WHERE subscriber = '${SCHEDULER}';`;

const REFUSE =
  "RAISE feature_not_supported USING MESSAGE = 'a newer Stepwell has migrated it, so upgrade this process';";

// A process of version 1 only checks the version when it opens the store. Its appends call a function that now raises,
// and triggers refuse its leases, its deletions, and an append that was already waiting for the migration's lock.
// It opens memory, documents and the cache without looking at the runs, so those parts get the new version too.
const refusals = (s: string) => `
CREATE FUNCTION ${s}.refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN ${REFUSE} END $$;
CREATE OR REPLACE FUNCTION ${s}.append(
  _run text, _since integer, _until integer, _body text, _holes text, _blobs json, _changes json,
  _thread text, _token text, _flush boolean, _repeat boolean
) RETURNS text LANGUAGE plpgsql AS $$ BEGIN ${REFUSE} END $$;
CREATE TRIGGER refuse_version_1 BEFORE INSERT OR UPDATE OR DELETE ON runs FOR EACH STATEMENT
  WHEN (current_setting('stepwell.version', true) IS DISTINCT FROM '2') EXECUTE FUNCTION ${s}.refuse();
CREATE TRIGGER refuse_version_1 BEFORE INSERT OR UPDATE ON leases FOR EACH ROW
  WHEN (NEW.body NOT LIKE '{"version":2,%') EXECUTE FUNCTION ${s}.refuse();
UPDATE parts SET version = 2;
CREATE TRIGGER refuse_version_1 BEFORE INSERT ON parts FOR EACH ROW WHEN (NEW.version < 2) EXECUTE FUNCTION ${s}.refuse();`;

// A whole append is one statement: one round trip, and no lock that a frozen client could hold on to.
const functions = (s: string) => `
CREATE FUNCTION ${s}.append_commit(
  _run text, _since integer, _until integer, _body text, _holes text, _blobs json, _changes json,
  _thread text, _token text, _flush boolean, _repeat boolean
) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
  change json;
  stored integer;
BEGIN
  IF _token IS NOT NULL THEN
    PERFORM FROM ${s}.leases WHERE thread = _thread AND token = _token FOR SHARE;
    IF NOT FOUND THEN RETURN 'fenced'; END IF;
  END IF;
  PERFORM pg_advisory_xact_lock(hashtextextended('${s} run ' || _run, 0));
  stored := coalesce((SELECT until FROM ${s}.commits WHERE run = _run ORDER BY since DESC LIMIT 1), 0);
  IF _token IS NOT NULL AND stored BETWEEN 1 AND _since - 1 THEN
    -- A failover has lost this writer's last commits, on a server that keeps unlogged tables, as Aurora does.
    DELETE FROM ${s}.leases WHERE thread = _thread;
    RETURN 'fenced';
  END IF;
  IF stored <> _since THEN
    -- The connection may have been cut between the first try's commit and its answer.
    PERFORM FROM ${s}.commits WHERE _repeat AND run = _run AND since = _since AND body = _body;
    RETURN CASE WHEN FOUND THEN 'ok' ELSE 'behind' END;
  END IF;
  IF _changes IS NOT NULL THEN
    PERFORM set_config('stepwell.version', '2', true);
    BEGIN
      FOR change IN SELECT json_array_elements(_changes) LOOP
        CASE change->>'do'
        WHEN 'lease' THEN
          INSERT INTO ${s}.leases VALUES (change->>'thread', change->>'token', change->>'body') ON CONFLICT DO NOTHING;
          IF NOT FOUND THEN RAISE 'fenced'; END IF;
        WHEN 'create' THEN PERFORM ${s}.create_run(_run, change);
        WHEN 'thread' THEN PERFORM ${s}.index_thread(_run, change);
        WHEN 'terms' THEN ${addingTerms(`${s}.`, "_run", "change->>'terms'")};
        WHEN 'tick' THEN PERFORM ${s}.advance_schedule(change);
        WHEN 'open' THEN
          INSERT INTO ${s}.requests (id, run, open, body, tenant)
          SELECT change->>'id', _run, true, change->>'body', tenant FROM ${s}.runs WHERE id = _run
          ON CONFLICT (id) DO UPDATE SET open = true, body = excluded.body;
        WHEN 'publish' THEN
          INSERT INTO ${s}.outbox (subscriber, news, run, agent, key, created_at, send_at)
          SELECT subscriber, topic, _run, change->>'agent', change->>'key', (change->>'at')::float8, (change->>'send_at')::float8
          FROM ${s}.subscriptions WHERE topic = change->>'topic' AND NOT EXISTS (SELECT FROM ${s}.requests WHERE id = change->>'key');
        WHEN 'audit' THEN
          INSERT INTO ${s}.decisions (${AUDIT_COLUMNS})
          SELECT ${AUDIT_COLUMNS} FROM json_populate_record(NULL::${s}.decisions, change) ON CONFLICT DO NOTHING;
        WHEN 'spend' THEN
          ${addingTo(`${s}.spending`, `SELECT * FROM json_populate_record(NULL::${s}.spending, change)`)};
        WHEN 'signals' THEN PERFORM ${s}.change_signals(_run, change->'change');
        WHEN 'post' THEN PERFORM ${s}.post_change(_run, change);
        ELSE PERFORM ${s}.apply(_run, change);
        END CASE;
      END LOOP;
    EXCEPTION WHEN raise_exception THEN RETURN SQLERRM;
    END;
  END IF;
  INSERT INTO ${s}.commits VALUES (_run, _since, _until, _body, _holes);
  IF _blobs IS NOT NULL THEN
    INSERT INTO ${s}.blobs SELECT * FROM json_each_text(_blobs) ORDER BY 1 ON CONFLICT DO NOTHING;
    INSERT INTO ${s}.blob_refs SELECT _run, json_object_keys(_blobs) ON CONFLICT DO NOTHING;
  END IF;
  IF NOT _flush OR current_setting('synchronous_commit') = 'off' THEN
    PERFORM set_config('synchronous_commit', CASE WHEN _flush THEN 'on' ELSE 'off' END, true);
  END IF;
  RETURN 'ok';
END $$;

CREATE FUNCTION ${s}.create_run(_run text, c json) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  -- A thread's runs must become visible in the order of their numbers.
  PERFORM pg_advisory_xact_lock(hashtextextended('${s} thread ' || (c->>'thread'), 0));
  INSERT INTO ${s}.runs (id, thread, agent, tenant, owner, key, status, due_at, summary)
  VALUES (
    _run, c->>'thread', c->>'agent', c->>'tenant', c->>'owner', c->>'key', c->>'status', (c->>'due_at')::float8,
    c->>'summary'
  ) ON CONFLICT DO NOTHING;
  IF NOT FOUND THEN RAISE 'duplicate'; END IF;
END $$;

CREATE FUNCTION ${s}.post_change(_run text, c json) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  IF NOT (SELECT is_scheduled FROM ${s}.about) THEN RETURN; END IF;
  INSERT INTO ${s}.outbox (run, news, send_at)
  SELECT _run, c->>'news', (c->>'send_at')::float8
  UNION ALL
  (SELECT id, 'changed', 0 FROM ${s}.runs WHERE thread = c->>'next_in' AND id <> _run AND status = 'queued' ORDER BY n LIMIT 1)
  ON CONFLICT (run) WHERE subscriber = '${SCHEDULER}' DO UPDATE SET n = DEFAULT, news = excluded.news, send_at = excluded.send_at;
END $$;

CREATE FUNCTION ${s}.index_thread(_run text, c json) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  t ${s}.threads;
BEGIN
  -- This locks the row, so the next statement sees every other change of the thread's runs.
  INSERT INTO ${s}.threads AS old (thread, id, tenant, owner, origin, updated_at)
  VALUES (c->>'thread', c->>'id', c->>'tenant', c->>'owner', coalesce(c->>'origin', 'live'), (c->>'updated_at')::float8)
  ON CONFLICT (thread) DO UPDATE SET owner = coalesce(old.owner, excluded.owner), origin = coalesce(c->>'origin', old.origin),
    updated_at = greatest(old.updated_at, excluded.updated_at)
  RETURNING * INTO t;
  IF t.tenant <> c->>'tenant' OR t.owner <> c->>'required_owner' THEN RAISE 'forbidden'; END IF;
  UPDATE ${s}.threads SET (head, due_at) = (
    SELECT n, due_at FROM ${s}.runs WHERE thread = t.thread AND status IN ${UNFINISHED_SQL}
    AND n >= least(t.head, (SELECT n FROM ${s}.runs WHERE id = _run)) ORDER BY n LIMIT 1
  ) WHERE n = t.n;
  IF c->'sources' IS NOT NULL THEN
    INSERT INTO ${s}.run_sources SELECT json_array_elements_text(c->'sources'), _run ON CONFLICT DO NOTHING;
  END IF;
  IF c->'keys' IS NOT NULL THEN
    INSERT INTO ${s}.steered SELECT DISTINCT t.n, json_array_elements_text(c->'keys'), _run
    ON CONFLICT (thread, key) DO UPDATE SET run = _run;
  END IF;
END $$;

${tickFunction(s)}

CREATE FUNCTION ${s}.save_checkpoint(
  _thread text, _token text, _name text, _run text, _until integer, _body text, _reset boolean, _part text, _terms integer[]
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  t bigint;
  p integer;
BEGIN
  PERFORM FROM ${s}.leases WHERE thread = _thread AND token = _token FOR SHARE;
  IF NOT FOUND THEN RETURN; END IF;
  SELECT n INTO t FROM ${s}.threads WHERE thread = _thread;
  IF NOT FOUND THEN RETURN; END IF;
  INSERT INTO ${s}.checkpoints VALUES (t, _name, _run, _until, _body)
  ON CONFLICT (thread, name) DO UPDATE SET run = _run, until = _until, body = _body;
  IF _reset THEN
    DELETE FROM ${s}.checkpoint_parts WHERE thread = t AND name = _name;
    DELETE FROM ${s}.checkpoint_terms WHERE thread = t AND name = _name;
  END IF;
  IF _part IS NOT NULL THEN
    SELECT coalesce(max(n), 0) + 1 INTO p FROM ${s}.checkpoint_parts WHERE thread = t AND name = _name;
    INSERT INTO ${s}.checkpoint_parts VALUES (t, _name, p, _part);
    INSERT INTO ${s}.checkpoint_terms SELECT t, _name, unnest(_terms), p ON CONFLICT DO NOTHING;
  END IF;
  PERFORM set_config('synchronous_commit', 'off', true);
END $$;`;

// A summary is read with patterns, because PostgreSQL's JSON operators refuse a NUL anywhere in it.
const stringIn = (field: string) => String.raw`substring(first.summary from '"${field}":("(?:[^"\\]|\\.)*")')`;

const INDEX_THREADS = `
INSERT INTO threads (thread, id, tenant, owner, origin, head, due_at, updated_at)
SELECT t.thread, ${stringIn("threadId")}, first.tenant, ${stringIn("userId")}, 'live', t.head, head.due_at, t.updated_at
FROM (
  SELECT thread, coalesce(min(n) FILTER (WHERE owner IS NOT NULL), min(n)) AS first,
    min(n) FILTER (WHERE status IN ${UNFINISHED_SQL}) AS head,
    max(substring(summary from '"updatedAt":([^,}]+)')::float8) AS updated_at
  FROM runs GROUP BY thread
) AS t JOIN runs AS first ON first.n = t.first LEFT JOIN runs AS head ON head.n = t.head
ORDER BY t.first
ON CONFLICT (thread) DO UPDATE SET head = excluded.head, due_at = excluded.due_at, updated_at = excluded.updated_at`;

/** Builds the indexes that version 1 lacks from the runs and the journal, in a transaction that is open. */
export async function indexThreads(query: Query): Promise<void> {
  await query(INDEX_THREADS);
  await query("UPDATE requests SET tenant = runs.tenant FROM runs WHERE runs.id = run AND runs.tenant <> ''");
  await query(
    `DECLARE facts CURSOR FOR SELECT run, thread, body FROM runs JOIN commits ON run = id WHERE ${THREAD_FACTS_SQL} ORDER BY n, since`,
  );
  const next = () => query<Record<"run" | "thread" | "body", string>>("FETCH 200 FROM facts");
  for (let rows = await next(); rows.length > 0; rows = await next()) {
    for (const { run, thread, body } of rows) {
      const { origin, keys } = threadFacts(JSON.parse(body));
      if (origin) await query("UPDATE threads SET origin = $1 WHERE thread = $2", [origin, thread]);
      const sql =
        "INSERT INTO steered SELECT n, $1, $2 FROM threads WHERE thread = $3 ON CONFLICT (thread, key) DO UPDATE SET run = $2";
      for (const key of keys) await query(sql, [digest(key), run, thread]);
    }
  }
  await query("CLOSE facts");
  await perform(query, indexVersion1());
  await perform(query, indexTerms());
}

/** The steps that lead to today's tables for runs, in the schema `s`. */
export const runSteps = (s: string): MigrationStep[] => [
  version1(s),
  async (query) => {
    // The locks come in the order in which an append takes them.
    await query(`LOCK leases, runs; ${TABLES}${refusals(s)}${functions(s)}; ${AS_VERSION_2}`);
    await query(signalTables("postgres") + signalFunction(s));
    await indexThreads(query);
    await query("DECLARE summaries CURSOR FOR SELECT summary FROM runs");
    const next = () => query<{ summary: string }>("FETCH 5000 FROM summaries");
    for (let rows = await next(); rows.length > 0; rows = await next())
      await perform(query, addSpending(totalsOf(rows)));
    await query("CLOSE summaries");
  },
];
