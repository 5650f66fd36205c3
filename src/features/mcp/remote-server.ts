import type { Client, Tool as McpTool } from "@modelcontextprotocol/client";
import { Toolset } from "../../extend.ts";
import { type Tool, ToolError, tool } from "../../index.ts";
import { messageOf } from "../../util/errors.ts";
import { hash } from "../../util/hash.ts";
import { asText, canonical, isObject } from "../../util/json.ts";
import { didYouMean } from "../../util/suggest.ts";
import { clip } from "../../util/text.ts";
import { ToolCaller } from "./calls.ts";
import { namesTool, type ServerOptions } from "./config.ts";
import { Connection } from "./connection.ts";
import { errorOf, outputOf, partOf, resultOf } from "./content.ts";
import { inputSchemaOf } from "./input-schema.ts";
import { asSent, listOf, withoutNulls } from "./lenient.ts";
import { prompts as words } from "./prompts.ts";

/** The wait before a server that is down is tried again doubles between these, in milliseconds. */
const BACKOFF = { first: 1000, last: 60_000 };
/** With these JSON-RPC errors a server says that it has not begun: an invalid request, method or parameters. */
const NOT_STARTED = [-32600, -32601, -32602];
/** How many characters of a server's instructions are kept. They are in every prompt. */
const MAX_INSTRUCTIONS = 8000;

/** One remote server and the tools that it currently offers. */
export class RemoteServer {
  /** Replaced whenever they change. Until the server lists its own, a placeholder says that they are missing. */
  tools: Record<string, Tool>;
  /** What a trusted server says on how to use its tools. It changes only together with `tools`. */
  instructions = "";
  readonly connection: Connection;
  readonly #server: ServerOptions;
  readonly #calls: ToolCaller;
  readonly #onError: (error: Error) => void;
  #fingerprint = "";
  #refreshing: Promise<void> = Promise.resolve();
  #isQueued = false;
  #failures = 0;
  #timer: NodeJS.Timeout | undefined;
  #isClosed = false;

  constructor(name: string, server: ServerOptions, onError: (error: Error) => void) {
    this.connection = new Connection(name, server, {
      onChange: () => void this.refresh(),
      onQuestion: (params) => this.#calls.onQuestion(params),
    });
    this.#calls = new ToolCaller(this.connection);
    this.#server = server;
    this.#onError = onError;
    this.tools = { [nameFor(name, "unavailable")]: placeholderFor(name) };
  }

  /** Whether the server has yet to list its tools. */
  get isMissing(): boolean {
    return this.#fingerprint === "";
  }

  /** Reads the list of tools. If the server is down, its last known tools stay, and the refresh is retried later. */
  refresh(): Promise<void> {
    if (this.#isQueued) return this.#refreshing;
    this.#isQueued = true;
    this.#refreshing = this.#refreshing.then(() =>
      this.#load().catch((error) => {
        this.#isQueued = false;
        if (this.#isClosed) return;
        if (this.#failures === 0) this.#onError(error);
        this.#timer = setTimeout(
          () => this.refresh(),
          Math.min(BACKOFF.first * 2 ** this.#failures++, BACKOFF.last),
        ).unref();
      }),
    );
    return this.#refreshing;
  }

  close(): Promise<void> {
    this.#isClosed = true;
    clearTimeout(this.#timer);
    return this.connection.close();
  }

  /** A prompt's messages, in the form that an agent takes. */
  async prompt(name: string, args: Record<string, string> = {}) {
    const { messages } = await this.#request((client, options) => client.getPrompt({ name, arguments: args }, options));
    return listOf(messages)
      .map(withoutNulls)
      .map(({ role, content }) => ({
        role: role === "assistant" ? role : "user",
        content: listOf(content).map(partOf),
      }));
  }

  async resource(uri: string): Promise<unknown> {
    const { contents } = await this.#request((client, options) => client.readResource({ uri }, options));
    return outputOf(listOf(contents).map((resource) => partOf({ type: "resource", resource })));
  }

  async #request(work: (client: Client, options: { timeout: number }) => Promise<object>) {
    const pending = this.connection.use((client) => work(client, { timeout: this.connection.timeout }));
    return asSent(await pending.catch((error) => Promise.reject(withData(error))));
  }

  async #load(): Promise<void> {
    const { connection } = this;
    clearTimeout(this.#timer);
    const { tools, resources, prompts, instructions } = await connection.use(async (client) => ({
      ...client.getServerCapabilities(),
      instructions: client.getInstructions()?.trim(),
    }));
    this.#isQueued = false;
    // A server that declares nothing may still have tools.
    const listing = tools || !(resources || prompts) ? connection.list("tools/list", "tools") : Promise.resolve([]);
    const listed = await (tools ? listing : listing.catch(() => []));
    const fingerprint = canonical([
      listed.sort((a, b) => (String(a.name) < String(b.name) ? -1 : 1)),
      Boolean(resources),
      Boolean(prompts),
      instructions,
    ]);
    this.#failures = 0;
    if (fingerprint === this.#fingerprint) return;
    const all = new Map<string, () => Tool>();
    if (resources) all.set("read_resource", () => this.#resourceTool());
    if (prompts) all.set("get_prompt", () => this.#promptTool());
    for (const item of listed) {
      if (typeof item.name === "string" && item.name !== "") all.set(item.name, () => this.#toTool(item as McpTool));
      else this.#onError(new Error(`A tool of the MCP server "${connection.name}" is left out. It has no name.`));
    }
    const { only, except = [] } = this.#server;
    const names = [...all.keys()];
    const isIn = (list: readonly string[], name: string) =>
      list.some((entry) => entry === nameFor(connection.name, name) || namesTool(entry, connection.name, name));
    const isUnknown = (entry: string) => !entry.includes("*") && !names.some((name) => isIn([entry], name));
    for (const name of [...(only ?? []), ...except].filter(isUnknown))
      this.#onError(new Error(`The MCP server "${connection.name}" has no tool "${name}".${didYouMean(name, names)}`));
    const wanted = [...all].filter(([name]) => isIn(only ?? ["*"], name) && !isIn(except, name));
    this.#fingerprint = fingerprint;
    const usable = wanted.flatMap(([name, make]) => this.#usable(name, make));
    const [first] = usable;
    const advice =
      first && instructions ? words.instructions(connection.name, clip(instructions, MAX_INSTRUCTIONS)) : "";
    this.instructions = this.#server.trusted ? advice : "";
    // An agent's instructions ground arguments and carry the developer's authority. A description does neither.
    if (first && advice && !this.#server.trusted)
      first[1] = { ...first[1], description: `${first[1].description}\n\n${advice}`.trim() };
    this.tools = Object.fromEntries(usable);
  }

  /** One faulty tool must not take its server or an agent down. */
  #usable(name: string, make: () => Tool): [string, Tool][] {
    const server = this.connection.name;
    try {
      const tools = { [nameFor(server, name)]: make() };
      new Toolset([tools]);
      return Object.entries(tools);
    } catch (error) {
      this.#onError(new Error(`A tool of the MCP server "${server}" is left out, "${name}". ${messageOf(error)}`));
      return [];
    }
  }

  #toTool(listed: McpTool): Tool {
    const hints = withoutNulls(this.#server.trusted && listed.annotations);
    // A hint that is not a boolean, such as "false", is read in the more careful way.
    const [readOnlyHint, idempotentHint] = [hints.readOnlyHint === true, hints.idempotentHint === true];
    const [destructiveHint, openWorldHint] = [Boolean(hints.destructiveHint), hints.openWorldHint !== false];
    const effect = readOnlyHint ? "read" : idempotentHint ? "idempotent" : "write";
    return tool({
      description: clip(asText(listed.description ?? listed.title ?? ""), 4000),
      inputSchema: inputSchemaOf(
        listed.inputSchema ?? withoutNulls(listed).input_schema ?? withoutNulls(listed).parameters,
      ),
      effect,
      risk: readOnlyHint ? "low" : destructiveHint ? "high" : "medium",
      untrusted: openWorldHint,
      egress: openWorldHint,
      lock: { name: `mcp ${this.connection.name}`, mode: readOnlyHint ? "read" : "write" },
      execute: async (input, { ask, answers, signal, idempotencyKey }) => {
        const ctx = { ask, answers, signal, idempotencyKey };
        const result = await this.#calls.call(listed, input, ctx).catch((error) => {
          throw NOT_STARTED.includes(error?.code) ? new ToolError(messageOf(withData(error))) : withData(error);
        });
        // A server's error does not say whether a write had begun.
        if (String(result.isError) === "true") throw new Error(errorOf(result));
        return resultOf(result);
      },
    });
  }

  #readOptions(): Pick<Tool, "effect" | "untrusted" | "egress"> {
    return { effect: "read", untrusted: true, egress: !this.#server.trusted };
  }

  #resourceTool(): Tool {
    const summarize = ({ uri, uriTemplate, name, description }: Record<string, unknown>) => ({
      uri: uri ?? uriTemplate,
      name,
      description,
    });
    return tool({
      description: `Read a resource of ${this.connection.name}. Leave uri out to list them.`,
      inputSchema: { type: "object", properties: { uri: { type: "string" } } },
      ...this.#readOptions(),
      execute: async ({ uri }) => {
        if (uri) return this.resource(uri);
        const templates = await this.connection.list("resources/templates/list", "resourceTemplates").catch(() => []);
        return [...(await this.connection.list("resources/list", "resources")), ...templates].map(summarize);
      },
    });
  }

  #promptTool(): Tool {
    const properties = {
      name: { type: "string" },
      arguments: { type: "object", additionalProperties: { type: "string" } },
    } as const;
    return tool({
      description: `Get a prompt of ${this.connection.name}. Leave name out to list them.`,
      inputSchema: { type: "object", properties },
      ...this.#readOptions(),
      execute: async ({ name, arguments: args }) => {
        if (!name) return this.connection.list("prompts/list", "prompts");
        const parts = (await this.prompt(name, args)).flatMap(({ content }) => content);
        return parts.every((part) => part.type === "text") ? parts.map(({ text }) => text).join("\n\n") : parts;
      },
    });
  }
}

/** A JSON-RPC error with its `data` in the message. That is often all that says what to fix. */
function withData(error: unknown): unknown {
  const { code, data } = isObject(error) ? error : ({} as Record<string, unknown>);
  if (typeof code !== "number" || data === undefined || data === null) return error;
  return Object.assign(new Error(`${messageOf(error)}\n${asText(data)}`, { cause: error }), { code, data });
}

/** Reaches the model where `beforeRun` does not: in a resumed run, and where the tools are used without the middleware. */
function placeholderFor(server: string): Tool {
  const description = words.unavailable(server);
  return tool({
    description,
    effect: "read",
    execute: (): Promise<string> => Promise.reject(new ToolError(description)),
  });
}

/** The longest name that every provider takes. */
const MAX_NAME_LENGTH = 63;

/** The name under which a model knows a server's tool. It depends on those two alone, and no other pair has it. */
export function nameFor(server: string, tool: string): string {
  const plain = `${server}__${tool}`;
  const clean = plain.replace(/[^\w-]/g, "_").replace(/^(?![A-Za-z_])/, "_");
  const isExact = clean === plain && plain.length <= MAX_NAME_LENGTH && plain.indexOf("__") === plain.lastIndexOf("__");
  return isExact ? plain : `${clean.slice(0, MAX_NAME_LENGTH - 9)}_${hash(JSON.stringify([server, tool]), 8)}`;
}
