import type { Rehearsal } from "../agent/rehearsal.ts";
import { feigned } from "../engine/stand-in.ts";
import { StepwellError } from "../journal/errors.ts";
import type { Fork, JournalEvent } from "../journal/events.ts";
import type { RunState } from "../journal/state.ts";
import type { Model } from "../model/model.ts";
import type { Core } from "./core.ts";
import { Stock } from "./stock.ts";

const WITHHELD = "It did not run: writes are held back in this run.";

/** Lets reads through. Any other step gets what the same one gave in the stock, or else an error. */
export const withoutWrites = (stock: Stock): Rehearsal => ({
  step: (scope, key, planned, run) =>
    run(planned.options.effect === "read" ? planned : stock.serve(scope.place(key).path, planned, WITHHELD)),
});

/** What holds for a run in a forked thread. The ban on writes is the thread's, and the changes are the fork's own. */
export async function forkRehearsal(core: Core, fork: Fork, { id, header }: RunState): Promise<Rehearsal> {
  const recast: Rehearsal["recast"] = (scope) => ({
    instructions: scope === header.fork?.scope ? header.fork?.instructions : undefined,
    model: header.fork?.model && modelOf(core, header.fork.model),
  });
  if (fork.liveWrites)
    return {
      recast,
      step: sparingCopies(await core.store.read(id)),
      remark: `(This is a fork of run ${fork.runId}, and writes for real.)`,
    };
  // If the other run has been deleted there is no stock, and every write is refused.
  const stock = new Stock(await core.store.read(fork.runId), fork.after);
  return {
    ...withoutWrites(stock),
    recast,
    decide: async (_scope, _key, question) => stock.decision(question),
    remark: "(This is a fork, which changes nothing.)",
  };
}

/** The steps that a fork has copied were made by the other run, which still counts on them. So they are never undone. */
function sparingCopies(events: JournalEvent[]): Rehearsal["step"] {
  const own = events.findIndex(({ type }) => type === "run-started");
  const copied = new Set(events.slice(0, own).map((event) => `${Object(event).path}/undo`));
  return (scope, key, planned, run) =>
    run(planned.options.kind === "undo" && copied.has(scope.place(key).path) ? feigned(planned, () => {}) : planned);
}

function modelOf({ model, modelNamed, forkModels }: Core, { name, isNamed }: NonNullable<Fork["model"]>): Model {
  const found = isNamed ? modelNamed?.(name) : (forkModels.get(name) ?? (model?.name === name ? model : undefined));
  if (found) return found;
  const message = `This fork was given ${name} as an object. Resume it on a runtime that has that as its model.`;
  throw new StepwellError("model_invalid", message, { value: name });
}
