import { invalidOption, StepwellError, toError } from "../../util/errors.ts";
import type { Json } from "../../util/json.ts";
import { isObject } from "../../util/json.ts";
import { checkOptions } from "../../util/options.ts";
import type { Definition, Typed } from "../call/definition.ts";
import type { EventOf, Fork, JournalEvent } from "../journal/events.ts";
import { isWithin } from "../journal/events.ts";
import type { RunSummary } from "../journal/indexes.ts";
import { sourcesOf } from "../journal/indexes.ts";
import { runNotFound } from "../journal/journal.ts";
import { findRun } from "../journal/store.ts";
import type { LanguageModel, Model } from "../model/model.ts";
import { toCallResult } from "../thread/results.ts";
import type { Run } from "../thread/run.ts";
import { RunView, readRuns } from "../thread/view.ts";
import { advance } from "./advance.ts";
import type { CallOptions, RuntimeContext } from "./context.ts";
import { lacksFunction, needsOf, preflight } from "./context.ts";
import { copyOf, importRuns } from "./copy.ts";
import { depsMissing } from "./deps.ts";
import { deleteThread } from "./retention.ts";
import type { Recipient, ScreenedFields } from "./screen.ts";
import { screen } from "./screen.ts";
import type { ResumeOptions, StartOptions } from "./start-options.ts";
import { RESUME_OPTIONS } from "./start-options.ts";
import { tryThread } from "./threads.ts";

/** Where a fork starts, and what is changed in it. */
export interface ForkOptions extends ResumeOptions, Pick<StartOptions, "launch" | "requestedBy"> {
  /**
   * The first turn to repeat: a number, or the path of a sub-agent's turn. The default is 1, or the turn that reads
   * `results`.
   */
  turn?: number | string;
  /** Replaces the instructions of that turn's agent. */
  instructions?: string;
  /** Replaces the model of every agent. */
  model?: string | LanguageModel | Model;
  /** Replaces tool results of the previous turn, keyed by tool name or call id. */
  results?: Record<string, unknown>;
  /** At turn 1 this replaces the run's input. At a later turn it is added as a new message. */
  input?: unknown;
  /** Replaces the run's agent. */
  agent?: Typed<never, unknown> | string;
  /** Executes writes, including writes that the original run has already made. */
  liveWrites?: boolean;
  /** The run's own user asked for the fork, so a server lists it among that user's runs. */
  byOwner?: boolean;
}

const OPTIONS = [
  "byOwner",
  "turn",
  "instructions",
  "model",
  "results",
  "input",
  "agent",
  "liveWrites",
  "launch",
  "requestedBy",
  ...RESUME_OPTIONS,
];

/** Copies a run up to a turn into a new thread, and executes the copy from there. */
export async function fork(
  context: RuntimeContext,
  source: RunSummary,
  options: ForkOptions,
  caller: CallOptions & { definition: Definition },
): Promise<Run> {
  const { store, host } = context;
  const { definition } = caller;
  const { instructions, results = {}, liveWrites } = checked(options);
  const earlier = await readRuns(store, source.id);
  const events = earlier.pop()?.events ?? [];
  const view = new RunView({ id: source.id, events });
  const { header } = view;
  if (definition.kind !== header.kind)
    throw invalidOption(
      `Run ${source.id} is a run of ${header.kind === "agent" ? "an agent" : `a ${header.kind}`}, so its fork must be one too.`,
    );
  // Whoever names a model has chosen whose key pays.
  if (options.model === undefined && lacksFunction(context, header)) throw await depsMissing(context, source.id);
  const branch = branchAt(view, options.turn, Object.keys(results));
  const isStart = branch.path === "turn/1";
  if (options.input !== undefined && branch.scope !== undefined)
    throw invalidOption("Only a fork at a turn of the run's own agent can be given an input.");
  const input = options.input === undefined ? undefined : await definition.accept(options.input, host.id);
  const past = await withResults(isStart ? [] : settledPart(events.slice(1, branch.after)), branch.path, results);
  const model = modelFor(context, options.model);
  await preflight(context, definition, model);

  const [runId, threadId, at] = [host.id(), host.id(), host.now()];
  // The run's own input has passed its own agent's hooks, and only another agent's have yet to see it.
  const isOtherAgent = ![definition.name, ...definition.aliases].includes(header.agent);
  const fresh = input === undefined && isStart && isOtherAgent ? header.input : input;
  const recipient = { ...header, agent: definition.name, runId, threadId, createdAt: at };
  const message = fresh === undefined ? undefined : await toStored(context, fresh, recipient, caller);
  const sources = sourcesOf([header]);
  const created: JournalEvent = {
    ...header,
    at,
    threadId,
    agent: definition.name,
    ...(isStart && message && { screened: undefined, screeningTime: undefined, secrets: undefined, ...message }),
    ...(isStart && input !== undefined && { schedule: undefined }),
    key: undefined,
    inputHash: undefined,
    isCopy: undefined,
    trial: undefined,
    hasDeps: caller.deps !== undefined || context.deps !== undefined || undefined,
    needs: needsOf(context),
    requestedBy: options.requestedBy ?? header.requestedBy,
    launch: options.launch,
    sources,
    fork: {
      runId: source.id,
      ...branch,
      instructions: instructions ?? (header.fork?.scope === branch.scope ? header.fork?.instructions : undefined),
      model: model ? { name: model.name, isNamed: typeof options.model === "string" } : header.fork?.model,
      liveWrites: liveWrites || undefined,
      madeBy: options.byOwner ? "owner" : "operator",
    },
  };
  const steered: JournalEvent[] =
    isStart || !message
      ? []
      : [{ type: "steered", input: message.input, screened: message.screened, secrets: message.secrets, at }];
  const copy = (events: JournalEvent[], runId: string) =>
    copyOf(events, { runId, threadId, newId: host.id, isPaidFor: true, sources });
  const copies = earlier.map(({ events }) => {
    const id = host.id();
    return { id, events: copy(events, id) };
  });
  // With the lease taken first, no worker can pick the run up without this caller's deps.
  const lease = await tryThread(context, threadId);
  try {
    await importRuns(store, [...copies, { id: runId, events: [created, ...copy(past, runId), ...steered] }]);
    if (await findRun(store, source.id))
      return await advance(context, { runId, threadId, isNew: true, lease, isOwn: true }, caller);
  } finally {
    await lease?.release();
  }
  // The source was deleted while it was being copied.
  await deleteThread(context, threadId);
  throw runNotFound(source.id);
}

/** A fork's input as it may be stored. If it cannot be checked, no fork is made. */
async function toStored(
  context: RuntimeContext,
  input: Json,
  recipient: Recipient,
  caller: CallOptions & { definition: Definition },
): Promise<Partial<ScreenedFields> & { input: Json }> {
  if (!caller.definition.screen) return { input };
  const { fields, error } = await screen(context, caller.definition.screen, input, recipient, caller);
  if (error) throw toError(error);
  return fields;
}

function checked(options: ForkOptions): ForkOptions {
  checkOptions(options, OPTIONS, "a fork");
  const { instructions = "", results = {}, liveWrites = false } = options;
  if (typeof instructions !== "string") throw invalidOption("A fork's instructions must be a string.", instructions);
  if (!isObject(results))
    throw invalidOption("A fork's results must be an object, keyed by tool name or call id.", results);
  if (typeof liveWrites !== "boolean") throw invalidOption("A fork's liveWrites must be true or false.", liveWrites);
  return options;
}

function modelFor({ modelNamed, forkModels }: RuntimeContext, given: ForkOptions["model"]): Model | undefined {
  const model = given === undefined ? undefined : modelNamed?.(given);
  if (model && typeof given !== "string") forkModels.set(model.name, model);
  return model;
}

const resultsOf = (view: RunView, name: string) =>
  view.ended("call").filter(({ meta }) => meta.tool === name || meta.id === name);

/** The path of the turn after the one that some path is in. */
const turnAfter = (path: string) => path.replace(/(\d+)\/call\/\d+$/, (_, turn) => String(Number(turn) + 1));

function branchAt(view: RunView, turn: ForkOptions["turn"], [name]: string[]): Pick<Fork, "path" | "scope" | "after"> {
  const turns = view.started("model");
  const [call] = name === undefined ? [] : resultsOf(view, name);
  if (name !== undefined && !call) throw invalidOption(`The run has no result of a call "${name}".`, name);
  const given = String(turn ?? (call ? turnAfter(call.path) : (turns[0]?.path ?? 1)));
  const path = /^\d+$/.test(given) ? `turn/${given}` : given.replace(/\/model$/, "");
  const found = turns.find((event) => event.path === `${path}/model`);
  if (found)
    return {
      path,
      scope: found.scope,
      after: view.events.findIndex((event) => "path" in event && isWithin(event.path, path)),
    };
  const paths = [...new Set(turns.map(({ path }) => path.replace(/\/model$/, "")))];
  const known = paths.length > 6 ? [...paths.slice(0, 5), "…", paths.at(-1)] : paths;
  const has =
    known.length > 0
      ? `Its turns are ${known.join(", ")}.`
      : "A fork begins at a model's turn, and this run has no turns.";
  throw new StepwellError("turn_not_found", `The run has no turn "${path}". ${has}`, {
    value: turn,
  });
}

/** Without the run's own starts and stops, and without what other branches had only begun: the fork does that again. */
function settledPart(events: JournalEvent[]): JournalEvent[] {
  const settled = new Set(
    events.flatMap((event) => (event.type === "ended" || event.type === "decided" ? event.path : [])),
  );
  return events.filter((event) => {
    if (["asked", "approved", "withdrawn"].includes(event.type) || (event.type === "started" && event.effect))
      return "path" in event && settled.has(event.path);
    return event.type === "steered" || "path" in event;
  });
}

async function withResults(
  past: JournalEvent[],
  turn: string,
  results: Record<string, unknown>,
): Promise<JournalEvent[]> {
  const [changed, view] = [[...past], new RunView({ id: "", events: past })];
  for (const [name, output] of Object.entries(results)) {
    const calls = resultsOf(view, name).filter(({ path }) => turnAfter(path) === turn);
    const [call] = calls;
    if (!call) throw invalidOption(`The turn before ${turn} has no call "${name}".`, name);
    if (calls.length > 1) {
      const ids = calls.map(({ meta }) => meta?.id).join(", ");
      throw invalidOption(`The turn before ${turn} calls ${name} more than once. Name one of ${ids}.`, name);
    }
    const position = view.records.indexOf(call);
    changed[position] = {
      ...(past[position] as EventOf<"ended">),
      error: undefined,
      secrets: undefined,
      value: await toCallResult(output),
    };
  }
  return changed;
}
