import type { Rehearsal } from "../agent/rehearsal.ts";
import { toCallResult } from "../context/results.ts";
import { feigned, type Planned } from "../engine/stand-in.ts";
import { StepwellError, ToolError } from "../journal/errors.ts";
import { canned } from "../replay/canned.ts";
import { type Recording, subjectOf } from "../replay/recording.ts";
import { withoutWrites } from "../runtime/fork-rules.ts";
import { Stock } from "../runtime/stock.ts";
import type { Checked, Fault } from "./cases/case.ts";

/** What a trial has in place of the world: its case's faults and approvals, and no waiting. */
export function worldOf(
  { faults = [], approve }: Checked,
  recording: Recording | undefined,
  { writes, beforeWrite }: { writes: boolean; beforeWrite(): Promise<unknown> },
): Rehearsal {
  const live: Required<Rehearsal>["step"] = async (scope, _key, planned, run) => {
    if (planned.options.effect === "write") await scope.execution.hold(beforeWrite());
    return run(planned);
  };
  const inner: Rehearsal = recording ? canned(subjectOf(recording).events) : writes ? {} : withoutWrites(new Stock([]));
  const due = faults.map((fault) => ({ fault, left: fault.times ?? 1 }));
  return {
    step(scope, key, planned, run) {
      const { kind, meta } = planned.options;
      const next =
        kind === "call" ? due.find(({ fault, left }) => fault.toolName === meta?.tool && left > 0) : undefined;
      if (next) next.left--;
      const spoilt = next ? (given: Planned) => run(withFault(given, next.fault)) : run;
      return (inner.step ?? live)(scope, key, planned, spoilt);
    },
    decide: async (scope, key, question) =>
      question.kind === "approval" && approve !== undefined
        ? { approve, by: "eval" }
        : inner.decide?.(scope, key, question),
    sleep: async () => {},
  };
}

function withFault(planned: Planned, { error = "The service is unavailable.", timeout, output }: Fault): Planned {
  if (!timeout)
    return feigned(planned, () =>
      output === undefined ? Promise.reject(new ToolError(error, { code: "injected" })) : toCallResult(output),
    );
  return {
    ...planned,
    async work(attempt) {
      await planned.work(attempt);
      throw new StepwellError("injected", "It timed out.");
    },
  };
}
