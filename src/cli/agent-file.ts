import { existsSync, readFileSync, statSync } from "node:fs";
import { extname, resolve } from "node:path";
import { definitionOf } from "../agent/frame.ts";
import { ownFile } from "../files/package.ts";
import { readUtf } from "../files/records.ts";
import type { Runnable, Tool } from "../index.ts";
import { messageOf, StepwellError } from "../journal/errors.ts";
import { escapeRegExp } from "../journal/text.ts";
import { asWorkflows } from "../mcp/offer.ts";
import { markdownAgent, type Surroundings } from "./markdown-agent.ts";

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
  { offersTools, ...options }: Omit<Surroundings, "load"> & { offersTools?: boolean },
): Promise<Runnable[]> {
  if (!statSync(file, { throwIfNoEntry: false })?.isFile()) {
    throw new StepwellError(
      "agent_file_missing",
      `There is no agent file ${file}. Check the path, or create one with "stepwell init".`,
      { value: file },
    );
  }
  return explained(file, async () => {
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
  explained(file, async () => (await loadModule(file)).default);

/** The agent file of this folder, for a command that was given none. `how` says how to give one. */
export function defaultAgentFile(how = "its path"): string {
  const file = ["agent.ts", "agent.js", "agent.md"].find((name) => statSync(name, { throwIfNoEntry: false }));
  if (file) return file;
  throw new StepwellError("agent_file_missing", `This folder has no agent.ts. Name the agent file with ${how}.`);
}

/** Says where and why a file fails to load. */
async function explained<T>(file: string, load: () => Promise<T>): Promise<T> {
  try {
    return await load();
  } catch (cause) {
    const [reason = ""] = messageOf(cause).split(/\nRequire stack:/);
    const line = new RegExp(`${escapeRegExp(resolve(file))}:(\\d+)`).exec(`${reason} ${Object(cause).stack}`)?.[1];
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

/** Loads TypeScript or JavaScript, in which "stepwell" is this very copy. */
async function loadModule(file: string): Promise<Record<string, unknown>> {
  const { createJiti } = await import("jiti");
  const { exports } = JSON.parse(readFileSync(ownFile("package.json"), "utf8"));
  // A longer name has to come before one that it begins with.
  const entries = Object.entries<string>(exports).reverse();
  const alias = Object.fromEntries(
    entries.map(([name, path]) => [
      name.replace(".", "stepwell"),
      // Tests run the source.
      import.meta.url.endsWith(".ts") ? ownFile(path.replace(/dist(.*)js$/, "src$1ts")) : ownFile(path),
    ]),
  );
  const jiti = createJiti(import.meta.url, { alias });
  const options = { filename: resolve(file), async: true, forceTranspile: true };
  const loaded = Object(await jiti.evalModule(readSource(file), options));
  // A CommonJS file's exports are its default export.
  return !Object.hasOwn(loaded, "default") && (definitionOf(loaded) || Array.isArray(loaded))
    ? { default: loaded }
    : loaded;
}
