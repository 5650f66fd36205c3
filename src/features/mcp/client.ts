import type { Middleware, Tool } from "../../index.ts";
import { invalidOption, warn } from "../../util/errors.ts";
import { isObject } from "../../util/json.ts";
import { checkOptions } from "../../util/options.ts";
import { didYouMean } from "../../util/suggest.ts";
import { checkServer, type ServerOptions } from "./config.ts";
import { readServers } from "./config-file.ts";
import { prompts } from "./prompts.ts";
import type { RemoteServer } from "./remote-server.ts";

/** Which MCP servers to use. */
export interface McpOptions {
  servers?: Record<string, ServerOptions>;
  /** The file in which Claude, VS Code, Cursor or Copilot lists its servers. */
  file?: string;
  /** Called for a server that is down, and for a tool that is left out. By default a process warning. */
  onError?(error: Error): void;
}

/** Middleware with the tools of some servers. */
export interface Mcp extends Middleware {
  readonly tools: Record<string, Tool>;
  /** A server's prompt, as input for a run. */
  prompt(server: string, name: string, args?: Record<string, string>): Promise<{ role: string; content: object[] }[]>;
  /** A server's resource: text, or a list of parts if it has files. */
  resource(server: string, uri: string): Promise<unknown>;
  /** Closes the connections, and stops the programs that were started for them. */
  close(): Promise<void>;
}

/**
 * Connects to MCP servers. A server that is down is retried while the others stay usable, and the model is told that it
 * is down.
 */
export async function mcp(options: McpOptions): Promise<Mcp> {
  checkOptions(options, ["servers", "file", "onError"], "mcp()");
  const { file, onError = warn } = options;
  if (!isObject(options.servers) && file === undefined) throw invalidOption("mcp() needs servers by name, or a file.");
  const servers = Object.entries({
    ...(file === undefined ? {} : readServers(file, onError)),
    ...options.servers,
  }).sort(([a], [b]) => (a < b ? -1 : 1));
  for (const [name, server] of servers) checkServer(name, server);

  const { RemoteServer } = await import("./remote-server.ts");
  const remotes = new Map(servers.map(([name, server]) => [name, new RemoteServer(name, server, onError)]));
  const all = [...remotes.values()];
  await Promise.all(all.map((remote) => remote.refresh()));

  function serverNamed(name: string): RemoteServer {
    const remote = remotes.get(name);
    if (remote) return remote;
    throw invalidOption(`There is no MCP server "${name}".${didYouMean(name, remotes.keys())}`, name);
  }

  let [parts, tools]: [object[], Record<string, Tool>] = [[], {}];
  return {
    name: "mcp",
    // The same object for as long as no server's tools change, which tells an agent that it need not look again.
    get tools() {
      if (all.some((remote, index) => remote.tools !== parts[index])) {
        parts = all.map((remote) => remote.tools);
        tools = Object.assign({}, ...parts);
      }
      return tools;
    },
    get instructions() {
      return all.flatMap(({ instructions }) => instructions || []).join("\n\n");
    },
    beforeRun: () => ({
      // The descriptions of its tools are in every prompt.
      untrusted: servers.some(([, { trusted }]) => !trusted),
      // A pin outlasts compaction and tool search, and is withdrawn once the server is up.
      pinned: all
        .flatMap(({ isMissing, connection }) => (isMissing ? prompts.missing(connection.name) : []))
        .join("\n"),
    }),
    prompt: async (server, name, args) => serverNamed(server).prompt(name, args),
    resource: async (server, uri) => serverNamed(server).resource(uri),
    close: async () => void (await Promise.all(all.map((remote) => remote.close()))),
  };
}
