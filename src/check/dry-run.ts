import type { Definition } from "../agent/frame.ts";
import type { Rehearsal } from "../agent/rehearsal.ts";
import { never } from "../engine/execution.ts";
import { feigned } from "../engine/stand-in.ts";
import type { StepOptions } from "../engine/step.ts";
import type { Model, Run } from "../index.ts";
import type { JournalEvent } from "../journal/events.ts";
import { offline } from "../replay/offline.ts";
import { stage } from "../replay/stage.ts";
import type { RecordedRun } from "../runtime/copy.ts";
import { noRuns } from "../runtime/no-runs.ts";

/** How far today's code gets with a run before it would touch anything. */
export interface DryRun {
  run: Run;
  /** What it added to the journal. */
  events: JournalEvent[];
  /** The steps that it would take next. One that the run had not come to before `isNew`. */
  next: { path: string; options: StepOptions; isNew: boolean }[];
  /** The paths of all the primitives that the code came to. */
  reached: Set<string>;
  /** Whether the code looked into its `deps`, which are empty here. */
  needsDeps: boolean;
}

/** What a dry run does beyond looking. */
interface Pretence {
  model: Model | undefined;
  /** Every open approval of a call is given. */
  approves?: boolean;
  /** The hooks before an agent's first request have nothing to say. */
  skipsHooks?: boolean;
}

/** Resumes the last run of a thread on a copy, at the time when it stopped, and holds every step back. */
export async function dryRun(
  definition: Definition,
  thread: readonly RecordedRun[],
  pretence: Pretence,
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
  const rehearsal: Rehearsal = {
    reach: (path) => reached.add(path),
    recast: (_, agent) => ({ model: offline(pretence.model ?? agent.model()) }),
    step(scope, key, planned, run) {
      const [{ options }, { path }] = [planned, scope.place(key)];
      if (pretence.skipsHooks && /^(before|input)$/.test(options.kind)) return run(feigned(planned, () => ({})));
      next.push({ path, options, isNew: !scope.entry(key) });
      scope.slots?.noteWait();
      return scope.execution.wait({ path }).then(never);
    },
    decide: async (scope, key, { kind, tool }) =>
      pretence.approves && kind === "approval" && tool && scope.entry(key) ? { approve: true } : undefined,
  };
  const at = Number(events.at(-1)?.at);
  const { runtime, store } = await stage({ definition, runs: thread, rehearsal, now: () => at });
  const refuse = () => Promise.reject(new Error("No agent is run in a check."));
  const run = await noRuns.run(refuse, () => runtime.resume(id, { deps })).finally(() => runtime.close());
  return { run, next, reached, needsDeps, events: await store.read(id, events.length) };
}
