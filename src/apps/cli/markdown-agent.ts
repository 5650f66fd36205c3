import { basename, dirname, resolve } from "node:path";
import type { Tools } from "../../core/tool/toolset.ts";
import type { McpOptions } from "../../features/mcp/client.ts";
import { openDocuments, openMemory } from "../../features/memory/index.ts";
import { splitFrontMatter } from "../../features/toolkits/front-matter.ts";
import { askUser, calculator, runCode, skills, web, workspace } from "../../features/toolkits/index.ts";
import {
  agent,
  type Middleware,
  type ModelSettings,
  model,
  type Policy,
  type Runnable,
  StepwellError,
} from "../../index.ts";
import { isObject } from "../../util/json.ts";
import { didYouMean } from "../../util/suggest.ts";
import { type ShellFlags, shellIfAvailable } from "./chat-assistant.ts";
import { fromClaudeAgent, isClaudeAgent } from "./claude-agent.ts";
import { oneLine, paint, say } from "./terminal.ts";

const FIELDS = [
  "name",
  "description",
  "aliases",
  "model",
  "tools",
  "inputSchema",
  "outputSchema",
  "limits",
  "policy",
  "onInDoubt",
  "onOutage",
  "concurrency",
  "context",
  "skills",
  "documents",
  "memory",
  "mcp",
];

/** The user id for the memory of a run that has no user. */
const LOCAL_USER = "me";

const warn = (message: string) => say(paint("yellow", `! ${oneLine(message, 800)}`));

/** The settings and services that a command provides to the agent file that it loads. */
export interface LoadContext extends ShellFlags {
  allowWrites?: boolean;
  /** Whether the command names a model, which replaces the file's. */
  hasModel?: boolean;
  /** Where memory and the index of documents are kept. */
  store?: string;
  /** Connects to MCP servers, for as long as the command runs. */
  connect(options: McpOptions): Promise<Middleware>;
  load(file: string): Promise<Record<string, unknown>>;
}

/** An agent from Markdown: the body is its instructions, and the YAML front matter its other options. */
export async function markdownAgent(file: string, source: string, context: LoadContext): Promise<Runnable> {
  const read = await splitFrontMatter(source);
  const { fields, body, notes } = isClaudeAgent(file, read.fields)
    ? await fromClaudeAgent(file, read.fields, read.body)
    : { ...read, notes: [] };
  for (const note of notes) warn(`${basename(file)}: ${note}`);
  const unknown = Object.keys(fields).find((key) => !FIELDS.includes(key));
  if (unknown)
    throw new Error(
      `The front matter has no field "${unknown}".${didYouMean(unknown, FIELDS) || ` The fields are ${FIELDS.join(", ")}.`}`,
    );
  if (!body) throw new Error("The file has no instructions. Write them below the front matter.");
  const { model: named, tools = [], policy, skills: _s, documents: _d, memory: _m, mcp, ...options } = fields;
  const names = listOf(tools);
  const sets = await Promise.all(names.filter((name) => name !== "shell").map((name) => toolsOf(name, file, context)));
  const shell = names.includes("shell") ? await shellIfAvailable(context, warn) : undefined;
  return agent({
    name: basename(file).replace(/\.md$/i, ""),
    ...options,
    model: modelOf(named, context),
    policy: withPatterns(policy) as Policy | undefined,
    instructions: body,
    // As middleware, two tools of one name are an error, where merging them would drop one.
    middleware: [
      ...sets.map((set, index) => ({ name: `tools-${index + 1}`, tools: set })),
      ...(shell ? [shell] : []),
      ...(await middlewareOf(fields, file, context)),
      ...(mcp === undefined
        ? []
        : [
            await context.connect(
              typeof mcp === "string"
                ? { file: resolve(dirname(file), mcp) }
                : { servers: (mcp ?? {}) as McpOptions["servers"] },
            ),
          ]),
    ],
  });
}

/** The middleware for the fields `skills` and `documents`, which name folders, and `memory`. */
async function middlewareOf(
  fields: Record<string, unknown>,
  file: string,
  { store }: LoadContext,
): Promise<Middleware[]> {
  const folderOf = (name: string) => ({ folder: resolve(dirname(file), String(fields[name])) });
  if ([fields.skills, fields.documents].some((folder) => folder !== undefined && typeof folder !== "string"))
    throw new Error("The fields skills and documents must each name one folder.");
  const all: Middleware[] = [];
  if (fields.skills) all.push(await skills({ ...folderOf("skills"), onError: ({ message }) => warn(message) }));
  if (fields.documents)
    all.push({
      name: "documents",
      tools: { search_documents: (await openDocuments({ ...folderOf("documents"), store })).asTool() },
    });
  if (fields.memory !== undefined && typeof fields.memory !== "boolean")
    throw new Error("The field memory must be true or false.");
  if (fields.memory)
    all.push((await openMemory({ store })).middleware({ userId: ({ userId }) => userId ?? LOCAL_USER }));
  return all;
}

/** YAML has no regular expressions, so under `when`, text between slashes is one. */
function withPatterns(value: unknown, isTest = false): unknown {
  if (Array.isArray(value)) return value.map((item) => withPatterns(item));
  if (isObject(value))
    return Object.fromEntries(
      Object.entries(value).map(([key, item]) => [key, withPatterns(item, isTest || key === "when")]),
    );
  const [, pattern, flags] = (isTest && /^\/(.+)\/([imsu]*)$/.exec(String(value))) || [];
  return pattern === undefined ? value : new RegExp(pattern, flags);
}

function modelOf(given: unknown, { hasModel }: LoadContext) {
  if (given === undefined) return undefined;
  const { name, ...settings } = isObject(given) ? given : { name: given };
  if (typeof name !== "string")
    throw new Error(
      'The field model must be a name, or settings that include a name, as in "model: { name: local, temperature: 0 }".',
    );
  try {
    return model(name, settings as ModelSettings);
  } catch (error) {
    // The file may name a model that only the tool it was written for knows.
    if (hasModel && error instanceof StepwellError && error.code === "model_invalid") return undefined;
    throw error;
  }
}

function listOf(tools: unknown): string[] {
  const names = typeof tools === "string" ? tools.split(",").flatMap((name) => name.trim() || []) : tools;
  if (Array.isArray(names) && names.every((name) => typeof name === "string")) return names;
  throw new Error(
    'The field tools must be a list of names and files, as in "tools: [workspace, ./tools.ts]". To pass options to a toolkit, create it in such a file.',
  );
}

async function toolsOf(name: string, file: string, { allowWrites, load }: LoadContext): Promise<Tools> {
  if (/\.[cm]?[jt]s$/.test(name)) {
    const { default: all, ...named } = await load(resolve(dirname(file), name));
    const tools = Object.entries(isObject(all) ? all : named).filter(
      ([, value]) => isObject(value) && ("execute" in value || "inputSchema" in value),
    );
    if (tools.length === 0) throw new Error(`${name} exports no tools.`);
    return Object.fromEntries(tools) as Tools;
  }
  const files = workspace({ needsApproval: !allowWrites });
  const builtIn = new Map<string, Tools>([
    ["workspace", files],
    ["calculator", { calculate: calculator }],
    ["web", web()],
    ["run_code", { run_code: runCode() }],
    ["ask_user", { ask_user: askUser }],
    ...Object.entries(files).map(([key, tool]): [string, Tools] => [key, { [key]: tool }]),
  ]);
  const found = builtIn.get(name);
  if (found) return found;
  throw new Error(
    `There are no tools "${name}".${didYouMean(name, builtIn.keys())} Use ${[...builtIn.keys(), "shell"].join(", ")}, or the path of a .ts or .js file.`,
  );
}
