import { StepwellError } from "../../util/errors.ts";
import type { Interceptor } from "../call/definition.ts";
import { stubbed } from "../engine/scope.ts";
import type { Fork, JournalEvent } from "../journal/events.ts";
import { UNDO } from "../journal/events.ts";
import type { RunState } from "../journal/state.ts";
import type { Model } from "../model/model.ts";
import { RecordedResults } from "../thread/recorded-results.ts";
import { RunView } from "../thread/view.ts";
import type { RuntimeContext } from "./context.ts";

const WITHHELD = "It did not run: writes are held back in this run.";

/** Lets reads through. Any other step gets what the same step returned in the recording, or else an error. */
export const withoutWrites = (recorded: RecordedResults): Interceptor => ({
  step: (scope, key, planned, run) =>
    run(planned.options.effect === "read" ? planned : recorded.serve(scope.place(key).path, planned, WITHHELD)),
});

/** What holds for a run in a forked thread. The ban on writes is the thread's, and the changes are the fork's own. */
export async function forkInterceptor(
  context: RuntimeContext,
  fork: Fork,
  { id, header }: RunState,
): Promise<Interceptor> {
  const override: Interceptor["override"] = (scope) => ({
    instructions: scope === header.fork?.scope ? header.fork?.instructions : undefined,
    model: header.fork?.model && modelOf(context, header.fork.model),
  });
  if (fork.liveWrites)
    return {
      override,
      step: sparingCopies(await context.store.read(id)),
      remark: `(This is a fork of run ${fork.runId}, and writes for real.)`,
    };
  // If the other run has been deleted nothing is recorded, and every write is refused.
  const recorded = new RecordedResults(await RunView.read(context.store, fork.runId), fork.after);
  return {
    ...withoutWrites(recorded),
    override,
    decide: async (_scope, _key, question) => recorded.decision(question),
    remark: "(This is a fork, which changes nothing.)",
  };
}

/** The steps that a fork has copied were made by the other run, which still counts on them. So they are never undone. */
function sparingCopies(events: JournalEvent[]): Interceptor["step"] {
  const own = events.findIndex(({ type }) => type === "run-started");
  const copied = new Set(events.slice(0, own).flatMap((event) => ("path" in event ? `${event.path}/undo` : [])));
  return (scope, key, planned, run) =>
    run(planned.options.kind === UNDO && copied.has(scope.place(key).path) ? stubbed(planned, () => {}) : planned);
}

function modelOf(
  { model, modelNamed, forkModels }: RuntimeContext,
  { name, isNamed }: NonNullable<Fork["model"]>,
): Model {
  const found = isNamed ? modelNamed?.(name) : (forkModels.get(name) ?? (model?.name === name ? model : undefined));
  if (found) return found;
  const message = `This fork was given ${name} as an object. Resume it on a runtime whose model option is that model.`;
  throw new StepwellError("model_invalid", message, { value: name });
}
