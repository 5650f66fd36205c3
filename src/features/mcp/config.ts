import { type Duration, toMillis } from "../../util/duration.ts";
import { invalidOption } from "../../util/errors.ts";
import { VERSION } from "../../util/files/package.ts";
import { checkOptions } from "../../util/options.ts";
import { escapeRegExp, isHttpUrl } from "../../util/text.ts";

/** How a server is signed in to. */
export interface OAuthOptions {
  /** For a client that was registered beforehand. Without it, a client is registered dynamically. */
  clientId?: string;
  clientSecret?: string;
  /** The https address of a document that describes this client, for servers that take one as its id. */
  clientMetadataUrl?: string;
  /** `"client_credentials"` needs no person. */
  grant?: "authorization_code" | "client_credentials";
  scope?: string;
  /** Sends a person to the address. By default it is printed, if there is a terminal. */
  onAuthorize?(url: URL): unknown;
  /** The loopback port for the OAuth redirect. By default it is derived from the server's address. */
  port?: number;
  /** Where tokens are kept. By default a file under `~/.config/stepwell/oauth`. */
  file?: string;
}

/** One server: a program to start, or an address. */
export interface ServerOptions {
  command?: string;
  args?: readonly string[];
  /**
   * Environment variables for the program. Besides these, it inherits only a few harmless variables, such as `PATH` and
   * `HOME`.
   */
  env?: Record<string, string>;
  cwd?: string;
  url?: string;
  /** `"sse"` is for a server that has only the transport of 2024. */
  type?: string;
  headers?: Record<string, string>;
  oauth?: OAuthOptions;
  /** The only tools to take, and those to leave out, by the server's names for them or with a host's prefix. `*` stands for any characters. */
  only?: readonly string[];
  except?: readonly string[];
  /** Trust the server's annotations on its tools. Otherwise each tool is a write, an egress and untrusted. */
  trusted?: boolean;
  /** The longest silence in a request. Progress extends it, up to ten times. Default 60 seconds. */
  timeout?: Duration;
}

/** The options of a server. */
export const KEYS: string[] = [
  "command",
  "args",
  "env",
  "cwd",
  "url",
  "type",
  "headers",
  "oauth",
  "only",
  "except",
  "trusted",
  "timeout",
];
/** The options of its `oauth`. */
export const OAUTH_KEYS: string[] = [
  "clientId",
  "clientSecret",
  "clientMetadataUrl",
  "grant",
  "scope",
  "onAuthorize",
  "port",
  "file",
];

/** Refuses a server that could never be reached. */
export function checkServer(name: string, server: ServerOptions): void {
  const owner = `the MCP server "${name}"`;
  checkOptions(server, KEYS, owner);
  checkOptions(server.oauth ?? {}, OAUTH_KEYS, `the oauth of ${owner}`);
  const { command, args = [], url, trusted = false, timeout = 1 } = server;
  const isProgram = typeof command === "string" && command !== "" && Array.isArray(args) && url === undefined;
  const isAddress = isHttpUrl(url) && command === undefined;
  if (!isProgram && !isAddress)
    throw invalidOption(`Give ${owner} either a command with a list of args, or an http(s) url.`);
  if (typeof trusted !== "boolean")
    throw invalidOption(`The trusted option of ${owner} must be true or false.`, trusted);
  if (
    ![server.only ?? [], server.except ?? []].every(
      (list) => Array.isArray(list) && list.every((name) => typeof name === "string"),
    )
  )
    throw invalidOption(`The options "only" and "except" of ${owner} must be lists of tool names.`);
  toMillis(timeout, `The timeout of ${owner}`);
}

/** Whether an entry of `only` or `except` names a tool. `*` stands for any characters. */
export const matchesTool = (pattern: string, name: string): boolean =>
  new RegExp(`^${pattern.split("*").map(escapeRegExp).join(".*")}$`, "s").test(name);

const legal = (name: string) => name.replace(/[^\w-]/g, "_");

/** Like {@link matchesTool}, but the entry may have the server's name in it, as hosts write it: `mcp__github__push`. */
export function namesTool(entry: string, server: string, tool: string): boolean {
  if (matchesTool(entry, tool)) return true;
  // Otherwise "git*" would name every tool of the server "github".
  if (!/__|\//.test(entry)) return false;
  return [server, legal(server)].some((host) =>
    [tool, legal(tool)]
      .flatMap((name) => [`mcp__${host}`, `mcp__${host}__${name}`, `${host}__${name}`, `${host}/${name}`])
      .some((name) => matchesTool(entry, name)),
  );
}

/** Whether an entry such as `mcp__github__push` is about this server. */
export const namesServer = (entry: string, server: string): boolean =>
  [server, legal(server)].some(
    (name) => entry.startsWith(`mcp__${name}__`) || matchesTool(/^mcp__(.+?)(__|$)/.exec(entry)?.[1] ?? "", name),
  );

/** The name and version that Stepwell reports to an MCP peer. */
export const IMPLEMENTATION: { name: string; version: string } = {
  name: "stepwell",
  version: VERSION,
};
