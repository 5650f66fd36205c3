import { DEFINITION, type Definition } from "../agent/frame.ts";
import type { Rehearsal } from "../agent/rehearsal.ts";
import { systemHost } from "../engine/host.ts";
import type { Store } from "../journal/store.ts";
import type { Model } from "../model/model.ts";
import { plant, type RecordedRun, withoutClaims } from "../runtime/copy.ts";
import { openRuntime } from "../runtime/create.ts";
import type { Runtime } from "../runtime/runtime.ts";
import { MemoryStore } from "../stores/memory.ts";

/** What a run is tried out with. */
export interface Setting {
  definition: Definition;
  /** What the store is to hold already. */
  runs?: readonly RecordedRun[];
  rehearsal?: Rehearsal;
  model?: Model;
  now?(): number;
}

/** A runtime on a store of its own, where a run can claim no real `once` key and reach nobody's inbox. */
export async function stage({
  definition,
  runs = [],
  rehearsal,
  model,
  now,
}: Setting): Promise<{ runtime: Runtime; store: Store }> {
  const store = new MemoryStore();
  await plant(
    store,
    runs.map(({ id, events }) => ({ id, events: events.map(withoutClaims) })),
  );
  const host = { ...systemHost(), ...(now && { now }) };
  const agents = [{ [DEFINITION]: definition }];
  return { store, runtime: await openRuntime({ store, agents, model }, host, { rehearsal }) };
}
