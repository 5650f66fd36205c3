// Translates the front matter of a Claude Code sub-agent. The agent may get less than it has there, and never more.
import { existsSync } from "node:fs";
import { dirname, resolve } from "node:path";
import { matchesTool } from "../../features/mcp/config.ts";
import { splitFrontMatter } from "../../features/toolkits/front-matter.ts";
import { messageOf } from "../../util/errors.ts";
import { readText } from "../../util/files/records.ts";
import { isObject } from "../../util/json.ts";

type Fields = Record<string, unknown>;

/** An agent file's content, and what of it is not used. */
interface Translated {
  fields: Fields;
  body: string;
  notes: string[];
}

const TOOLS = new Map([
  ["Read", "read_file"],
  ["Glob", "list_files"],
  ["LS", "list_files"],
  ["Grep", "search_files"],
  ["Write", "write_file"],
  ["Edit", "edit_file"],
  ["MultiEdit", "edit_file"],
  ["Bash", "shell"],
  ["WebFetch", "web"],
  ["AskUserQuestion", "ask_user"],
]);
/** For a file that lists no tools, which there inherits those of its session. */
const INHERITED = ["Glob", "Read", "Grep", "Write", "Edit"];
const MODELS = new Map([
  ["haiku", "claude-haiku-5-5"],
  ["sonnet", "claude-sonnet-5-5"],
  ["opus", "claude-opus-5-5"],
  ["fable", "claude-fable-5-2"],
]);
/** How much of an MCP tool's name is kept before a hash. */
const LONGEST_STEM = 54;
/** The name of an MCP tool here. A long one may be cut before its "__". */
const MCP_TOOL = /__|_[\da-f]{8}$/;
const UNUSED = ["hooks", "mcpServers", "isolation", "effort", "initialPrompt"];
const OWN_FIELDS = [...UNUSED, "color", "background", "disallowedTools", "permissionMode", "maxTurns"];
/** Its tools have capitals, and maybe a scope, as in "Bash(git diff:*)". */
const OWN_TOOL = /^([A-Z][A-Za-z]*(\(.*\))?|mcp__.+|\*)$/;

const namesIn = (list: unknown): string[] =>
  [list ?? []]
    .flat()
    .flatMap((item) => String(item).match(/(?:\([^)]*\)|[^,])+/g) ?? [])
    .map((name) => name.trim())
    .filter(Boolean);

/** Whether a file is Claude Code's, by its folder or by a field or a tool that only such a file has. */
export const isClaudeAgent = (file: string, fields: Fields): boolean =>
  /[\\/]\.claude[\\/]agents[\\/]/.test(resolve(file)) ||
  OWN_FIELDS.some((name) => name in fields) ||
  namesIn(fields.tools).some((name) => TOOLS.has(name) || /^(Bash\b|WebSearch$|mcp__|\*$)/.test(name)) ||
  fields.model === "inherit" ||
  claudeModel(fields.model) !== undefined;

function claudeModel(model: unknown): string | undefined {
  const name = typeof model === "string" ? model.toLowerCase().replace(/\[1m\]$/, "") : "";
  return MODELS.get(name) ?? (name.startsWith("claude-") ? name : undefined);
}

/** The same agent in the fields of a Markdown agent, which the file may use too. */
export async function fromClaudeAgent(file: string, given: Fields, body: string): Promise<Translated> {
  const fields = Object.fromEntries(Object.entries(given).filter(([name]) => !OWN_FIELDS.includes(name)));
  const notes = UNUSED.filter((name) => name in given).map((name) => `The field "${name}" is ignored.`);
  const { permissionMode, maxTurns, limits, skills } = given;

  const id = claudeModel(given.model);
  if (id && process.env.ANTHROPIC_API_KEY?.trim()) fields.model = `anthropic/${id}`;
  else if (id || given.model === "inherit") fields.model = undefined;

  const listed = toolsOf(given, notes);
  // Most hooks are about Bash, and such an agent can still do the rest of its work.
  const lacksShell = listed.includes("shell") && matchersOf(given.hooks).some((pattern) => pattern.test("Bash"));
  if (lacksShell) notes.push("It runs without Bash, because a PreToolUse hook guards that tool and hooks are not run.");
  const tools = listed.filter((name) => !(lacksShell && name === "shell"));
  checkHooks(given.hooks, tools);
  fields.tools = tools;
  fields.policy = policyOf(given);
  if (permissionMode === "acceptEdits" || permissionMode === "bypassPermissions")
    notes.push(`The permissionMode "${permissionMode}" is ignored. Writes need approval, or --allow-writes.`);
  if (maxTurns !== undefined) fields.limits = { turns: maxTurns, ...(isObject(limits) && limits) };
  if (["user", "project", "local"].includes(String(given.memory))) fields.memory = true;

  // A Markdown agent's own `skills` is a folder. These are names, of skills that are part of the instructions.
  if (!body || (typeof skills === "string" && existsSync(resolve(dirname(file), skills))))
    return { fields, body, notes };
  const parts = [body];
  for (const name of namesIn(skills)) {
    try {
      parts.push((await splitFrontMatter(readText(resolve(dirname(file), "../skills", name, "SKILL.md")))).body);
    } catch (error) {
      notes.push(`The skill ../skills/${name}/SKILL.md is skipped. ${messageOf(error)}`);
    }
  }
  return { fields: { ...fields, skills: undefined }, body: parts.join("\n\n"), notes };
}

function toolsOf({ tools = "*", disallowedTools }: Fields, notes: string[]): string[] {
  const ours = (name: string) => TOOLS.get(name) ?? name;
  // A scope cannot be enforced, so a tool that is allowed or denied in part is left out whole.
  const denied = namesIn(disallowedTools).map((name) => ours(name.replace(/\(.*/, "")));
  const names = namesIn(tools).flatMap((name) =>
    name === "*" ? INHERITED : ours(name) === "workspace" ? INHERITED : name,
  );
  const foreign = names.filter((name) => OWN_TOOL.test(name) && !TOOLS.has(name));
  const remote = foreign.filter((name) => name.startsWith("mcp__"));
  const missing = foreign.filter((name) => !remote.includes(name));
  if (missing.length > 0) notes.push(`The agent runs without these Claude Code tools: ${missing.join(", ")}.`);
  if (remote.length > 0)
    notes.push(`The agent has these tools only if you pass their servers with --mcp: ${remote.join(", ")}.`);
  return [...new Set(names.filter((name) => !foreign.includes(name)).map(ours))].filter(
    (name) => !denied.includes(name),
  );
}

/** The MCP tools in a list, as patterns of their names here. */
const mcpToolsIn = (list: unknown): string[] =>
  namesIn(list).flatMap((name) => {
    const [, server, tool = "*"] = /^mcp__(.+?)(?:__(.+))?$/.exec(name) ?? [];
    return server ? `${server}__${tool}` : [];
  });

/** Servers can be added with `--mcp`, so their tools are denied by a rule. */
function policyOf({ policy, permissionMode, tools, disallowedTools }: Fields): unknown {
  const deny = mcpToolsIn(disallowedTools);
  const allow = namesIn(tools).includes("*") ? [] : mcpToolsIn(tools);
  const hasLists = deny.length + allow.length > 0;
  if (!hasLists && permissionMode !== "plan") return policy;
  const own: Fields = isObject(policy) ? policy : {};
  const check = ({ toolName }: { toolName: string }) => {
    const isIn = (list: string[]) => list.some((name) => matchesTool(name, toolName) || isHashedAs(name, toolName));
    if (isIn(deny)) return { deny: "It is one of the agent's disallowedTools." };
    const isUnlisted = allow.length > 0 && MCP_TOOL.test(toolName) && !isIn(allow);
    return isUnlisted ? { deny: "It is not one of the MCP tools that the agent lists." } : undefined;
  };
  return {
    ...own,
    deny: [own.deny ?? [], deny].flat(),
    ...(hasLists && { check }),
    ...(permissionMode === "plan" && { readOnly: true }),
  };
}

/** An MCP tool whose name had to be changed or cut ends in a hash here, and not in Claude Code. */
function isHashedAs(pattern: string, toolName: string): boolean {
  const stem = /^(.+)_[\da-f]{8}$/.exec(toolName)?.[1];
  const clean = pattern.replace(/[^\w*-]/g, "_").replace(/^[\d-]/, "_$&");
  return stem !== undefined && (matchesTool(clean, stem) || (stem.length === LONGEST_STEM && clean.startsWith(stem)));
}

/** The names of the tools that each PreToolUse hook guards. */
const matchersOf = (hooks: unknown): RegExp[] =>
  (isObject(hooks) ? [hooks.PreToolUse ?? []].flat() : []).map((hook) => {
    const matcher = String((isObject(hook) && hook.matcher) || "*");
    return new RegExp(matcher === "*" ? "" : matcher);
  });

/** Hooks are not run, so a tool that one of them guards would be unguarded. */
function checkHooks(hooks: unknown, tools: string[]): void {
  for (const pattern of matchersOf(hooks)) {
    const [guarded] = [...TOOLS].find(([name, ours]) => tools.includes(ours) && pattern.test(name)) ?? [];
    if (guarded)
      throw new Error(`A PreToolUse hook guards its tool ${guarded}, and hooks are not run. Use a policy instead.`);
  }
}
