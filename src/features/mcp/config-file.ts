// Reads the files in which Claude, VS Code, Cursor, Copilot and other hosts list their servers.

import { readFileSync } from "node:fs";
import { homedir } from "node:os";
import { basename, dirname, resolve, sep } from "node:path";
import { parseEnv } from "node:util";
import stripJsonComments from "strip-json-comments";
import { invalidOption, messageOf, warn } from "../../util/errors.ts";
import { isObject } from "../../util/json.ts";
import { isSlip, nearest, plainName } from "../../util/suggest.ts";
import { decodeText } from "../../util/text.ts";
import { KEYS, matchesTool, namesServer, OAUTH_KEYS, type ServerOptions } from "./config.ts";

type Fields = Record<string, unknown>;

/** What a file says for all of its servers, and what its variables can refer to. */
interface Scope {
  file: string;
  workspace: string;
  inputs: Fields[];
  /** The entries of the deny lists that stand beside the servers. */
  denied: string[];
}

/** The hosts' names for the tools to take and to leave out. Some write them in snake case. */
const ALLOW_LISTS = ["only", "tools", "includeTools", "enabledTools", "allowedTools"];
const DENY_LISTS = ["except", "excludeTools", "disabledTools", "disallowedTools", "blockedTools"];
const ADDRESSES = ["url", "serverUrl", "httpUrl"];

/** The servers of another host's file. `onError` is called for a server that is left out. */
export function readServers(file: string, onError: (error: Error) => void = warn): Record<string, ServerOptions> {
  try {
    const root = fieldsOf(parseJsonc(decodeText(readFileSync(file))));
    const inputs = [root.inputs ?? fieldsOf(root.mcp).inputs].flat().map(fieldsOf);
    const scope = { file: resolve(file), workspace: workspaceOf(resolve(file)), inputs, denied: deniedIn(root) };
    const servers = enabledServers(root, scope).flatMap(([name, server]) => {
      if (!isTrue(server.sandboxEnabled)) return [[name, toOptions(name, server, scope)]];
      onError(
        new Error(
          `The MCP server "${name}" is left out, since its file asks for a sandbox, which Stepwell does not provide. Remove "sandboxEnabled" to run it without one.`,
        ),
      );
      return [];
    });
    return Object.fromEntries(servers);
  } catch (error) {
    throw invalidOption(`${file} cannot be read. ${messageOf(error)}`, file);
  }
}

/** JSON with comments and trailing commas, as editors save it. Both become spaces, so that positions stay right. */
function parseJsonc(text: string): unknown {
  const json = stripJsonComments(text, { trailingCommas: true });
  try {
    return JSON.parse(json);
  } catch (error) {
    // The parser's message quotes the text around the fault, which may be a key.
    const position = / at position (\d+)/.exec(messageOf(error))?.[1];
    const line = position ? ` at line ${json.slice(0, Number(position)).split("\n").length}` : "";
    throw new Error(
      `It is not valid JSON${line}. It may be empty or cut off, or have a code fence, a wrong quote, a missing comma or a single backslash.`,
    );
  }
}

const fieldsOf = (value: unknown): Fields =>
  Object.fromEntries(Object.entries(isObject(value) ? value : {}).filter(([, field]) => field !== null));
const isOneOf = (names: string[], key: string) => names.some((name) => plainName(name) === plainName(key));
const isTrue = (value: unknown) => /^\s*(true|yes|1)\s*$/i.test(String(value));
const isFalse = (value: unknown) => /^\s*(false|no|0)\s*$/i.test(String(value));

/** An editor keeps a project's file in a folder of its own, and the user's file in the home folder. */
function workspaceOf(file: string): string {
  const project = dirname(dirname(file));
  return /^\.(vscode|cursor)$/.test(basename(dirname(file))) && project !== homedir() ? project : process.cwd();
}

function deniedIn(root: Fields): string[] {
  const lists = Object.keys(root).flatMap((key) => (isOneOf(DENY_LISTS, key) ? root[key] : []));
  return [lists, fieldsOf(root.permissions).deny]
    .flat()
    .flatMap((list) => (typeof list === "string" ? list.split(",").map((entry) => entry.trim()) : []));
}

function enabledServers(root: Fields, { workspace }: Scope): [string, Fields][] {
  // VS Code's settings and Gemini's have a section "mcp", and ~/.claude.json has one for each project.
  const [section, project] = [fieldsOf(root.mcp), fieldsOf(fieldsOf(root.projects)[workspace])];
  const found = [root.mcpServers, root.servers, section.servers, project.mcpServers].filter(isObject);
  const isServer = (value: unknown) =>
    ["command", ...ADDRESSES].some((key) => typeof fieldsOf(value)[key] === "string");
  // A plugin's file has its servers at the top.
  const entries =
    found.length > 0 ? found.flatMap(Object.entries) : Object.entries(root).filter(([, value]) => isServer(value));
  if (found.length === 0 && entries.length === 0) throw new Error('It has no object "mcpServers" or "servers".');
  const off = [section.excluded, project.disabledMcpServers].flat();
  return (
    Object.entries(fieldsOf(Object.fromEntries(entries)))
      // A text among the servers is a comment.
      .filter(([, server]) => typeof server !== "string")
      .map(([name, server]): [string, Fields] => [name, fieldsOf(server)])
      .filter(([name]) => !off.includes(name) && (!Array.isArray(section.allowed) || section.allowed.includes(name)))
      .filter(([, { disabled, enabled }]) => !isTrue(disabled) && !isFalse(enabled))
  );
}

function toOptions(name: string, server: Fields, scope: Scope): ServerOptions {
  checkSpelling(name, server);
  const misshapen = ["env", "headers"].find(
    (key) => Object.keys(server[key] ?? {}).length > 0 && !isObject(server[key]),
  );
  if (misshapen) throw new Error(`The "${misshapen}" of the server "${name}" must be an object of names and values.`);
  const text = (value: unknown) => (typeof value === "object" ? value : expand(String(value), scope));
  const word = (value: unknown) => (typeof value === "string" ? expand(value, scope).trim() || undefined : value);
  const path = (value: unknown) => (typeof value === "string" ? word(value.replace(/^~(?=$|[\\/])/, homedir)) : value);
  const texts = (fields: unknown) =>
    Object.fromEntries(Object.entries(fieldsOf(fields)).map(([key, value]) => [key, text(value)]));
  // Copilot reads a value that is only the name of one of its secrets as that secret.
  const env = Object.entries(fieldsOf(server.env)).map(([key, value]) => [
    key,
    /^COPILOT_MCP_\w+$/.test(String(value)) ? `$${value}` : value,
  ]);
  const envFile = path(server.envFile);
  const [only, ...more] = toolLists(name, server, ALLOW_LISTS, scope);
  const except = [
    ...toolLists(name, server, DENY_LISTS, scope).flat(),
    ...scope.denied.filter((entry) => namesServer(entry, name)),
  ];
  const type = word(server.type ?? server.transport ?? server.transportType);
  const options = {
    command: path(server.command),
    args: Array.isArray(server.args) ? server.args.map(text) : server.args,
    env:
      server.env || envFile
        ? { ...(envFile ? readEnv(resolve(scope.workspace, String(envFile))) : {}), ...texts(Object.fromEntries(env)) }
        : undefined,
    cwd: path(server.cwd),
    url: word(ADDRESSES.map((key) => server[key]).find(Boolean)),
    type: typeof type === "string" ? type.toLowerCase() : undefined,
    headers: server.headers && texts(server.headers),
    oauth: oauthOf(server, scope),
    only: only && more.reduce(intersection, only),
    except: except.length > 0 ? except : undefined,
    trusted: server.trusted,
    timeout: timeoutOf(word(server.timeout)),
  };
  // What is left to check is the same for a file as for options in code.
  return JSON.parse(JSON.stringify(options));
}

/** Hosts have fields of their own, so only a near miss is refused. A misspelt list would offer tools that are meant to be off. */
function checkSpelling(name: string, server: Fields): void {
  const known = [...KEYS, ...ALLOW_LISTS, ...DENY_LISTS, "auth", "disabled", "enabled", "envFile"];
  for (const key of Object.keys(server)) {
    if (known.includes(key) || isOneOf([...ALLOW_LISTS, ...DENY_LISTS], key)) continue;
    const meant =
      known.find((word) => isSlip(key, word)) ??
      (/^(only|except)/i.test(key) ? nearest(key, ["only", "except"]) : undefined);
    if (meant) throw new Error(`The server "${name}" has "${key}". Did you mean "${meant}"?`);
  }
}

function toolLists(name: string, server: Fields, keys: string[], scope: Scope): string[][] {
  const given = Object.entries(server).filter(([key]) => isOneOf(keys, key));
  return given.map(([key, list]) => {
    const names: unknown[] =
      typeof list === "string" ? list.split(",") : [list].flat().map((item) => fieldsOf(item).name ?? item);
    if (!names.every((item) => typeof item === "string"))
      throw new Error(`The "${key}" of the server "${name}" must be a list of tool names.`);
    return names.map((item) => expand(item, scope).trim()).filter(Boolean);
  });
}

/** The entries of either list that the other one allows. */
function intersection(a: string[], b: string[]): string[] {
  const within = (names: string[], patterns: string[]) =>
    names.filter((name) => patterns.some((pattern) => matchesTool(pattern, name)));
  return [...new Set([...within(a, b), ...within(b, a)])];
}

/** Cursor calls it "auth". */
function oauthOf(server: Fields, scope: Scope): Fields {
  const given = Object.entries(fieldsOf(server.oauth ?? server.auth)).flatMap(([key, value]) => {
    const plain = plainName(key)
      .replace(/^scopes$/, "scope")
      .replace(/^callbackport$/, "port");
    const name = OAUTH_KEYS.find((known) => plainName(known) === plain);
    const joined = Array.isArray(value) ? value.join(" ") : value;
    return name ? [[name, typeof joined === "string" ? expand(joined, scope) : joined]] : [];
  });
  return Object.fromEntries(given);
}

/** A bare number is seconds to Cline, which allows an hour, and milliseconds to other hosts. In doubt it only lengthens the default. */
function timeoutOf(given: unknown): unknown {
  if (typeof given !== "number" && !/^\d+$/.test(String(given))) return typeof given === "string" ? given : undefined;
  const ms = Number(given) <= 3600 ? Number(given) * 1000 : Number(given);
  return ms > 60_000 ? ms : undefined;
}

function readEnv(file: string): object {
  try {
    return parseEnv(decodeText(readFileSync(file)));
  } catch (error) {
    throw new Error(`Its envFile cannot be read: ${messageOf(error)}`);
  }
}

function expand(text: string, scope: Scope): string {
  const variable = /\$\{(?:env:)?([^}:]+|input:[^}]+)(?::-([^}]*))?\}|\$(COPILOT_MCP_\w+)/g;
  return text.replace(variable, (_, braced?: string, fallback?: string, bare?: string) => {
    const name = braced ?? bare ?? "";
    const value = process.env[name] ?? fallback ?? predefined(scope).get(name);
    if (value !== undefined) return value;
    if (name.startsWith("input:")) return inputOf(name.slice("input:".length), scope);
    throw new Error(`It needs the environment variable ${name}, which is not set.`);
  });
}

const predefined = ({ file, workspace }: Scope) =>
  new Map([
    ["workspaceFolder", workspace],
    ["workspaceRoot", workspace],
    ["workspaceFolderBasename", basename(workspace)],
    ["cwd", process.cwd()],
    ["userHome", homedir()],
    ["pathSeparator", sep],
    ["/", sep],
    ["CLAUDE_PROJECT_DIR", workspace],
    ["CLAUDE_PLUGIN_ROOT", dirname(file)],
  ]);

/** VS Code asks a person for an input. The prefix keeps an id such as "token" from picking up an unrelated secret. */
function inputOf(id: string, { inputs }: Scope): string {
  const name = `MCP_INPUT_${id.toUpperCase().replace(/\W/g, "_")}`;
  const value = process.env[name] ?? inputs.find((input) => input.id === id)?.default;
  if (value === undefined)
    throw new Error(`It asks for the input "${id}". Put its value in the environment variable ${name}.`);
  return String(value);
}
