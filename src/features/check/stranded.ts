import {
  allRuns,
  childOf,
  type Definition,
  isAction,
  type JournalEvent,
  type RecordedRun,
  type RunHeader,
  RunView,
  readHeader,
  readRuns,
  type Started,
  toolNameOf,
  UNFINISHED,
} from "../../extend.ts";
import type { Model, Store } from "../../index.ts";
import { messageOf, withoutAdvice } from "../../util/errors.ts";
import { didYouMean } from "../../util/suggest.ts";
import { type DryRun, dryRun } from "./dry-run.ts";
import type { Finding } from "./finding.ts";

/** What is about to be deployed. */
export interface Deploy {
  definitions: readonly Definition[];
  model: Model | undefined;
  /** Whether a run or a schedule is one that this code should be able to continue. */
  isOurs(header: Pick<RunHeader, "agent" | "launch">): boolean;
}

/** Tries each open run on today's code, and says which could not continue. */
export async function checkOpenRuns(store: Store, deploy: Deploy): Promise<{ count: number; findings: Finding[] }> {
  const byName = new Map(
    deploy.definitions.flatMap((each) => [each.name, ...each.aliases].map((name) => [name, each])),
  );
  const findings: Finding[] = [];
  let count = 0;
  for await (const run of allRuns(store, { status: [...UNFINISHED, "background"] })) {
    const header = await readHeader(store, run.id);
    const definition = byName.get(run.agent);
    if (!definition && !deploy.isOurs(header)) continue;
    count++;
    const found = definition
      ? await tryRun(definition, await readRuns(store, run.id), header, deploy.model)
      : stranded(
          `There is no agent "${run.agent}".${didYouMean(run.agent, byName.keys())} Keep the agent, or add that name to the aliases of the agent that replaces it.`,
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
  const earlier = thread
    .slice(0, -1)
    .filter((run) => run.events.findLast(({ type }) => type !== "settled")?.type === "run-ended");
  const own = [...earlier, { id, events }];
  // A run that was moved to the background waits for what it waited for before.
  const isMoved = (event: JournalEvent) =>
    (event.type === "backgrounded" && event.answer === undefined) ||
    (event.type === "ended" && event.kind === "receipt");
  const last = events.findLast((event) => !isMoved(event));
  const wasWaiting = last?.type === "run-paused" && !last.error && (last.wakeAt ?? Infinity) > last.at;
  try {
    const dry = await dryRun(definition, own, { model });
    const { run, added } = dry;
    if (run.error && header.hasDeps && dry.needsDeps)
      return {
        level: "warning",
        code: "unchecked",
        message: `The run cannot be checked without its deps: ${run.error.message}`,
      };
    if (run.error) return stranded(withoutAdvice(run.error.message));
    const dropped = added.records.find((record) => record.type === "withdrawn");
    if (dropped) return stranded(`The run's request at ${dropped.path} would be dropped.`);
    const repeat = findRepeatedWrite(new RunView({ id, events }), dry);
    if (repeat) return repeat;
    const renamed = findRenamedWait(new RunView({ id, events }), dry);
    if (renamed) return renamed;
    const newRequest =
      wasWaiting &&
      added.records.filter((record) => record.type === "asked").find(({ request }) => request.kind !== "signal");
    if (newRequest)
      return {
        level: "warning",
        code: "asked_again",
        message: `The run would open a new request: ${newRequest.request.question}`,
      };
    if (run.requests.some(({ kind, tool }) => kind === "approval" && tool))
      return await tryApproved(definition, own, model);
    return undefined;
  } catch (error) {
    return stranded(messageOf(error));
  }
}

/** A signal goes to the oldest wait, so one that today's code no longer reaches would take it from the wait that replaces it. */
function findRenamedWait(recorded: RunView, { reached, added }: DryRun): Finding | undefined {
  const finished = new Set(recorded.records.flatMap((record) => (record.type === "ended" ? record.path : [])));
  const isLeft = ({ path, scope = "" }: Started) => !reached.has(path) && !finished.has(path) && !finished.has(scope);
  for (const old of recorded.started("signal").filter(isLeft)) {
    const fresh = added.records.find(
      (record) => record.type === "started" && record.kind === "signal" && record.meta.name === old.meta.name,
    ) as Started | undefined;
    if (fresh)
      return stranded(`The run would wait at "${fresh.path}", but its signal goes to the wait at "${old.path}".`);
  }
  return undefined;
}

/** A call that waits for approval is only checked against today's schema and policy once it is approved. */
async function tryApproved(
  definition: Definition,
  thread: RecordedRun[],
  model: Model | undefined,
): Promise<Finding | undefined> {
  const { added } = await dryRun(definition, thread, { model, approves: true });
  for (const record of added.records) {
    if (record.type === "asked" && record.path.endsWith("/again")) {
      const message = `${record.request.tool} has changed, so the call would have to be approved again.`;
      return { level: "warning", code: "asked_again", message };
    }
    if (record.type !== "ended" || !/^(invalid_input|forbidden)$/.test(record.error?.code ?? "")) continue;
    const tool = toolNameOf(record);
    const message = `Even if it is approved, ${tool} would be refused: ${record.error?.message}`;
    if (tool !== undefined) return { level: "warning", code: "approval_void", message };
  }
  return undefined;
}

/** A workflow finds a step by its key. If today's code starts a new step before it reaches a write that was made, that may be the same write renamed. */
function findRepeatedWrite(recorded: RunView, { next, reached, added }: DryRun): Finding | undefined {
  const [fresh] = next
    .filter(({ isNew }) => isNew)
    .sort((a, b) => Number(a.options.effect === "read") - Number(b.options.effect === "read"));
  const missed = fresh && findUnreachedWrite(recorded, reached);
  if (!missed) return undefined;
  const child = childOf(missed);
  const isSameChild =
    child && added.records.some((record) => record.type === "started" && childOf(record)?.name === child.name);
  const isLikely = fresh.options.effect !== "read" || isSameChild;
  const message = `The run would execute "${fresh.path}" before it reaches "${missed.path}", which has already made a write. If that step was renamed, the write could be made twice.`;
  return isLikely ? stranded(message) : { level: "warning", code: "may_repeat", message };
}

/** The first write of a workflow, or scope with a write in it, that the code did not reach. */
function findUnreachedWrite({ records, header }: RunView, reached: Set<string>): Started | undefined {
  const started = new Map(
    records.flatMap((record) => (record.type === "started" ? [[record.path, record] as const] : [])),
  );
  const finished = new Set(records.flatMap((record) => (record.type === "ended" ? record.path : [])));
  // A call that code has made is known by the record of its arguments.
  const isReached = (path: string) => reached.has(path) || reached.has(path.replace(/call\/0$/, "made"));
  for (const write of started.values()) {
    if (!write.effect || write.effect === "read" || !isAction(write)) continue;
    const chain = [write];
    for (let outer = started.get(write.scope ?? ""); outer; outer = started.get(outer.scope ?? ""))
      chain.unshift(outer);
    const index = chain.findIndex(({ path }) => !isReached(path) || finished.has(path));
    const [parent, step] = [chain[index - 1], chain[index]];
    // An agent goes straight to its latest turn, so it never reaches its earlier steps.
    const isInAgent = (parent ? childOf(parent) : header)?.kind === "agent";
    if (step && !isInAgent && !isReached(step.path)) return step;
  }
  return undefined;
}
