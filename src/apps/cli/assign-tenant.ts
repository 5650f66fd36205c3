import { hasMemory } from "../../adapters/stores/open.ts";
import type { SqliteStore } from "../../adapters/stores/sqlite.ts";
import { isHeld, systemHost } from "../../core/engine/lease.ts";
import { leaseIdOf } from "../../core/journal/indexes.ts";
import { allRuns, type Store } from "../../core/journal/store.ts";
import { checkTenantId } from "../../core/journal/tenants.ts";
import { openMemory } from "../../features/memory/index.ts";
import { StepwellError } from "../../util/errors.ts";
import { EXIT, type Flags } from "./flags.ts";
import { withStoreThatExists } from "./launch.ts";
import { oneLine, printJson, say } from "./terminal.ts";

/** `stepwell assign-tenant`. If it is cut short, giving it again finishes it. */
export function assignTenant([tenantId = ""]: string[], flags: Flags): Promise<number> {
  checkTenantId(tenantId);
  return withStoreThatExists(flags, async (store) => {
    for await (const run of allRuns(store, { status: ["running", "background"] }))
      if (isHeld(await store.lease(leaseIdOf(run)), systemHost()))
        throw new StepwellError(
          "store_locked",
          `A process is executing run ${run.id}. Stop it first; nothing was changed.`,
        );
    const { runs, schedules } = await (store as Store & Pick<SqliteStore, "assignTenant">).assignTenant(tenantId);
    const memory = (await hasMemory(flags.store)) ? await openMemory({ store: flags.store }) : undefined;
    const memories = (await memory?.assignTenant(tenantId).finally(() => memory.close())) ?? 0;
    if (flags.json) printJson({ runs, schedules, memories });
    else say(`Assigned to ${oneLine(tenantId, 200)} · runs: ${runs} · schedules: ${schedules} · memories: ${memories}`);
    return EXIT.done;
  });
}
