import { randomInt } from "node:crypto";
import { Catalogue, Toolset } from "../../../extend.ts";
import {
  type AgentOptions,
  type Middleware,
  StepwellError,
  type ToolContext,
  type WorkflowContext,
  workflow,
} from "../../../index.ts";
import { messageOf } from "../../../util/errors.ts";
import { hash } from "../../../util/hash.ts";
import { canonical, isObject } from "../../../util/json.ts";
import { checkOptions, withPrompts } from "../../../util/options.ts";
import { clip } from "../../../util/text.ts";
import { codeModePrompts } from "./prompts.ts";
import type { ScriptCallResult } from "./quickjs.ts";
import { type Progress, resultOf, SCRIPT_LIMITS, ScriptRun } from "./quickjs.ts";
import { describe, readLimits, type SandboxLimits } from "./sandbox.ts";
import { SAVE, type SavedScript, SavedScripts } from "./saved-scripts.ts";

/** What scripts can call and use. */
export interface CodeModeOptions {
  /** Tools that only scripts can call. They can call the agent's other tools too. */
  tools?: AgentOptions["tools"];
  /** `calls` is how many one script may make. Default 1,000. */
  limits?: SandboxLimits & { calls?: number };
  /** A folder of scripts, each of which is a tool. The model can ask to save one that has worked, and a person decides. */
  saved?: string;
  prompts?: Partial<typeof codeModePrompts>;
}

type Limits = typeof SCRIPT_LIMITS & { calls: number };

const NAME = "run_script";
/** The name under which a script's search for tools arrives. */
const FIND = "?";
/** More tools than this are searched for, and not listed. */
const MAX_LISTED = 20;

/** Lets a model write a script that calls tools, so that their results need not pass through its context. */
export function codeMode(options: CodeModeOptions = {}): Middleware {
  checkOptions(options, ["tools", "limits", "saved", "prompts"], "codeMode()");
  const limits = readLimits(options.limits ?? {}, { ...SCRIPT_LIMITS, calls: 1000 }, "codeMode()");
  const prompts = withPrompts(codeModePrompts, options.prompts, "codeMode()");
  const own = new Toolset([options.tools]);
  const script = workflow({
    name: "script",
    inputSchema: { type: "object", properties: { code: { type: "string" } }, required: ["code"] },
    run: ({ code }, ctx) => runScript(code, limits, ctx),
  });
  const folder = options.saved === undefined ? undefined : new SavedScripts(options.saved);
  const saver = folder?.saver(NAME, prompts);
  const fixed = {
    ...Object.fromEntries(own.names.map((name) => [name, { ...own.get(name)?.tool, hidden: true }])),
    [NAME]: script.asTool({ description: prompts.tool(), computed: true, upfront: true }),
    ...(saver && { [SAVE]: saver.tool }),
  };
  const withSaved = new WeakMap<object, typeof fixed>();
  return {
    name: "code-mode",
    instructions: async ({ deps }) =>
      prompts.instructions(NAME, own.names.length > MAX_LISTED ? undefined : await own.definitions(deps)),
    get tools() {
      const scripts = folder?.all();
      if (!scripts) return fixed;
      const tools = withSaved.get(scripts) ?? {
        ...fixed,
        ...Object.fromEntries([...scripts].map(([name, saved]) => [name, toolOf(name, saved, limits)])),
      };
      withSaved.set(scripts, tools);
      return tools;
    },
    policy: {
      // A model that fixes a script runs all of it again.
      repeats: "ask",
      check:
        saver &&
        (async ({ toolName, input }, ctx) =>
          toolName === SAVE ? { deny: saver.refusalOf(input, await (ctx as ToolContext).readMessages()) } : undefined),
    },
  };
}

/** A paused call continues with the code that it began with, even if the file has changed. */
const toolOf = (name: string, { description, inputSchema, codeFor }: SavedScript, limits: Limits) =>
  workflow({
    name,
    inputSchema,
    run: async (input, ctx) => runScript(await ctx.memo("code", () => codeFor(input)), limits, ctx),
  }).asTool({ description, computed: true });

/**
 * Runs a script in lockstep with the journal. Its clock, its randomness and the order of its results are recorded, so a
 * resumed run takes it through the same states again, and each call that it makes is found by its key.
 */
async function runScript(code: string, configured: Limits, ctx: WorkflowContext): Promise<string> {
  const { seed, at, limits } = await ctx.memo("start", () => ({
    seed: randomInt(2 ** 31),
    at: Date.now(),
    limits: configured,
  }));
  const script = new ScriptRun({ code, seed, at, limits, hasTools: true });
  const unsubscribe = ctx.onLeave(() => script.close());
  const pending = new Map<number, Promise<Omit<ScriptCallResult, "at">>>();
  const occurrences = new Map<string, number>();
  const callCounts = new Map<string, number>();
  const count = (what: string) => callCounts.set(what, (callCounts.get(what) ?? 0) + 1);
  const total: Progress = { calls: [], stdout: "", stderr: "" };

  function keyOf({ name, input }: Progress["calls"][number]): string {
    const call = `${clip(name, 64)}-${hash(canonical([name, input]), 12)}`;
    occurrences.set(call, (occurrences.get(call) ?? 0) + 1);
    return `${call}-${occurrences.get(call)}`;
  }

  async function answer(
    key: string,
    { id, name, input }: Progress["calls"][number],
  ): Promise<Omit<ScriptCallResult, "at">> {
    try {
      if (id > limits.calls) throw new Error(`A script may make ${limits.calls} calls.`);
      if (name === NAME) throw new Error("A script cannot run another.");
      if (name === FIND)
        return { id, value: await findTools(ctx, key, String(isObject(input) ? input.query : undefined)) };
      const value = await ctx.call(key, name, input as object);
      count(name);
      return { id, value };
    } catch (error) {
      if (isObject(error) && error.unsure) count(`${name} (which failed, and may have taken effect)`);
      return { id, error: `${name}: ${messageOf(error)}` };
    }
  }

  try {
    let progress = await ctx.hold(script.start());
    for (let round = 1; ; round++) {
      const { calls, stopped, end, stdout, stderr } = progress;
      const keys = stopped ? [] : calls.map(keyOf);
      const fingerprint = hash(keys.join(), 16);
      if ((await ctx.memo(`calls-${round}`, () => fingerprint)) !== fingerprint)
        throw new StepwellError(
          "script_diverged",
          `The script did not repeat itself when it was resumed, so it was stopped. ${describeCalls(callCounts)}`,
        );
      Object.assign(total, {
        stopped,
        end: total.end ?? end,
        stdout: total.stdout + stdout,
        stderr: total.stderr + stderr,
      });
      if (calls.some(({ id }) => id > 2 * limits.calls))
        total.end = { error: `A script may make ${limits.calls} calls.` };
      else
        for (const [index, key] of keys.entries())
          pending.set(calls[index]?.id ?? 0, answer(key, calls[index] as Progress["calls"][number]));
      if (stopped || total.end?.error !== undefined || pending.size === 0) break;

      const first = await Promise.race(pending.values());
      const { id, at } = await ctx.memo(`result-${round}`, () => ({ id: first.id, at: Date.now() }));
      const callResult = { ...(await pending.get(id)), id, at };
      pending.delete(id);
      progress = await ctx.hold(script.deliver(callResult));
    }
  } finally {
    unsubscribe();
    script.close();
  }
  // A script that has failed is over, but its pending calls are awaited, so that the model learns everything that happened.
  await Promise.all(pending.values());
  const result = resultOf(total);
  if (result.exitCode === 0) return describe(result);
  throw new StepwellError(
    "script_failed",
    `${describe({ ...result, stdout: clip(result.stdout, 2000), exitCode: 0 })}\n${describeCalls(callCounts)}`,
  );
}

const describeCalls = (callCounts: Map<string, number>) =>
  callCounts.size === 0
    ? "No call had succeeded."
    : `These calls have run: ${[...callCounts]
        .map(([name, count]) => `${name} ×${count}`)
        .sort()
        .join(", ")}.`;

async function findTools(ctx: WorkflowContext, key: string, query: string): Promise<unknown> {
  const tools = (await ctx.tools()).filter(({ name }) => name !== NAME);
  const found = await ctx.hold(new Catalogue().search(tools, query, 5));
  return ctx.memo(key, () => found);
}
