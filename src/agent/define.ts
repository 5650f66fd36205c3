import { importInput } from "../context/import.ts";
import { StepwellError } from "../journal/errors.ts";
import { isObject, type Json, toJson } from "../journal/json.ts";
import { ModelClient } from "../model/client.ts";
import type { Model } from "../model/model.ts";
import { Catalogue } from "../tool/catalogue.ts";
import type { Schema } from "../tool/infer.ts";
import { type Validator, validatorFor } from "../tool/schema.ts";
import { Activation, type Agent } from "./activation.ts";
import { ANSWER_TOOL } from "./answer.ts";
import { checkOptions, invalidOption } from "./checks.ts";
import { checkContext, pinning } from "./context-options.ts";
import type { Definition } from "./frame.ts";
import { loadInstructions } from "./instructions.ts";
import { toCaps, UNLIMITED } from "./limits.ts";
import { loop } from "./loop.ts";
import { requirePrice } from "./meter.ts";
import type { LoopOptions, RunnableOptions } from "./options.ts";
import { OWN_TOOLS } from "./own-tools.ts";
import { checkPolicy, checkRules } from "./policy.ts";
import { defaultPrompts } from "./prompts.ts";
import { Toolset } from "./toolset.ts";

/** The schemas that any Runnable may have. */
export interface Schemas {
  inputSchema?: Schema;
  outputSchema?: Schema;
}

const COMMON = ["name", "aliases", "limits", "policy", "onInDoubt", "inputSchema", "outputSchema"];
const OWN = ["model", "instructions", "tools", "middleware", "stopWhen", "concurrency", "prompts", "context"];

/** Checks an agent's options. Without a model of its own, it asks `fallback` at each run. */
export function defineAgent(options: LoopOptions & Schemas, own: Model | undefined, fallback: () => Model): Definition {
  const model = () => own ?? fallback();
  const { name, owner, input, output, aliases } = readCommon("agent", options, OWN);
  const { middleware = [], stopWhen = [], concurrency = 8, policy, onInDoubt, context = {} } = options;
  checkContext(context, owner);
  if (!(concurrency >= 1)) throw invalidOption(`The concurrency of ${owner} must be at least 1.`, concurrency);
  if (!Array.isArray(middleware) || !middleware.every((item) => isObject(item) && typeof item.name === "string")) {
    throw invalidOption(
      `The middleware of ${owner} must be a list of objects that each have a name. Is an await or a call, as of memory.middleware(), missing?`,
      middleware,
    );
  }
  const tools = new Toolset([options, ...middleware].map(({ tools }) => tools));
  const taken = Object.keys(OWN_TOOLS).find((own) => tools.get(own));
  if (taken) throw invalidOption(`The tool name "${taken}" is one of Stepwell's own. Choose another.`, taken);
  const { over = 40, embedder } = context.toolSearch ?? {};
  const agent: Agent = {
    name,
    model,
    instructions: [options, ...middleware].map(({ instructions }) => loadInstructions(instructions, owner)),
    tools,
    catalogue: tools.names.length > over ? new Catalogue(embedder) : undefined,
    output,
    middleware: [...pinning(context), ...middleware],
    stopWhen: [stopWhen].flat(),
    caps: { turns: 25, ...toCaps(options.limits ?? {}) },
    concurrency: Math.floor(concurrency),
    prompts: { ...defaultPrompts, ...options.prompts },
    policy,
    onInDoubt,
    context,
  };
  if (policy) checkRules(policy, agent.tools);
  // A schema with no JSON form is met now, and not in the middle of a run.
  void output?.json();
  if (output && agent.tools.get(ANSWER_TOOL))
    throw invalidOption(`With an outputSchema, the tool name "${ANSWER_TOOL}" is taken.`, ANSWER_TOOL);

  return {
    name,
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
      for (const used of override ? [override] : isCapped ? [model(), context.summaryModel] : [])
        if (isCapped && used) requirePrice(await ModelClient.connect(used));
      for (const child of agent.tools.children) await child.preflight?.(override, isCapped);
    },
    middleware: [...middleware, ...tools.children.flatMap((child) => child.middleware ?? [])],
    execute: (_: Json | undefined, frame) => loop(new Activation(agent, frame)),
  };
}

/** Reads the options that agents and workflows share. */
export function readCommon(kind: Definition["kind"], options: RunnableOptions & Schemas, own: string[]) {
  if (!isObject(options as unknown)) throw invalidOption(`${kind}() takes an object of options.`, options);
  const { name = kind, aliases = [], inputSchema, outputSchema, policy, onInDoubt } = options;
  if (typeof name !== "string" || !name.trim() || name.length > 200)
    throw invalidOption(`The name of an ${kind} is text of 1 to 200 characters.`, name);
  const owner = `${kind} "${name}"`;
  checkOptions(options, [...COMMON, ...own], owner);
  if (onInDoubt !== undefined && onInDoubt !== "ask" && onInDoubt !== "report")
    throw invalidOption(`The onInDoubt of ${owner} is "ask" or "report".`, onInDoubt);
  if (policy) checkPolicy(policy);
  const input = inputSchema && validatorFor(inputSchema, `the input of ${owner}`);
  const output = outputSchema && validatorFor(outputSchema, `the output of ${owner}`);
  return { name, owner, aliases, input, output };
}

/** A value that has passed a schema. `what` names it in the error. */
export async function parse(validator: Validator, given: unknown, what: string, code: string): Promise<unknown> {
  const { value, problems } = await validator.check(given);
  if (problems)
    throw new StepwellError(code, `${what} does not fit its schema: ${problems.join("; ")}`, { value: given });
  return value;
}
