import { checkOptions } from "../agent/checks.ts";
import type { Definition, Typed } from "../agent/frame.ts";
import { toCallResult } from "../context/results.ts";
import { invalidOption, StepwellError } from "../journal/errors.ts";
import { type EventOf, type Fork, isWithin, type JournalEvent } from "../journal/events.ts";
import { isObject, type JsonObject } from "../journal/json.ts";
import type { RunSummary } from "../journal/store.ts";
import type { LanguageModel, Model } from "../model/model.ts";
import { advance } from "./advance.ts";
import { copyOf, plant, readThread } from "./copy.ts";
import type { Core, Visit } from "./core.ts";
import type { Run } from "./run.ts";
import type { ResumeOptions } from "./runtime.ts";
import { LAUNCH } from "./start.ts";
import { tryThread } from "./thread.ts";

/** Where a fork branches off, and what is different in it. */
export interface ForkOptions extends ResumeOptions {
  /** The first turn to take anew: a number, or a sub-agent's by its path. Default 1, or the turn that reads `results`. */
  turn?: number | string;
  /** In place of those of that turn's agent. */
  instructions?: string;
  /** In place of every agent's. */
  model?: string | LanguageModel | Model;
  /** In place of those of the turn before, by the tool's name or the call's id. */
  results?: Record<string, unknown>;
  /** At turn 1 it replaces the run's input, and at a later one it is one more message. */
  input?: unknown;
  /** In place of the run's own. */
  agent?: Typed<never, unknown> | string;
  /** Make writes for real, those that the run has already made too. */
  liveWrites?: boolean;
}

const OPTIONS = ["turn", "instructions", "model", "results", "input", "agent", "liveWrites", "deps", "signal"];

/** Copies a run up to a turn into a new thread, and drives the copy from there. */
export async function fork(
  core: Core,
  source: RunSummary,
  options: ForkOptions & { [LAUNCH]?: JsonObject },
  visit: Visit & { definition: Definition },
): Promise<Run> {
  const { store, host } = core;
  const { definition } = visit;
  const { instructions, results = {}, liveWrites } = checked(options);
  const earlier = await readThread(store, source);
  const events = earlier.pop()?.events ?? [];
  const header = events[0] as EventOf<"run-created">;
  if (definition.kind !== header.kind)
    throw invalidOption(
      `Run ${source.id} is that of ${header.kind === "agent" ? "an agent" : `a ${header.kind}`}, and its fork must be too.`,
    );
  const branch = branchAt(events, options.turn, Object.keys(results));
  const isStart = branch.path === "turn/1";
  if (options.input !== undefined && branch.scope !== undefined)
    throw invalidOption("Only a fork at a turn of the run's own agent can be given an input.");
  const input = options.input === undefined ? undefined : await definition.accept(options.input, host.id);
  const past = await withResults(isStart ? [] : settledPart(events.slice(1, branch.after)), branch.path, results);
  const model = modelFor(core, options.model);
  await definition.preflight?.(model ?? core.model);

  const [runId, threadId, at] = [host.id(), host.id(), host.now()];
  const created: JournalEvent = {
    ...header,
    at,
    threadId,
    agent: definition.name,
    input: isStart ? (input ?? header.input) : header.input,
    key: undefined,
    isCopy: undefined,
    hasDeps: visit.deps !== undefined || core.deps !== undefined || undefined,
    launch: options[LAUNCH],
    fork: {
      runId: source.id,
      ...branch,
      instructions: instructions ?? (header.fork?.scope === branch.scope ? header.fork?.instructions : undefined),
      model: model ? { name: model.name, isNamed: typeof options.model === "string" } : header.fork?.model,
      liveWrites: liveWrites || undefined,
    },
  };
  const steered: JournalEvent[] = isStart || input === undefined ? [] : [{ type: "steered", input, at }];
  const copy = (events: JournalEvent[], runId: string) =>
    copyOf(events, { runId, threadId, newId: host.id, isPaidFor: true });
  const copies = earlier.map(({ events }) => {
    const id = host.id();
    return { id, events: copy(events, id) };
  });
  // With the lease taken first, no worker can pick the run up without this caller's deps.
  const lease = await tryThread(core, threadId);
  try {
    await plant(store, [...copies, { id: runId, events: [created, ...copy(past, runId), ...steered] }]);
    return await advance(core, { runId, threadId, isNew: true, lease, isOwn: true }, visit);
  } finally {
    await lease?.release();
  }
}

function checked(options: ForkOptions): ForkOptions {
  checkOptions(options, OPTIONS, "a fork");
  const { instructions = "", results = {}, liveWrites = false } = options;
  if (typeof instructions !== "string") throw invalidOption("A fork's instructions are text.", instructions);
  if (!isObject(results)) throw invalidOption("A fork's results are an object, by tool name or call id.", results);
  if (typeof liveWrites !== "boolean") throw invalidOption("A fork's liveWrites is true or false.", liveWrites);
  return options;
}

function modelFor({ modelNamed, forkModels }: Core, given: ForkOptions["model"]): Model | undefined {
  const model = given === undefined ? undefined : modelNamed?.(given);
  if (model && typeof given !== "string") forkModels.set(model.name, model);
  return model;
}

const isCallOf = (event: JournalEvent, name: string): event is EventOf<"ended"> =>
  event.type === "ended" && event.kind === "call" && (event.meta?.tool === name || event.meta?.id === name);

/** The path of the turn after the one that some path is in. */
const turnAfter = (path: string) => path.replace(/(\d+)\/call\/\d+$/, (_, turn) => String(Number(turn) + 1));

function branchAt(
  events: JournalEvent[],
  turn: ForkOptions["turn"],
  [name]: string[],
): Pick<Fork, "path" | "scope" | "after"> {
  const turns = events.filter((event) => event.type === "started" && event.kind === "model") as EventOf<"started">[];
  const call = name === undefined ? undefined : events.find((event) => isCallOf(event, name));
  if (name !== undefined && !call) throw invalidOption(`The run has no result of a call "${name}".`, name);
  const given = String(turn ?? (call ? turnAfter(call.path) : (turns[0]?.path ?? 1)));
  const path = /^\d+$/.test(given) ? `turn/${given}` : given.replace(/\/model$/, "");
  const found = turns.find((event) => event.path === `${path}/model`);
  if (found)
    return { path, scope: found.scope, after: events.findIndex((event) => isWithin(Object(event).path ?? "", path)) };
  const paths = [...new Set(turns.map(({ path }) => path.replace(/\/model$/, "")))];
  const known = paths.length > 6 ? [...paths.slice(0, 5), "…", paths.at(-1)] : paths;
  const has =
    known.length > 0 ? `It has ${known.join(", ")}.` : "A fork begins at a model's turn, and this run took none.";
  throw new StepwellError("turn_not_found", `The run has no turn "${path}". ${has}`, {
    value: turn,
  });
}

/** Without the run's own starts and stops, and without what other branches had only begun: the fork does that anew. */
function settledPart(events: JournalEvent[]): JournalEvent[] {
  const settled = new Set(
    events.flatMap((event) => (event.type === "ended" || event.type === "decided" ? event.path : [])),
  );
  return events.filter((event) => {
    if (event.type === "asked" || event.type === "withdrawn" || (event.type === "started" && event.effect))
      return settled.has(event.path);
    return event.type === "steered" || "path" in event;
  });
}

async function withResults(
  past: JournalEvent[],
  turn: string,
  results: Record<string, unknown>,
): Promise<JournalEvent[]> {
  const changed = [...past];
  for (const [name, output] of Object.entries(results)) {
    const calls = past.filter((event) => isCallOf(event, name)).filter(({ path }) => turnAfter(path) === turn);
    const [call] = calls;
    if (!call) throw invalidOption(`The turn before ${turn} has no call "${name}".`, name);
    if (calls.length > 1) {
      const ids = calls.map(({ meta }) => meta?.id).join(", ");
      throw invalidOption(`The turn before ${turn} calls ${name} more than once. Name one of ${ids}.`, name);
    }
    changed[past.indexOf(call)] = { ...call, error: undefined, value: await toCallResult(output) };
  }
  return changed;
}
