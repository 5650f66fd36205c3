import { existsSync } from "node:fs";
import { resolve } from "node:path";
import { isOtelWanted, otel } from "../../adapters/otel/otel.ts";
import { defaultModel, runtimeModel } from "../../adapters/providers/names.ts";
import { isPostgres, withoutSecrets } from "../../adapters/stores/location.ts";
import { isMissing, openStore } from "../../adapters/stores/open.ts";
import { requireDefinition } from "../../core/call/definition.ts";
import type { RunHeader } from "../../core/journal/events.ts";
import type { Store } from "../../core/journal/store.ts";
import type { Observer } from "../../core/runtime/context.ts";
import { EVAL } from "../../features/evals/name.ts";
import { type Mcp, type McpOptions, mcp } from "../../features/mcp/client.ts";
import { map } from "../../features/patterns/map.ts";
import type { RuntimeOptions } from "../../index.ts";
import {
  createRuntime,
  type Middleware,
  type Model,
  model,
  type RunEvent,
  type Runnable,
  type Runtime,
} from "../../index.ts";
import { messageOf, StepwellError } from "../../util/errors.ts";
import { batchName } from "../../util/format.ts";
import { toRunnable } from "../../wiring/runnable.ts";
import { assistant, exportsOf, loadAgents } from "./agent-file.ts";
import { chatAssistant } from "./chat-assistant.ts";
import { type Flags, priceOf, usage } from "./flags.ts";
import { offerEngine } from "./pull.ts";
import { labelOf } from "./run-labels.ts";
import { oneLine, paint, say } from "./terminal.ts";

/** What a run records of how it was started, so that another command can continue it. */
export type Launch = {
  file?: string;
  model?: string;
  baseUrl?: string;
  price?: string;
  allowWrites?: boolean;
  allowCommands?: boolean;
  allowNetwork?: boolean;
  mount?: string[];
  /** Without a file, the agent is the chat's assistant, which has a shell. */
  isChat?: boolean;
  mcp?: string;
  offersTools?: boolean;
  /** For a batch: how many records are worked on at once. */
  concurrency?: number;
  cwd: string;
};

/** A runtime with the agents of one file. */
export interface Loaded {
  runtime: Runtime;
  store: Store;
  agents: Runnable[];
  /** The agent that `--name` picks, or the first. */
  agent: Runnable;
  /** For each agent, the workflow that runs it on the records of a file. */
  batches: Runnable[];
  /** The exporter that the environment asks for, if any. */
  observers: Observer[];
  /** The model that `--model` names. */
  model: Model | undefined;
  /** The `model`, `budgets` and `deps` of the file's `server` export, with `--model` in the first. Every command uses them. */
  accounting: Pick<RuntimeOptions, "model" | "budgets" | "deps">;
  launch: Launch;
  /** Calls back with the events of every run that this process executes. Returns a function that stops that. */
  watchEvents(listener: (event: RunEvent) => void): () => void;
}

/** Opens the store for the length of a command. */
async function withStore<T>(flags: Flags, use: (store: Store) => Promise<T>): Promise<T> {
  const store = await openStore(flags.store);
  return use(store).finally(() => store.close());
}

/** Like `withStore`, for a command that should not create one. */
export async function withExistingStore<T>(flags: Flags, use: (store: Store) => Promise<T>): Promise<T> {
  return withStore((await isMissing(flags.store)) ? { ...flags, store: ":memory:" } : flags, use);
}

/** Loads an agent file, or the general assistant, and opens the store only once that has worked. */
export async function withAgents<T>(
  file: string | undefined,
  flags: Flags,
  use: (loaded: Loaded) => Promise<T>,
): Promise<T> {
  const { baseUrl, price, allowWrites, allowCommands, allowNetwork, isChat, offersTools } = flags;
  const forChat = { isChat, allowCommands, allowNetwork, mount: flags.mount?.map((path) => resolve(path)) };
  const mcp = flags.mcp === undefined ? undefined : resolve(flags.mcp);
  const concurrency = flags.each === undefined ? undefined : Number(flags.concurrency);
  const prepared = await prepare(
    {
      file,
      model: flags.model,
      baseUrl,
      price,
      allowWrites,
      mcp,
      offersTools,
      concurrency,
      ...forChat,
      cwd: process.cwd(),
    },
    flags,
  );
  return withStore(flags, (store) => useRuntime(store, prepared, use));
}

/** Loads the code that a stored run was started with. Flags override what it recorded. */
export async function withAgentsOf<T>(
  header: RunHeader,
  store: Store,
  flags: Flags,
  use: (loaded: Loaded) => Promise<T>,
): Promise<T> {
  const recorded = header.launch as Launch | undefined;
  if (header.agent.endsWith(EVAL))
    throw new StepwellError("eval_run", 'The run is an eval. To continue it, repeat its "stepwell eval" command.');
  if (header.operator || header.rewind)
    throw usage(`That run was not made by an agent, so it has no code to execute. ${oneLine(labelOf(header), 200)}.`);
  const depsMissing = () =>
    new StepwellError(
      "deps_missing",
      "The run needs deps. Resume it in the program that has them, or add a deps function to the agent file's server export.",
    );
  if (header.hasDeps && !recorded && !flags.agent) throw depsMissing();
  if (!recorded && !flags.agent) {
    throw new StepwellError(
      "agent_file_missing",
      `The run was started by a program. Name the file that exports "${header.agent}" with --agent.`,
    );
  }
  const file = flags.agent ? resolve(flags.agent) : recorded?.file;
  const cwd = recorded && existsSync(recorded.cwd) ? recorded.cwd : process.cwd();
  if (!file && cwd !== recorded?.cwd)
    throw new StepwellError(
      "agent_file_missing",
      `The run's folder, ${recorded?.cwd}, is gone. Restore it, or cancel the run.`,
    );
  const path = isPostgres(flags.store) ? flags.store : resolve(flags.store);
  // The run's tools and files use paths relative to that folder.
  process.chdir(cwd);
  const baseUrl = flags.baseUrl ?? (flags.model ? undefined : recorded?.baseUrl);
  const price = flags.price ?? (flags.model ? undefined : recorded?.price);
  const launch = {
    file,
    model: flags.model ?? recorded?.model,
    baseUrl,
    price,
    allowWrites: recorded?.allowWrites,
    allowCommands: recorded?.allowCommands,
    allowNetwork: recorded?.allowNetwork,
    mount: recorded?.mount,
    isChat: recorded?.isChat,
    mcp: recorded?.mcp,
    offersTools: recorded?.offersTools,
    concurrency: recorded?.concurrency,
    cwd,
  };
  const prepared = await prepare(launch, { ...flags, store: path, name: header.agent }, true);
  return useRuntime(store, prepared, (loaded) =>
    header.hasDeps && !loaded.accounting.deps ? Promise.reject(depsMissing()) : use(loaded),
  );
}

type Prepared = Omit<Loaded, "runtime" | "store" | "batches" | "observers" | "watchEvents"> & { servers: Mcp[] };

const onError = (error: unknown) => say(`${paint("red", "error:")} ${oneLine(messageOf(error), 800)}`);

async function useRuntime<T>(
  store: Store,
  { servers, ...rest }: Prepared,
  use: (loaded: Loaded) => Promise<T>,
): Promise<T> {
  const batches = rest.agents.map((each) => {
    const aliases = requireDefinition(each).aliases.map(batchName);
    return map({ name: batchName(each.name), aliases, each, concurrency: rest.launch.concurrency });
  });
  const observers = isOtelWanted() ? [await otel()] : [];
  const listeners = new Set<(event: RunEvent) => void>();
  const watchEvents: Loaded["watchEvents"] = (listener) => {
    listeners.add(listener);
    return () => void listeners.delete(listener);
  };
  const runtime = await createRuntime({
    store,
    agents: [...rest.agents, ...batches],
    ...rest.accounting,
    observers,
    onError,
    onEvent(event) {
      for (const listener of listeners) listener(event);
    },
  });
  return use({ runtime, store, batches, observers, watchEvents, ...rest }).finally(async () => {
    await runtime.close();
    const unsent = (error: unknown) =>
      say(paint("yellow", `! Telemetry was not sent: ${oneLine(messageOf(error), 300)}`));
    await Promise.all([...servers.map(({ close }) => close()), ...observers.map(({ close }) => close().catch(unsent))]);
  });
}

async function prepare(launch: Launch, { store, name, isOffline }: Flags, mayBeMissing = false): Promise<Prepared> {
  const { file, baseUrl } = launch;
  const servers: Mcp[] = [];
  async function connect(options: McpOptions): Promise<Mcp> {
    const connected = await mcp({
      ...options,
      onError: ({ message }) => say(paint("yellow", `! ${oneLine(message, 800)}`)),
    });
    servers.push(connected);
    return connected;
  }
  const { allowWrites, allowCommands, allowNetwork, mount, offersTools } = launch;
  const hasModel = Boolean(launch.model ?? baseUrl);
  const findings: string[] = [];
  const loaded =
    file === undefined
      ? [launch.isChat ? await chatAssistant(launch, (line) => findings.push(line)) : assistant(launch)]
      : await loadAgents(file, {
          allowWrites,
          allowCommands,
          allowNetwork,
          mount,
          hasModel,
          offersTools,
          store,
          connect,
        });
  const agents = launch.mcp === undefined ? loaded : withMcpTools(loaded, await connect({ file: launch.mcp }));
  const named = agents.find((agent) => name === undefined || [agent.name, batchName(agent.name)].includes(name));
  if (!named && !mayBeMissing)
    throw usage(`There is no agent "${name}" here, only ${agents.map((agent) => agent.name).join(", ")}.`);
  const agent = named ?? (agents[0] as Runnable);
  const { kind, model: own } = requireDefinition(agent);

  // A server with one model takes any name for it.
  const given = launch.model ?? (baseUrl ? "default" : undefined);
  const fallback = given === undefined && !own && kind === "agent" ? defaultModel() : undefined;
  // The assistant keeps its model when it is resumed in a shell with other keys.
  const chosen = given ?? (file === undefined && !isOffline ? fallback?.name : undefined);
  const override = chosen === undefined ? undefined : model(chosen, { baseUrl, price: priceOf(launch.price) });
  if (launch.price && !override) throw usage("--price needs --model or --base-url.");
  const exported = ((file && exportsOf(file)?.server) || {}) as RuntimeOptions;
  const choose = runtimeModel(exported.model);
  const accounting: Loaded["accounting"] = {
    model:
      typeof choose === "function"
        ? (request) => choose({ ...request, model: override ?? request.model })
        : (override ?? choose),
    budgets: exported.budgets,
    deps: exported.deps,
  };
  // A function decides for each request.
  const used =
    typeof choose === "function" ? undefined : (override ?? choose ?? own ?? (fallback && model(fallback.name)));
  if (used && !isOffline) {
    const why =
      fallback && !choose
        ? ` (${fallback.because ? `${fallback.because} is set` : "no API key is set"})`
        : baseUrl
          ? ` at ${new URL(baseUrl).host}`
          : "";
    say(paint("dim", oneLine(`${agent.name} · ${used.name}${why}`, 300)));
    if ((await used.load()).provider === "local") await offerEngine(used.name);
  }
  for (const line of findings) say(line);
  return {
    agents,
    accounting,
    agent,
    model: override,
    servers,
    launch: { ...launch, file: file && resolve(file), model: chosen },
  };
}

function withMcpTools(agents: Runnable[], servers: Middleware): Runnable[] {
  const extended = agents.map((agent) => requireDefinition(agent).extend?.([servers], undefined));
  if (extended.every((definition) => !definition))
    throw usage("--mcp gives tools to an agent, and this file exports none.");
  return agents.map((agent, index) => (extended[index] ? toRunnable(extended[index], agent.inputSchema) : agent));
}

/** Expands a prefix to the one id that begins with it. */
export async function resolveId(store: Store, what: "run" | "request", prefix: string): Promise<string> {
  const query = { idPrefix: prefix, limit: 6 };
  const ids =
    prefix === "" ? [] : (await (what === "run" ? store.runs(query) : store.requests(query))).map(({ id }) => id);
  if (ids.length === 1) return ids[0] as string;
  if (ids.length > 1) throw usage(`"${prefix}" could be ${ids.join(" or ")}. Give more of the id.`);
  const list = what === "run" ? "runs" : "inbox";
  throw new StepwellError(
    `${what}_not_found`,
    `There is no ${what} "${prefix}" in this store. "stepwell ${list}" lists them; --store names another.`,
  );
}

/** `withExistingStore`, for a command whose result would mislead if it came from an empty store. */
export async function withStoreThatExists<T>(flags: Flags, work: (store: Store) => Promise<T>): Promise<T> {
  if (await isMissing(flags.store))
    throw usage(`There is no store at ${withoutSecrets(flags.store)}. Name the runs' store with --store.`);
  return withExistingStore(flags, work);
}
