import { existsSync, readFileSync, statSync } from "node:fs";
import { extname, resolve } from "node:path";
import { definitionOf } from "../../core/call/definition.ts";
import { asWorkflows } from "../../features/mcp/tool-workflows.ts";
import { calculator, workspace } from "../../features/toolkits/index.ts";
import type { Runnable, Tool } from "../../index.ts";
import { agent } from "../../index.ts";
import { messageOf, StepwellError } from "../../util/errors.ts";
import { ownFile } from "../../util/files/package.ts";
import { readUtf } from "../../util/files/records.ts";
import { escapeRegExp } from "../../util/text.ts";
import { type LoadContext, markdownAgent } from "./markdown-agent.ts";

const MAX_BYTES = 5 * 2 ** 20;

const modules = new Map<string, Record<string, unknown>>();

/** All that an agent file exports, once it has been loaded. */
export const exportsOf = (file: string): Record<string, unknown> | undefined => modules.get(file);

/** Whether an argument names an agent file, as opposed to being a task that mentions one. */
export const isAgentFile = (argument: string): boolean =>
  /\.([cm]?[jt]s|md)$/i.test(argument) && (!/\s/.test(argument) || existsSync(argument));

/** The agents and workflows of a file. */
export async function loadAgents(
  file: string,
  { offersTools, ...options }: Omit<LoadContext, "load"> & { offersTools?: boolean },
): Promise<Runnable[]> {
  if (!statSync(file, { throwIfNoEntry: false })?.isFile()) {
    throw new StepwellError(
      "agent_file_missing",
      `There is no agent file ${file}. Check the path, or create one with "stepwell init".`,
      { value: file },
    );
  }
  return withLoadErrors(file, async () => {
    if (extname(file).toLowerCase() === ".md")
      return [await markdownAgent(file, readSource(file), { ...options, load: loadModule })];
    if (!isAgentFile(file)) throw new Error("An agent file ends in .ts, .js or .md.");
    const loaded = await loadModule(file);
    modules.set(file, loaded);
    const runnables = [
      loaded.default ?? [],
      offersTools ? asWorkflows(loaded.tools as Record<string, Tool>) : [],
    ].flat();
    if (runnables.length > 0 && runnables.every(definitionOf)) return runnables as Runnable[];
    throw new Error(
      "Its default export must be an agent, a workflow or a list of them, as in: export default agent({ … }).",
    );
  });
}

/** The default export of a TypeScript or JavaScript file. */
export const loadExport = (file: string): Promise<unknown> =>
  withLoadErrors(file, async () => (await loadModule(file)).default);

/** The agent file of this folder, for a command that was given none. `how` says how to give one. */
export function defaultAgentFile(how = "its path"): string {
  const file = ["agent.ts", "agent.js", "agent.mjs", "agent.md"].find((name) =>
    statSync(name, { throwIfNoEntry: false }),
  );
  if (file) return file;
  throw new StepwellError("agent_file_missing", `This folder has no agent.ts. Name the agent file with ${how}.`);
}

/** Runs `load`, and turns a failure into an error that gives the file, the line and the reason. */
async function withLoadErrors<T>(file: string, load: () => Promise<T>): Promise<T> {
  try {
    return await load();
  } catch (cause) {
    const [reason = ""] = messageOf(cause).split(/\nRequire stack:/);
    const line = new RegExp(`${escapeRegExp(resolve(file))}:(\\d+)`).exec(
      `${reason} ${cause instanceof Error ? cause.stack : ""}`,
    )?.[1];
    const advice = /Cannot find (module|package) '[^./]/.test(reason)
      ? "Install it with npm."
      : "Fix the file and try again.";
    const message = `${file}${line ? `:${line}` : ""} cannot be loaded. ${reason
      .replace(/\s+\S+:\d+:\d+\s*$/, "")
      .trim()
      .replace(/\.?$/, ".")} ${advice}`;
    throw new StepwellError("agent_file_invalid", message, { value: file, cause });
  }
}

function readSource(file: string): string {
  if (statSync(file).size > MAX_BYTES) throw new Error(`It is larger than ${MAX_BYTES / 2 ** 20} MB.`);
  const text = readUtf(file);
  if (text !== undefined) return text;
  throw new Error("It is not UTF-8 or UTF-16 text. Save it as UTF-8.");
}

/** Loads TypeScript or JavaScript, with "stepwell" resolving to this copy of the package. */
async function loadModule(file: string): Promise<Record<string, unknown>> {
  const { createJiti } = await import("jiti");
  const { exports } = JSON.parse(readFileSync(ownFile("package.json"), "utf8"));
  // A longer name has to come before one that it begins with.
  const entries = Object.entries<string | { types: string; default: string }>(exports).reverse();
  const fileOf = (target: (typeof entries)[number][1]) => {
    if (typeof target === "string") return target;
    // Tests run the source.
    return import.meta.url.endsWith(".ts") ? target.types.replace(/dist(.*)d\.ts$/, "src$1ts") : target.default;
  };
  const alias = Object.fromEntries(
    entries.map(([name, target]) => [name.replace(".", "stepwell"), ownFile(fileOf(target))]),
  );
  const jiti = createJiti(import.meta.url, { alias });
  const options = { filename: resolve(file), async: true, forceTranspile: true };
  const loaded = ((await jiti.evalModule(readSource(file), options)) ?? {}) as Record<string, unknown>;
  // A CommonJS file's exports are its default export.
  return !Object.hasOwn(loaded, "default") && (definitionOf(loaded) || Array.isArray(loaded))
    ? { default: loaded }
    : loaded;
}

const INSTRUCTIONS = `You are an assistant that works in the user's current folder.
To answer a question about a file, read it first. If you do not know which file, list or search the files.
Use the calculator for arithmetic. Change a file only when asked to. Answer briefly, from what the tools returned.`;

/** The agent that runs when no file is given. Its writes wait for approval unless they are allowed. */
export const assistant = ({ allowWrites }: { allowWrites?: boolean }): Runnable =>
  agent({
    name: "assistant",
    instructions: INSTRUCTIONS,
    tools: { ...workspace({ needsApproval: !allowWrites }), calculate: calculator },
  });
