import {
  type Definition,
  type Interceptor,
  isOpeningHook,
  isolatedRuntime,
  nestedRuns,
  never,
  type PlannedStep,
  type RecordedRun,
  RunView,
  stubbed,
} from "../../extend.ts";
import type { Model, Run } from "../../index.ts";
import { offline } from "../replay/offline.ts";

/** How far today's code gets with a run before it would touch anything. */
export interface DryRun {
  run: Run;
  /** What it added to the journal. */
  added: Pick<RunView, "records" | "notes">;
  /** The steps that it would take next. `isNew` is set if the run had not reached that step before. */
  next: { path: string; options: PlannedStep["options"]; isNew: boolean }[];
  /** The paths of all the primitives that the code reached. */
  reached: Set<string>;
  /** Whether the code looked into its `deps`, which are empty here. */
  needsDeps: boolean;
}

/** What a dry run simulates. */
interface DryRunOptions {
  model: Model | undefined;
  /** Every open approval of a call is given. */
  approves?: boolean;
  /** The hooks before an agent's first request are stubbed, and add nothing. */
  skipsHooks?: boolean;
}

/** Resumes the last run of a thread on a copy, at the time when it stopped, and runs none of its steps. */
export async function dryRun(
  definition: Definition,
  thread: readonly RecordedRun[],
  { model, approves, skipsHooks }: DryRunOptions,
): Promise<DryRun> {
  const { id, events } = thread.at(-1) as RecordedRun;
  const next: DryRun["next"] = [];
  const reached = new Set<string>();
  let needsDeps = false;
  const deps = new Proxy(
    {},
    {
      get() {
        needsDeps = true;
        return undefined;
      },
    },
  );
  const interceptor: Interceptor = {
    onReach: (path) => reached.add(path),
    override: (_, agent) => ({ model: offline(model ?? agent.model()) }),
    step(scope, key, planned, run) {
      const [{ options }, { path }] = [planned, scope.place(key)];
      if (skipsHooks && isOpeningHook(options)) return run(stubbed(planned, () => ({})));
      next.push({ path, options, isNew: !scope.lookUp(key) });
      scope.semaphore?.noteWait();
      return scope.execution.wait({ path }).then(never);
    },
    decide: async (scope, key, { kind, tool }) =>
      approves && kind === "approval" && tool && scope.lookUp(key) ? { approve: true } : undefined,
  };
  const at = Number(events.at(-1)?.at);
  const mayLeaveThread = events.some(({ type }) => type === "backgrounded");
  const { runtime, store } = await isolatedRuntime({
    definition,
    runs: thread,
    interceptor,
    now: () => at,
    mayLeaveThread,
  });
  const refuse = () => Promise.reject(new Error("No agent is run in a check."));
  const run = await nestedRuns.run(refuse, () => runtime.resume(id, { deps })).finally(() => runtime.close());
  return { run, next, reached, needsDeps, added: new RunView({ id, events: await store.read(id, events.length) }) };
}
