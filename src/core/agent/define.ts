import { channel } from "node:diagnostics_channel";
import { readFileSync } from "node:fs";
import { invalidOption, messageOf, StepwellError } from "../../util/errors.ts";
import type { Json } from "../../util/json.ts";
import { toJson } from "../../util/json.ts";
import { withPrompts } from "../../util/options.ts";
import { didYouMean } from "../../util/suggest.ts";
import { decodeText } from "../../util/text.ts";
import type { Definition, RunnableOptions, Schemas } from "../call/definition.ts";
import { adopting, childrenOf, readCommon } from "../call/definition.ts";
import type { Instructions, Middleware, StopCondition } from "../call/middleware.ts";
import { checkMiddleware, composeMiddleware, type Inherited, NO_HOOKS, NOTHING_INHERITED } from "../call/middleware.ts";
import type { Prompts } from "../call/prompts.ts";
import { defaultPrompts } from "../call/prompts.ts";
import { screenInput } from "../call/screen.ts";
import type { ContextOptions } from "../context/options.ts";
import { checkContext } from "../context/options.ts";
import { requirePrice } from "../limits/billing.ts";
import { toCaps, UNLIMITED } from "../limits/limits.ts";
import { ModelClient } from "../model/client.ts";
import type { Model } from "../model/model.ts";
import { checkPolicy, checkRules } from "../policy/rules.ts";
import { importInput } from "../thread/input.ts";
import { Catalogue } from "../tool/catalogue.ts";
import type { AnyData } from "../tool/needs.ts";
import { parse } from "../tool/schema.ts";
import type { Tools } from "../tool/toolset.ts";
import { Toolset } from "../tool/toolset.ts";
import type { Agent, LoadedInstructions } from "./agent.ts";
import { inheritedBelow } from "./agent.ts";
import { AgentRun } from "./agent-run.ts";
import { ANSWER_TOOL } from "./answer.ts";
import { runLoop } from "./loop.ts";
import { OWN_TOOLS } from "./own-tools.ts";

/** An agent's options, apart from its model and its schemas. */
export interface LoopOptions<T extends Tools = Tools, Deps = unknown, Data = AnyData> extends RunnableOptions {
  instructions?: Instructions<Deps, Data>;
  tools?: T;
  middleware?: readonly Middleware<Deps, Data>[];
  stopWhen?: StopCondition | readonly StopCondition[];
  /** How many tool calls of one turn execute at once, including the calls of sub-agents. Default 8. */
  concurrency?: number;
  prompts?: Partial<Prompts>;
  context?: ContextOptions<Deps>;
}

const OWN = ["model", "instructions", "tools", "middleware", "stopWhen", "concurrency", "prompts", "context"];

/** The inside of an agent. */
export interface AgentDefinition extends Definition {
  /** What it is made of, as things stand. */
  parts(): Agent;
}

/** What an agent is made of. A workflow has no such parts. */
export const agentOf = (definition: Definition): Agent | undefined =>
  (definition as Partial<AgentDefinition>).parts?.();

/** Checks an agent's options. Without a model of its own, it asks `fallback` at each run. */
export function defineAgent(options: LoopOptions & Schemas, own: Model | undefined, fallback: () => Model): Definition {
  const { name, description, owner, input, output, aliases } = readCommon("agent", options, OWN);
  const { middleware = [], stopWhen = [], concurrency = 8, policy, onInDoubt, onOutage, context = {} } = options;
  checkContext(context, owner);
  if (!(concurrency >= 1)) throw invalidOption(`The concurrency of ${owner} must be at least 1.`, concurrency);
  const bare: Agent = {
    name,
    model: () => own ?? fallback(),
    instructions: [loadInstructions(options.instructions, owner)],
    tools: new Toolset([adopting(options.tools, own)]),
    catalogue: undefined,
    output,
    middleware: pinning(context),
    hooks: NO_HOOKS,
    stopWhen: [stopWhen].flat(),
    caps: { turns: 25, ...toCaps(options.limits ?? {}) },
    concurrency: Math.floor(concurrency),
    prompts: withPrompts(defaultPrompts, options.prompts, owner),
    policy,
    onInDoubt,
    onOutage,
    context,
  };

  function define(base: Agent, added: readonly Middleware[], removed: readonly string[] = []): AgentDefinition {
    const toolsNow = () => added.map(({ tools }) => tools);
    const equipped = () => equip(base, added, removed, { owner, own });
    let [agent, equippedWith] = [equipped(), toolsNow()];
    function current(): Agent {
      if (toolsNow().some((tools, index) => tools !== equippedWith[index]))
        [agent, equippedWith] = [equipped(), toolsNow()];
      return agent;
    }
    return {
      name,
      description,
      kind: "agent",
      aliases,
      input,
      output: base.output,
      model: own,
      async accept(given, newId) {
        if (!input) return importInput(given, newId);
        const value = toJson(await parse(input, given, `The input of ${owner}`, "invalid_input"));
        // The journal takes a list for a list of messages.
        return Array.isArray(value) ? JSON.stringify(value) : (value ?? null);
      },
      screen:
        agent.hooks.onInput.length > 0
          ? { run: (given, ctx) => screenInput(agent.hooks.onInput, given, ctx), timeLimit: agent.caps.time }
          : undefined,
      async preflight(override, isCappedAbove) {
        const isCapped = isCappedAbove || (agent.caps.usd ?? UNLIMITED) < UNLIMITED;
        for (const used of override ? [override] : isCapped ? [agent.model(), context.summaryModel] : [])
          if (isCapped && used) requirePrice(await ModelClient.connect(used));
        for (const child of childrenOf(agent.tools)) await child.preflight?.(override, isCapped);
      },
      ownMiddleware: agent.middleware,
      inheritedBelow: (outer) => inheritedBelow(agent, outer),
      middleware: [...agent.middleware, ...childrenOf(agent.tools).flatMap((child) => child.middleware ?? [])],
      extend: (more, output) => define({ ...base, output: output ?? base.output }, [...added, ...more], removed),
      vary({ instructions, without = [] }) {
        const known = [...agent.tools.names, ...added.map(({ name }) => name)];
        const unknown = without.find((part) => !known.includes(part));
        if (unknown !== undefined)
          throw invalidOption(
            `The ${owner} has no tool or middleware "${unknown}".${didYouMean(unknown, known)}`,
            unknown,
          );
        return define(
          { ...base, instructions: instructions === undefined ? base.instructions : [instructions] },
          added.filter(({ name }) => !without.includes(name)),
          [...removed, ...without],
        );
      },
      parts: current,
      contents: () => ({ tools: current().tools, children: childrenOf(current().tools) }),
      execute: (_: Json | undefined, frame) =>
        runLoop(new AgentRun(inherit(current(), frame.inherited, { owner, own }), frame)),
    };
  }
  const adopt = own ? undefined : (model: Model) => defineAgent(options, model, fallback);
  return { ...define(bare, middleware), adopt };
}

/** An agent with some middleware added and some tools removed, and all that follows from its tools checked. */
function equip(
  agent: Agent,
  middleware: readonly Middleware[],
  removed: readonly string[],
  { owner, own }: { owner: string; own: Model | undefined },
): Agent {
  checkMiddleware(middleware, owner);
  const { output, policy, context } = agent;
  const tools = agent.tools.with(middleware.map(({ tools }) => adopting(tools, own)));
  const taken = Object.keys(OWN_TOOLS).find((name) => tools.get(name));
  if (taken) throw invalidOption(`The tool name "${taken}" is reserved by Stepwell. Choose another name.`, taken);
  for (const rules of [policy, ...middleware.map(({ policy }) => policy)].filter((rules) => rules !== undefined)) {
    checkPolicy(rules);
    checkRules(rules, tools);
  }
  // A schema with no JSON form is found now, and not in the middle of a run.
  void output?.json();
  if (output && tools.get(ANSWER_TOOL))
    throw invalidOption(
      `The tool name "${ANSWER_TOOL}" is reserved in an agent that has an outputSchema. Choose another name.`,
      ANSWER_TOOL,
    );
  const all = [...agent.middleware, ...middleware];
  const { over = 40, embedder } = context.toolSearch ?? {};
  return {
    ...agent,
    instructions: [
      ...agent.instructions,
      ...middleware.map(({ instructions }) => loadInstructions(instructions, owner)),
    ],
    tools: removed.length > 0 ? tools.without(removed) : tools,
    catalogue:
      agent.catalogue ??
      (tools.names.filter((name) => !tools.get(name)?.tool.hidden).length > over ? new Catalogue(embedder) : undefined),
    middleware: all,
    hooks: composeMiddleware(all),
  };
}

/** An agent inside the middleware that it inherits. The policies of that middleware hold where it was given. */
function inherit(agent: Agent, inherited: Inherited, about: { owner: string; own: Model | undefined }): Agent {
  if (inherited === NOTHING_INHERITED) return agent;
  const { guards, direct } = inherited;
  // Instructions that come with tools are about those tools.
  const added = [...new Set([...guards.filter(({ tools }) => !tools), ...direct])].filter(
    (each) => !agent.middleware.includes(each),
  );
  // Of several tools with one name, the nearest is the agent's.
  const tools = added.flatMap(({ tools = {} }) => Object.entries(tools)).filter(([name]) => !agent.tools.get(name));
  const equipment = [
    ...added.map(({ name, instructions }) => ({ name, instructions })),
    { name: "inherited", tools: Object.fromEntries(tools) },
  ];
  const hooks = composeMiddleware(agent.middleware, inherited);
  return { ...equip(agent, equipment, [], about), middleware: agent.middleware, hooks };
}

/** The `pinned` option, as the middleware that it is short for. */
function pinning({ pinned }: ContextOptions): Middleware[] {
  if (!pinned) return [];
  const factsFor = typeof pinned === "function" ? pinned : () => pinned;
  return [{ name: "pinned", beforeRun: async (ctx) => ({ pinned: [await factsFor(ctx)].flat().join("\n") }) }];
}

/** Announces each file of instructions that is read, so that `stepwell dev` can watch it. */
export const instructionFiles: { publish(file: unknown): void; subscribe(listener: (file: unknown) => void): void } =
  channel("stepwell:instructions-file");

/** Reads a file now, so that a missing one is found when the program starts. */
function loadInstructions(instructions: Instructions | undefined, owner: string): LoadedInstructions {
  if (instructions === undefined) return "";
  if (typeof instructions === "string" || typeof instructions === "function") return instructions;
  const file = instructions instanceof URL ? instructions : instructions?.file;
  if (file === undefined) {
    throw invalidOption(`The instructions of ${owner} must be text, a function or { file }.`, instructions);
  }
  instructionFiles.publish(file);
  try {
    return decodeText(readFileSync(file)).trim();
  } catch (cause) {
    const message = `The instructions of ${owner} cannot be read from ${file} (${messageOf(cause)}). Check the path, and save the file as UTF-8.`;
    throw new StepwellError("instructions_unreadable", message, { value: file, cause });
  }
}
