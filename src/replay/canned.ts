import type { Rehearsal } from "../agent/rehearsal.ts";
import type { JournalEvent } from "../journal/events.ts";
import { asText } from "../journal/json.ts";
import { Stock } from "../runtime/stock.ts";
import type { Difference } from "./compare.ts";

const MISSING = "It did not run: this run is a test, which has no result for that call.";

/** The steps that look at what a live model has said, and so cannot be taken from a recording. */
const LIVE = new Set(["model", "compaction", "input", "check"]);

/** Pairs a live model with a recording's tool results and decisions. No tool runs. */
export function canned(
  events: readonly JournalEvent[],
  onMissing?: (difference: Difference) => void,
): Rehearsal & { stock: Stock } {
  const stock = new Stock(events);
  let hasSpoken = false;
  const recalls = new Set(
    events.flatMap((event) => (event.type === "ended" && event.kind === "before" ? event.path : [])),
  );
  return {
    stock,
    step(scope, key, planned, run) {
      const { path } = scope.place(key);
      const { kind, meta, about, effect, input } = planned.options;
      hasSpoken ||= kind === "model";
      // Nothing tells whether such a step, a critic for one, is looking at the same thing as it did.
      const mayDiffer = hasSpoken && kind === "step" && effect === "read" && input === undefined;
      if (LIVE.has(kind) || mayDiffer || (kind === "before" && !recalls.has(path))) return run(planned);
      const now = `runs ${meta?.tool ?? path} ${asText(about?.input)}`.trim();
      const report = () => onMissing?.({ path, what: "The recording has no result for this.", recorded: "", now });
      return run(stock.serve(path, planned, MISSING, report));
    },
    decide: async (_scope, _key, question) => stock.decision(question),
    sleep: async () => {},
  };
}
