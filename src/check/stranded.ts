import type { Definition } from "../agent/frame.ts";
import type { Model } from "../index.ts";
import { messageOf, withoutAdvice } from "../journal/errors.ts";
import type { RunHeader } from "../journal/events.ts";
import { allRuns, readHeader } from "../journal/look-up.ts";
import type { Store } from "../journal/store.ts";
import { type RecordedRun, readThread } from "../runtime/copy.ts";
import { UNFINISHED } from "../runtime/order.ts";
import { didYouMean } from "../tool/suggest.ts";
import { dryRun } from "./dry-run.ts";
import type { Finding } from "./finding.ts";
import { repeatIn } from "./repeats.ts";

/** What is about to be deployed. */
export interface Deploy {
  definitions: readonly Definition[];
  model: Model | undefined;
  /** Whether a run is one that this code should be able to go on with. */
  isOurs(header: RunHeader): boolean;
}

/** Tries each open run on today's code, and says which could not go on. */
export async function checkOpenRuns(store: Store, deploy: Deploy): Promise<{ count: number; findings: Finding[] }> {
  const byName = new Map(
    deploy.definitions.flatMap((each) => [each.name, ...each.aliases].map((name) => [name, each])),
  );
  const findings: Finding[] = [];
  let count = 0;
  for await (const run of allRuns(store, { status: UNFINISHED })) {
    const header = await readHeader(store, run.id);
    const definition = byName.get(run.agent);
    if (!definition && !deploy.isOurs(header)) continue;
    count++;
    const found = definition
      ? await tryRun(definition, await readThread(store, run), header, deploy.model)
      : stranded(
          `There is no agent "${run.agent}".${didYouMean(run.agent, byName.keys())} Keep it, or list that name in its successor's aliases.`,
        );
    if (found) findings.push({ ...found, runId: run.id });
  }
  return { count, findings };
}

const stranded = (message: string): Finding => ({ level: "error", code: "stranded", message });

async function tryRun(
  definition: Definition,
  thread: RecordedRun[],
  header: RunHeader,
  model: Model | undefined,
): Promise<Finding | undefined> {
  if (definition.kind !== header.kind) return stranded(`"${header.agent}" is no longer of the kind ${header.kind}.`);
  const { id, events } = thread.at(-1) as RecordedRun;
  // A queued run waits for those before it, which are tried themselves.
  const earlier = thread.slice(0, -1).filter((run) => run.events.at(-1)?.type === "run-ended");
  const own = [...earlier, { id, events }];
  const last = events.at(-1);
  const wasAtRest = last?.type === "run-paused" && !last.error && (last.wakeAt ?? Infinity) > last.at;
  try {
    const dry = await dryRun(definition, own, { model });
    const { run, events: added } = dry;
    if (run.error && header.hasDeps && dry.needsDeps)
      return {
        level: "warning",
        code: "unchecked",
        message: `It cannot be tried without its deps: ${run.error.message}`,
      };
    if (run.error) return stranded(withoutAdvice(run.error.message));
    const dropped = added.find((event) => event.type === "withdrawn");
    if (dropped) return stranded(`Its request at ${dropped.path} would be dropped.`);
    const repeat = repeatIn(events, dry);
    if (repeat) return repeat;
    const moved = wasAtRest && added.find((event) => event.type === "asked");
    if (moved)
      return {
        level: "warning",
        code: "asked_again",
        message: `It would open a new request: ${moved.request.question}`,
      };
    if (run.requests.some(({ kind, tool }) => kind === "approval" && tool))
      return await tryApproved(definition, own, model);
    return undefined;
  } catch (error) {
    return stranded(messageOf(error));
  }
}

/** What waits for an approval only meets a changed schema once it has it. */
async function tryApproved(
  definition: Definition,
  thread: RecordedRun[],
  model: Model | undefined,
): Promise<Finding | undefined> {
  for (const event of (await dryRun(definition, thread, { model, approves: true })).events) {
    if (event.type === "asked" && event.path.endsWith("/again"))
      return {
        level: "warning",
        code: "asked_again",
        message: `${event.request.tool} has changed, so it would have to be approved once more.`,
      };
    if (event.type === "ended" && event.kind === "call" && /^(invalid_input|forbidden)$/.test(event.error?.code ?? ""))
      return {
        level: "warning",
        code: "approval_void",
        message: `Even if it is approved, ${event.meta?.tool} would be refused: ${event.error?.message}`,
      };
  }
  return undefined;
}
