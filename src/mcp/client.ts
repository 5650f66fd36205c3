import { checkOptions } from "../agent/checks.ts";
import type { Middleware, Tool } from "../index.ts";
import { invalidOption, warn } from "../journal/errors.ts";
import { isObject } from "../journal/json.ts";
import { didYouMean } from "../tool/suggest.ts";
import { checkServer, readServers, type ServerOptions } from "./config.ts";
import type { Link } from "./link.ts";

/** Which MCP servers to use. */
export interface McpOptions {
  servers?: Record<string, ServerOptions>;
  /** A JSON file with `mcpServers`, as other hosts have. */
  file?: string;
  /** Hears of a server that is down, and of a tool that is left out. By default a process warning. */
  onError?(error: Error): void;
}

/** Middleware with the tools of some servers. */
export interface Mcp extends Middleware {
  readonly tools: Record<string, Tool>;
  /** A server's prompt, as input for a run. */
  prompt(server: string, name: string, args?: Record<string, string>): Promise<{ role: string; content: object[] }[]>;
  /** A server's resource: text, or a list of parts if it has files. */
  resource(server: string, uri: string): Promise<unknown>;
  /** Ends the connections, and the programs that were started for them. */
  close(): Promise<void>;
}

/** Connects to MCP servers. One that is down does not keep the others from working, and is tried again. */
export async function mcp(options: McpOptions): Promise<Mcp> {
  checkOptions(options, ["servers", "file", "onError"], "mcp()");
  const { file, onError = warn } = options;
  if (!isObject(options.servers) && file === undefined) throw invalidOption("mcp() needs servers by name, or a file.");
  const servers = Object.entries({ ...(file === undefined ? {} : readServers(file)), ...options.servers }).sort(
    ([a], [b]) => (a < b ? -1 : 1),
  );
  for (const [name, server] of servers) checkServer(name, server);

  const { Link } = await import("./link.ts");
  const links = new Map(servers.map(([name, server]) => [name, new Link(name, server, onError)]));
  const all = [...links.values()];
  await Promise.all(all.map((link) => link.refresh()));

  function linkTo(name: string): Link {
    const link = links.get(name);
    if (link) return link;
    throw invalidOption(`There is no MCP server "${name}".${didYouMean(name, links.keys())}`, name);
  }

  let [parts, tools]: [object[], Record<string, Tool>] = [[], {}];
  return {
    name: "mcp",
    // The same object for as long as no server's tools change, which tells an agent that it need not look again.
    get tools() {
      if (all.some((link, index) => link.tools !== parts[index])) {
        parts = all.map((link) => link.tools);
        tools = Object.assign({}, ...parts);
      }
      return tools;
    },
    // The descriptions of its tools are in every prompt.
    beforeRun: () => ({ untrusted: servers.some(([, { trusted }]) => !trusted) }),
    prompt: async (server, name, args) => linkTo(server).prompt(name, args),
    resource: async (server, uri) => linkTo(server).resource(uri),
    close: async () => void (await Promise.all(all.map((link) => link.close()))),
  };
}
