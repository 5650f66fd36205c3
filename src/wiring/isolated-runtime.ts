import { MemoryStore } from "../adapters/stores/memory.ts";
import { processThrottles } from "../adapters/stores/memory-throttles.ts";
import type { Definition, Interceptor } from "../core/call/definition.ts";
import { systemHost } from "../core/engine/lease.ts";
import type { Store } from "../core/journal/store.ts";
import type { Model } from "../core/model/model.ts";
import { importRuns, withoutClaims } from "../core/runtime/copy.ts";
import type { Runtime } from "../core/runtime/runtime.ts";
import type { RecordedRun } from "../core/thread/view.ts";
import { DEFINITION } from "../core/tool/tool.ts";
import { openRuntime } from "./runtime.ts";

/** What an isolated runtime is made of. */
export interface IsolatedRuntimeOptions {
  definition: Definition;
  /** The runs that its store starts with. */
  runs?: readonly RecordedRun[];
  interceptor?: Interceptor;
  /** Replaces the model of every agent. */
  model?: Model;
  /** Whether a run may answer and continue in the background. By default it waits for its calls. */
  mayLeaveThread?: boolean;
  /** Replaces the clock. */
  now?(): number;
}

/** A runtime on its own in-memory store, where a run cannot claim a real `once` key or reach anybody's inbox. */
export async function isolatedRuntime({
  definition,
  runs = [],
  interceptor,
  model,
  now,
  mayLeaveThread,
}: IsolatedRuntimeOptions): Promise<{ runtime: Runtime; store: Store }> {
  const store = new MemoryStore();
  await importRuns(
    store,
    runs.map(({ id, events }) => ({ id, events: events.map(withoutClaims) })),
  );
  const host = { ...systemHost(), ...(now && { now }) };
  const agents = [{ [DEFINITION]: definition }];
  return {
    store,
    runtime: await openRuntime({ store, agents, model }, host, {
      interceptor,
      throttles: processThrottles,
      mode: mayLeaveThread ? "normal" : "one-answer",
    }),
  };
}
