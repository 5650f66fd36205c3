import { importInput } from "../context/import.ts";
import { invalidOption } from "../journal/errors.ts";
import { isObject, type Json, toJson } from "../journal/json.ts";
import { ModelClient } from "../model/client.ts";
import type { Model } from "../model/model.ts";
import { Catalogue } from "../tool/catalogue.ts";
import type { Schema } from "../tool/infer.ts";
import { validatorFor } from "../tool/schema.ts";
import { didYouMean, isSlip } from "../tool/suggest.ts";
import { Activation, type Agent } from "./activation.ts";
import { ANSWER_TOOL } from "./answer.ts";
import { checkOptions, parse, withPrompts } from "./checks.ts";
import { checkContext, pinning } from "./context-options.ts";
import type { Definition } from "./frame.ts";
import { adopting } from "./frame.ts";
import { loadInstructions } from "./instructions.ts";
import { toCaps, UNLIMITED } from "./limits.ts";
import { loop } from "./loop.ts";
import { requirePrice } from "./meter.ts";
import type { LoopOptions, Middleware, RunnableOptions } from "./options.ts";
import { OWN_TOOLS } from "./own-tools.ts";
import { checkPolicy, checkRules } from "./policy-options.ts";
import { defaultPrompts } from "./prompts.ts";
import { Toolset } from "./toolset.ts";

/** The schemas that any Runnable may have. */
export interface Schemas {
  inputSchema?: Schema;
  outputSchema?: Schema;
}

/** The options that agents and workflows share. */
const COMMON = [
  "name",
  "description",
  "aliases",
  "limits",
  "policy",
  "onInDoubt",
  "onOutage",
  "inputSchema",
  "outputSchema",
];
const OWN = ["model", "instructions", "tools", "middleware", "stopWhen", "concurrency", "prompts", "context"];
const HOOKS = "policy onInput filterStream beforeRun afterTurn afterRun onDelete wrapModel wrapTool".split(" ");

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
    stopWhen: [stopWhen].flat(),
    caps: { turns: 25, ...toCaps(options.limits ?? {}) },
    concurrency: Math.floor(concurrency),
    prompts: withPrompts(defaultPrompts, options.prompts, owner),
    policy,
    onInDoubt,
    onOutage,
    context,
  };

  function definitionOf(base: Agent, added: readonly Middleware[], removed: readonly string[] = []): Definition {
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
      model: own,
      async accept(given, newId) {
        if (!input) return importInput(given, newId);
        const value = toJson(await parse(input, given, `The input of ${owner}`, "invalid_input"));
        // The journal takes a list for a list of messages.
        return Array.isArray(value) ? JSON.stringify(value) : (value ?? null);
      },
      async preflight(override, isCappedAbove) {
        const isCapped = isCappedAbove || (agent.caps.usd ?? UNLIMITED) < UNLIMITED;
        for (const used of override ? [override] : isCapped ? [agent.model(), context.summaryModel] : [])
          if (isCapped && used) requirePrice(await ModelClient.connect(used));
        for (const child of agent.tools.children) await child.preflight?.(override, isCapped);
      },
      middleware: [...agent.middleware, ...agent.tools.children.flatMap((child) => child.middleware ?? [])],
      extend: (more, output) => definitionOf({ ...base, output: output ?? base.output }, [...added, ...more], removed),
      vary({ instructions, without = [] }) {
        const known = [...agent.tools.names, ...added.map(({ name }) => name)];
        const unknown = without.find((part) => !known.includes(part));
        if (unknown !== undefined)
          throw invalidOption(
            `The ${owner} has no tool or middleware "${unknown}".${didYouMean(unknown, known)}`,
            unknown,
          );
        return definitionOf(
          { ...base, instructions: instructions === undefined ? base.instructions : [instructions] },
          added.filter(({ name }) => !without.includes(name)),
          [...removed, ...without],
        );
      },
      parts: current,
      contents: () => ({ tools: current().tools, children: current().tools.children }),
      execute: (_: Json | undefined, frame) => loop(new Activation(current(), frame)),
    };
  }
  const adopt = own ? undefined : (model: Model) => defineAgent(options, model, fallback);
  return { ...definitionOf(bare, middleware), adopt };
}

/** An agent with some middleware added and some tools removed, and all that follows from its tools checked. */
function equip(
  agent: Agent,
  middleware: readonly Middleware[],
  removed: readonly string[],
  { owner, own }: { owner: string; own: Model | undefined },
): Agent {
  if (!Array.isArray(middleware) || !middleware.every((item) => isObject(item) && typeof item.name === "string")) {
    throw invalidOption(
      `The middleware of ${owner} must be a list of objects that each have a name. Is an await or a call, as of memory.middleware(), missing?`,
      middleware,
    );
  }
  for (const item of middleware) checkHooks(item);
  const { output, policy, context } = agent;
  const tools = agent.tools.with(middleware.map(({ tools }) => adopting(tools, own)));
  const taken = Object.keys(OWN_TOOLS).find((name) => tools.get(name));
  if (taken) throw invalidOption(`The tool name "${taken}" is one of Stepwell's own. Choose another.`, taken);
  for (const rules of [policy, ...middleware.map(({ policy }) => policy)].filter((rules) => rules !== undefined)) {
    checkPolicy(rules);
    checkRules(rules, tools);
  }
  // A schema with no JSON form is met now, and not in the middle of a run.
  void output?.json();
  if (output && tools.get(ANSWER_TOOL))
    throw invalidOption(`With an outputSchema, the tool name "${ANSWER_TOOL}" is taken.`, ANSWER_TOOL);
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
    middleware: [...agent.middleware, ...middleware],
  };
}

/** Middleware may have members of its own, so only one that is a slip of the pen from a hook is refused. */
function checkHooks(middleware: Middleware): void {
  for (const key of Object.keys(middleware).filter((key) => !HOOKS.includes(key))) {
    const meant = HOOKS.find((hook) => isSlip(key, hook));
    if (meant) throw invalidOption(`The middleware "${middleware.name}" has "${key}". Did you mean "${meant}"?`, key);
  }
}

/** Reads the options that agents and workflows share. */
export function readCommon(kind: Definition["kind"], options: RunnableOptions & Schemas, own: string[]) {
  if (!isObject(options as unknown)) throw invalidOption(`${kind}() takes an object of options.`, options);
  const { name = kind, description, aliases = [], inputSchema, outputSchema, policy, onInDoubt, onOutage } = options;
  if (typeof name !== "string" || !name.trim() || name.length > 200)
    throw invalidOption(`The name of ${kind === "agent" ? "an" : "a"} ${kind} is text of 1 to 200 characters.`, name);
  const owner = `${kind} "${name}"`;
  checkOptions(options, [...COMMON, ...own], owner);
  if (onInDoubt !== undefined && onInDoubt !== "ask" && onInDoubt !== "report")
    throw invalidOption(`The onInDoubt of ${owner} is "ask" or "report".`, onInDoubt);
  if (onOutage !== undefined && onOutage !== "fail" && onOutage !== "pause")
    throw invalidOption(`The onOutage of ${owner} is "fail" or "pause".`, onOutage);
  if (description !== undefined && typeof description !== "string")
    throw invalidOption(`The description of ${owner} is text.`, description);
  if (policy) checkPolicy(policy);
  const input = inputSchema && validatorFor(inputSchema, `the input of ${owner}`);
  const output = outputSchema && validatorFor(outputSchema, `the output of ${owner}`);
  return { name, description, owner, aliases, input, output };
}
