import { messageOf, StepwellError } from "../../../util/errors.ts";

/** The connection is lost or refused, the server is starting, stopping or closed to connections, or it has too many clients. */
const AWAY =
  /^(08...|57P0[1-3]|53300|55000|25P03|E(CONN\w+|PIPE|TIMEDOUT|HOSTUNREACH|NETUNREACH|NOTFOUND|AI_AGAIN|NOENT))$/;
/** This has the code of a database that is closed to connections. */
const NO_IDENTITY = /replica identity/;
/** `pg` gives no code to these. */
const CUT = /connection terminated|timeout|not queryable/i;
/** Another transaction was in the way, or after a failover this server only reads. */
const CROSSED = /^(40001|40P01|23503|25006)$/;

/** What `pg` and Node add to an error. */
type DriverError = { code?: unknown; severity?: string; errors?: unknown[] } | null | undefined;

const codeOf = (error: unknown): string => String((error as DriverError)?.code ?? "");

/** Whether the server could not be reached. An error that is fatal has ended the session or refused one, as during maintenance. */
export const isAway = (error: unknown): boolean =>
  (error as DriverError)?.severity === "FATAL" ||
  (codeOf(error) ? AWAY.test(codeOf(error)) && !NO_IDENTITY.test(messageOf(error)) : CUT.test(messageOf(error)));

/** Whether the same statement may well succeed in a moment. */
export const isPassing = (error: unknown): boolean => isAway(error) || CROSSED.test(codeOf(error));

const CAUSES: [pattern: RegExp, code: string, advice: string][] = [
  [/^28P01|SASL|password/i, "store_refused", "did not accept the user and password. Check both"],
  [
    /^28000/,
    "store_refused",
    "refused the connection for this user ($). Check the user, and whether the URL needs sslmode",
  ],
  [/^3D000/, "store_invalid", "has no such database. Create it, or correct its name"],
  [
    /^42501/,
    "store_refused",
    "denied this user a privilege ($). Grant the privilege, or open the store once as the database's owner",
  ],
  [
    NO_IDENTITY,
    "store_refused",
    "publishes a table that has no key ($). Have its owner run ALTER TABLE … REPLICA IDENTITY FULL",
  ],
  [/^53100/, "store_full", "cannot grow: its disk is full. Free some space, then resume the run"],
  [/^XX00[12]/, "store_corrupt", "is damaged. Restore it from a backup"],
  [/^53300/, "store_unavailable", "has too many clients. Raise its max_connections, or put a pooler in front"],
  [/^25006/, "store_unavailable", "is read-only. Use the address of the primary server"],
  [/ssl|tls|certificate/i, "store_refused", "failed the TLS handshake ($). Check sslmode and sslrootcert in the URL"],
];

/** A driver's error as one line that says what to do. The error itself is left out, since it may hold the URL. */
export function explain(error: unknown, place: string): StepwellError {
  if (error instanceof StepwellError) return error;
  const message = (error as DriverError)?.errors ? codeOf(error) : messageOf(error);
  const reason = message.replace(/\s+/g, " ").slice(0, 200);
  const [, code, advice] = CAUSES.find(([pattern]) => pattern.test(`${codeOf(error)} ${reason}`)) ?? [
    undefined,
    "store_unavailable",
    isPassing(error) ? "cannot be reached ($). Check the address, and that it is running" : "cannot be used ($)",
  ];
  return new StepwellError(code, `PostgreSQL at ${place} ${advice.replace("$", () => reason)}.`, { value: place });
}
