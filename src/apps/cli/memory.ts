import { withoutSecrets } from "../../adapters/stores/location.ts";
import { hasMemory, isMissing } from "../../adapters/stores/open.ts";
import { type Entry, type Memory, openMemory } from "../../features/memory/index.ts";
import { StepwellError } from "../../util/errors.ts";
import { count, EXIT, type Flags, usage } from "./flags.ts";
import { printTable } from "./table.ts";
import { oneLine, print, printJson, say } from "./terminal.ts";

/** `stepwell memory`. */
export async function memory([action = "list", ...words]: string[], flags: Flags): Promise<number> {
  if (!["list", "export", "forget", "approve"].includes(action))
    throw usage(`stepwell memory can list, export, forget and approve, not "${action}".`);
  const hasStore = !(await isMissing(flags.store));
  const opened = await openMemory({ store: (await hasMemory(flags.store)) ? flags.store : ":memory:" });
  try {
    const { tenant: tenantId, user: userId } = flags;
    const owners =
      userId === undefined
        ? (await opened.owners()).filter((owner) => (tenantId ?? owner.tenantId) === owner.tenantId)
        : [{ tenantId, userId }];
    const all = async (limit?: number) =>
      (await Promise.all(owners.map((owner) => opened.list({ ...owner, limit })))).flat();
    if (action === "export") for (const entry of await all()) print(JSON.stringify(entry));
    else if (action !== "list") await change(opened, action, words, flags, all);
    else {
      const [limit, query] = [count(flags.limit, "--limit"), words.join(" ")];
      const found = query
        ? (await Promise.all(owners.map((owner) => opened.recall({ ...owner, query, limit }))))
            .flat()
            .sort((a, b) => b.score - a.score)
        : (await all(limit + 1)).sort((a, b) => b.savedAt - a.savedAt);
      show(found.slice(0, limit), flags, hasStore);
      if (found.length > limit) say("There are more. Raise --limit to see them.");
    }
    return EXIT.done;
  } finally {
    await opened.close();
  }
}

function show(entries: Entry[], flags: Flags, hasStore: boolean): void {
  const rows = entries.map(({ id, kind, pending, tenantId, userId, at, key, text }) => {
    return [
      id,
      pending ? "pending" : kind,
      oneLine(tenantId === undefined ? userId : `${tenantId}/${userId}`, 24),
      new Date(at).toISOString().slice(0, 10),
      key ? `${key}: ${text}` : text,
    ];
  });
  if (flags.json) printJson(entries);
  else if (rows.length === 0)
    say(`${hasStore ? "No such entries in" : "There is no store"} ${withoutSecrets(flags.store)}.`);
  else printTable([["ID", "KIND", "USER", "DATE", "TEXT"], ...rows]);
  // A table cuts its lines, and nobody should approve what they have only seen the start of.
  for (const { id, text } of flags.json ? [] : entries.filter(({ pending }) => pending))
    say(`The rule ${id} waits for "stepwell memory approve" or "forget": ${oneLine(text, 20_000)}`);
}

async function change(
  opened: Memory,
  action: string,
  prefixes: string[],
  flags: Flags,
  all: () => Promise<Entry[]>,
): Promise<void> {
  if (action === "forget" && flags.all) {
    if (flags.user === undefined || prefixes.length > 0)
      throw usage(
        "--all needs --user and deletes all of that user's entries, as in: stepwell memory forget --user ann --all",
      );
    return say(`Entries forgotten: ${await opened.forget({ tenantId: flags.tenant, userId: flags.user, all: true })}.`);
  }
  if (prefixes.length === 0) throw usage(`Give the id of an entry, as in: stepwell memory ${action} <id>`);
  const entries = await all();
  const chosen = prefixes.map((prefix) => {
    const [entry, ...others] = entries.filter(({ id }) => prefix && id.startsWith(prefix));
    if (others.length > 0) throw usage(`"${prefix}" matches several entries. Give more of the id.`);
    if (entry) return entry;
    throw new StepwellError("usage", `There is no entry "${prefix}". "stepwell memory" lists them.`);
  });
  for (const { tenantId, userId, id, version, text } of chosen) {
    await (action === "approve"
      ? opened.review({ tenantId, userId, id, version, approve: true })
      : opened.forget({ tenantId, userId, id }));
    say(`${action === "approve" ? "Approved" : "Forgotten"}: ${oneLine(text, 200)}`);
  }
}
