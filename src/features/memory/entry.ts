import { checkTenantId, currentTenant } from "../../extend.ts";
import type { Middleware } from "../../index.ts";
import { type Duration, toMillis } from "../../util/duration.ts";
import { invalidOption } from "../../util/errors.ts";
import { checkOptions } from "../../util/options.ts";

/** What happened, what is true, or how to act. */
export type Kind = "episodic" | "semantic" | "procedural";

/** Whose memory it is. One `userId` in two tenants is two people. */
export interface Owner {
  tenantId?: string;
  userId: string;
}

/** Whose memory a call is about. */
export interface OwnerOptions {
  /** Default: in a run's code, the tenant of that run, and elsewhere none. `null` is none everywhere. */
  tenantId?: string | null;
  userId: string;
}

/** One memory about a user. Times are milliseconds since 1970. */
export interface Entry extends Owner {
  id: string;
  kind: Kind;
  text: string;
  key?: string;
  importance: number;
  /** When it happened, or became true. */
  at: number;
  savedAt: number;
  expiresAt?: number;
  /** Counts from 1, and rises whenever a key gets another text. */
  version: number;
  /** A rule that has no effect until it is reviewed. */
  pending?: true;
  /** The entry may have been influenced by untrusted content, so it taints any thread that recalls it. */
  untrusted?: true;
  /** The thread that the entry came from. Deleting the thread deletes the entry. */
  threadId?: string;
  relation?: [from: string, relation: string, to: string];
}

/** What to remember. */
export interface RememberOptions extends OwnerOptions {
  text: string;
  /** Default `"semantic"` with a key, else `"episodic"`. A `"procedural"` rule waits for `review()`. */
  kind?: Kind;
  /** What a fact is about, such as `"home_city"`. It replaces the entry of that kind with that key. */
  key?: string;
  /** From 0 to 1. Default 0.5. */
  importance?: number;
  /** Default: now. */
  at?: number | string | Date;
  /** How long after being saved it is forgotten. */
  expiresIn?: Duration;
  /** Replace a key's entry only if it still has this version, or with 0, only if there is none. */
  version?: number;
  threadId?: string;
  untrusted?: boolean;
  /** Once it has aborted, nothing is saved. */
  signal?: AbortSignal;
}

/** An entry that was recalled. A score only ranks the entries of one query. */
export type Recalled = Entry & { score: number };

/** A relation to remember. */
export type RelateOptions = Pick<
  RememberOptions,
  "tenantId" | "userId" | "importance" | "at" | "expiresIn" | "threadId" | "untrusted" | "signal"
> &
  Record<"from" | "relation" | "to", string>;

/** What to recall. */
export interface RecallOptions extends OwnerOptions {
  query?: string;
  kind?: Kind;
  limit?: number;
  signal?: AbortSignal;
}

/** Whose relations to follow, and how far. */
export interface RelatedOptions extends OwnerOptions {
  entity: string;
  hops?: 1 | 2;
}

/** Which entries to list. */
export interface ListOptions extends OwnerOptions {
  kind?: Kind;
  id?: string;
  key?: string;
  threadId?: string;
  limit?: number;
  after?: string;
}

/** Which entries to delete. */
export type ForgetOptions =
  (OwnerOptions & { id?: string; key?: string; all?: true }) | (Pick<OwnerOptions, "tenantId"> & { threadId: string });

/** The methods of `Memory` that its middleware, tools and consolidation use. */
export interface MemoryAccess {
  remember(fields: RememberOptions): Promise<Entry>;
  relate(options: RelateOptions): Promise<Entry>;
  recall(options: RecallOptions): Promise<Recalled[]>;
  related(options: RelatedOptions): Promise<Entry[]>;
  list(options: ListOptions): Promise<Entry[]>;
  forget(options: ForgetOptions): Promise<number>;
}

/** What a middleware that keeps something in a memory does at a deletion. */
export type OnDelete = Middleware["onDelete"];

/** Longer text belongs in a document. */
const MAX_TEXT = 20_000;
/** Every kind. */
export const KINDS: readonly Kind[] = ["episodic", "semantic", "procedural"];
const FIELDS = [
  "tenantId",
  "userId",
  "text",
  "kind",
  "key",
  "importance",
  "at",
  "expiresIn",
  "version",
  "threadId",
  "untrusted",
  "signal",
];

/** Text that is not blank and not too long. Blank text never stands for "all" or "delete". */
export function requireText(value: unknown, name: string, max = 500): string {
  if (typeof value === "string" && value.trim() && value.length <= max) return value.toWellFormed();
  throw invalidOption(`A memory's ${name} must be text of 1 to ${max} characters that is not blank.`, value);
}

/** The tenant that a call is about. A tool that names none must not reach what all tenants would share. */
export function tenantOf({ tenantId = currentTenant() }: Pick<OwnerOptions, "tenantId">): string | undefined {
  checkTenantId(tenantId ?? undefined);
  return tenantId ?? undefined;
}

/** The owner that a call is about. */
export const ownerOf = (options: OwnerOptions): Owner => ({
  tenantId: tenantOf(options),
  userId: requireText(options.userId, "userId"),
});

/** An owner as it stands in the column `user`, and in hashes. */
export const ownerKey = ({ tenantId, userId }: Owner): string | [string, string] =>
  tenantId === undefined ? userId : [tenantId, userId];

/** Refuses an unknown kind. */
export function checkKind(kind: unknown): void {
  if (kind !== undefined && !KINDS.includes(kind as Kind))
    throw invalidOption(`A memory's kind must be one of ${KINDS.join(", ")}.`, kind);
}

/** Validates the options of `remember()`, and builds an entry without its id and version. */
export function toDraft(fields: RememberOptions, now: number): Omit<Entry, "id" | "version"> {
  checkOptions(fields, FIELDS, "remember()");
  const { key, kind = key === undefined ? "episodic" : "semantic", importance = 0.5, expiresIn, threadId } = fields;
  const at = fields.at === undefined ? now : new Date(fields.at).getTime();
  checkKind(kind);
  if (!(typeof importance === "number" && importance >= 0 && importance <= 1))
    throw invalidOption("A memory's importance must be a number from 0 to 1.", importance);
  if (!Number.isFinite(at))
    throw invalidOption('A memory\'s "at" must be a Date, an ISO date or milliseconds since 1970.', fields.at);
  const lifetime = expiresIn === undefined ? Infinity : toMillis(expiresIn, "A memory's expiresIn");
  return {
    ...ownerOf(fields),
    kind,
    text: requireText(fields.text, "text", MAX_TEXT),
    key: key === undefined ? undefined : requireText(key, "key"),
    importance,
    at,
    savedAt: now,
    expiresAt: lifetime < Infinity ? now + lifetime : undefined,
    pending: kind === "procedural" || undefined,
    untrusted: fields.untrusted ? true : undefined,
    threadId,
  };
}

/** The form in which keys and names are compared: "Home City" is "home_city". */
export const normalizeName = (name: string): string =>
  name
    .normalize("NFKC")
    .toLowerCase()
    .trim()
    .replace(/[\s_-]+/g, " ");
