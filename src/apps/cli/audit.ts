import { type DecisionRecord, listDecisions } from "../../core/runtime/audit.ts";
import { toMillis } from "../../util/duration.ts";
import { formatRows, formatTable } from "../../util/files/table.ts";
import { EXIT, type Flags, usage } from "./flags.ts";
import { withStoreThatExists } from "./launch.ts";
import { sanitize } from "./terminal.ts";

const PAGE = 500;

const json = (value: unknown) => (value === undefined ? undefined : JSON.stringify(value));

function verdictOf({ isEdit, decision: { approve, always, happened, limits, expired } }: DecisionRecord): string {
  if (expired) return "approved by expiry";
  if (always !== undefined) return always ? "always allowed" : "revoked";
  if (happened !== undefined) return happened ? "happened" : "did not happen";
  if (approve !== undefined) return approve ? (isEdit ? "approved with changes" : "approved") : "denied";
  return limits ? "raised the limit" : "answered";
}

const COLUMNS: Record<string, (record: DecisionRecord) => string | undefined> = {
  at: ({ at }) => new Date(at).toISOString(),
  by: ({ by }) => by,
  decision: verdictOf,
  outcome: ({ outcome }) => outcome,
  kind: ({ kind }) => kind,
  tool: ({ tool }) => tool,
  question: ({ question }) => question,
  input: ({ input }) => json(input),
  editedInput: ({ decision }) => json(decision.input),
  answer: ({ decision }) => json(decision.answer ?? decision.output ?? decision.limits),
  reason: ({ decision }) => decision.reason,
  note: ({ decision }) => decision.note,
  tenantId: ({ tenantId }) => tenantId,
  userId: ({ userId }) => userId,
  agent: ({ agent }) => agent,
  runId: ({ runId }) => runId,
  requestId: ({ requestId }) => requestId,
  erased: ({ isErased }) => isErased && "yes",
};

/** `stepwell audit`. */
export function audit(_: string[], flags: Flags): Promise<number> {
  const format = (flags.format ?? "csv").toLowerCase();
  if (format !== "csv" && format !== "jsonl") throw usage(`--format must be csv or jsonl, not "${flags.format}".`);
  const filter = { tenantId: flags.tenant, since: flags.since === undefined ? undefined : readSince(flags.since) };
  const linesOf = (page: DecisionRecord[]) =>
    format === "csv"
      ? formatRows(page.map((record) => Object.values(COLUMNS).map((cell) => cell(record) ?? "")))
      : page.map((record) => `${JSON.stringify(record)}\n`).join("");
  return withStoreThatExists(flags, async (store) => {
    if (format === "csv") await write(formatTable([Object.keys(COLUMNS)]));
    for (let after: string | undefined; ; ) {
      const page = await listDecisions(store, { ...filter, after, limit: PAGE });
      if (page.length === 0) return EXIT.done;
      if (!(await write(linesOf(page)))) return EXIT.done;
      after = page.at(-1)?.id;
    }
  });
}

/** A date such as 03/04/2030 is refused, since it is another day in another country. */
function readSince(text: string): number {
  if (/^\d+\s*[a-z]+$/i.test(text)) return Date.now() - toMillis(text, "--since");
  const time = /^\d{4}-\d\d-\d\d(T.+(Z|[+-]\d\d:\d\d))?$/.test(text) ? Date.parse(text) : Number.NaN;
  if (!Number.isNaN(time)) return time;
  throw usage(
    `--since must be a date in UTC such as 2030-01-31, a time such as 2030-01-31T08:00+01:00, or an age such as 30d, not "${text}".`,
  );
}

/** A file gets users' text as it is, and a terminal gets it without control characters. False once the reader has gone. */
function write(text: string): Promise<boolean> {
  const { stdout } = process;
  const shown = stdout.isTTY ? sanitize(text.replaceAll("\r\n", "\n")) : text;
  return new Promise((resolve) => stdout.write(shown, (error) => resolve(!error)));
}
