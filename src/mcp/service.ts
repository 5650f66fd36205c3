import {
  type CallToolResult,
  createMcpHandler,
  isCallToolResult,
  type Tool as Listed,
  ProtocolError,
  Server,
  type ServerContext,
} from "@modelcontextprotocol/server";
import { serveStdio } from "@modelcontextprotocol/server/stdio";
import type { LiveRun, Run, Runnable, RunOptions, Runtime } from "../index.ts";
import { invalidOption, messageOf } from "../journal/errors.ts";
import { asText, isObject } from "../journal/json.ts";
import { NO_RETRY } from "../runtime/start.ts";
import { validatorFor } from "../tool/schema.ts";
import { type Access, refuse } from "./access.ts";
import { IDENTITY } from "./identity.ts";
import { toolBehind } from "./offer.ts";

/** Agents and tools, offered over MCP. */
export interface Service {
  /** Answers one HTTP request. Mount it in any server that has web-standard requests. */
  fetch(request: Request): Promise<Response>;
  /** Serves on this process's stdin and stdout. */
  stdio(): void;
  close(): Promise<void>;
}

const MOST_BYTES = 4 * 2 ** 20;
/** Marks the runs that a host has started, which are the only ones that it may look at. */
const MARK = "mcp-";
const CHECK: Listed = {
  name: "check_run",
  description: "Get the result of a call that had to wait for a person. It goes on if they have decided.",
  inputSchema: { type: "object", properties: { runId: { type: "string" } }, required: ["runId"] },
};

/** Serves some agents and workflows. No host can approve anything: that is done as for any run of the runtime. */
export async function openService(
  runtime: Runtime,
  offered: readonly Runnable[],
  access: Access,
  options: RunOptions = {},
): Promise<Service> {
  const listed = await Promise.all(offered.map(describe));
  const names = [...listed, CHECK].map(({ name }) => name);
  const twice = names.find((name, index) => names.indexOf(name) !== index);
  if (twice) throw invalidOption(`Two MCP tools would be named "${twice}". Rename one.`, twice);

  async function begin(name: string, args: Record<string, unknown>, signal: AbortSignal): Promise<LiveRun> {
    const runnable = offered[names.indexOf(name)];
    if (runnable) {
      const isWhole = toolBehind.has(runnable) || !(await isWrapped(runnable));
      const threadId = MARK + crypto.randomUUID();
      return runtime.stream(runnable, isWhole ? args : args.task, { ...options, threadId, signal });
    }
    const run = await runtime.get(String(args.runId)).catch(() => undefined);
    if (!run?.threadId.startsWith(MARK) || !offered.some(({ name }) => name === run.agent))
      throw new Error("There is no such run.");
    return runtime.resumeStream(run.id, NO_RETRY);
  }

  async function call(name: string, args: Record<string, unknown>, { mcpReq }: ServerContext): Promise<CallToolResult> {
    if (!names.includes(name)) throw new ProtocolError(-32602, `There is no tool "${name}".`);
    const progressToken = mcpReq._meta?.progressToken;
    let progress = 0;
    try {
      const live = await begin(name, args, mcpReq.signal);
      for await (const { type } of progressToken === undefined ? [] : live) {
        if (!/^(start|start-step|tool-start|tool-result)$/.test(type)) continue;
        await mcpReq
          .notify({ method: "notifications/progress", params: { progressToken, progress: ++progress } })
          .catch(() => {});
      }
      return answerFor(await live.result);
    } catch (error) {
      return say(messageOf(error), true);
    }
  }

  function create(): Server {
    const server = new Server(IDENTITY, { capabilities: { tools: {} } });
    server.setRequestHandler("tools/list", () => ({ tools: [...listed, CHECK] }));
    server.setRequestHandler("tools/call", ({ params }, ctx) => call(params.name, params.arguments ?? {}, ctx));
    return server;
  }

  const http = createMcpHandler(create, { maxRequestBodySize: MOST_BYTES, logger: {} });
  let pipe: { close(): Promise<void> } | undefined;
  return {
    fetch: async (request) => refuse(request, access) ?? http.fetch(request),
    stdio() {
      pipe ??= serveStdio(create);
    },
    close: async () => void (await Promise.all([http.close(), pipe?.close()])),
  };
}

const schemaOf = async (schema: object | undefined) => schema && validatorFor(schema, "an offered tool").json();

/** A tool's input is an object, so any other goes under `task`. */
const isWrapped = async ({ inputSchema }: Runnable) => (await schemaOf(inputSchema))?.type !== "object";

async function describe(runnable: Runnable): Promise<Listed> {
  const tool = toolBehind.get(runnable);
  const name = runnable.name.replace(/[^\w.-]/g, "_").slice(0, 128);
  if (tool) {
    const annotations = {
      readOnlyHint: tool.effect === "read",
      idempotentHint: tool.effect === "read" || tool.effect === "idempotent",
      destructiveHint: tool.risk === "high" || tool.risk === "critical",
      openWorldHint: Boolean(tool.untrusted || tool.egress),
    };
    const description = typeof tool.description === "string" ? tool.description : name;
    return { name, description, inputSchema: { ...(await schemaOf(tool.inputSchema)), type: "object" }, annotations };
  }
  const own = await schemaOf(runnable.inputSchema);
  const wrapped = { properties: { task: own ?? { type: "string" } }, required: ["task"] };
  const description = runnable.description ?? `Give a task to ${runnable.name}.`;
  return { name, description, inputSchema: { ...((await isWrapped(runnable)) ? wrapped : own), type: "object" } };
}

const say = (text: string, isError = false): CallToolResult => ({ content: [{ type: "text", text }], isError });

function answerFor({ id, status, text, output, error, requests }: Run): CallToolResult {
  if (status === "failed" || status === "cancelled")
    return say(`${error?.message ?? "It was cancelled."}${error?.unsure ? " It may have taken effect." : ""}`, true);
  if (status !== "done") {
    const waits =
      requests.map(({ id, question }) => `${question} (request ${id})`).join("; ") ||
      (error?.message ?? "a later time");
    return say(
      `Not done yet. It waits for: ${waits}. Do not repeat the call. Later, call ${CHECK.name} with the runId "${id}".`,
    );
  }
  if (Array.isArray(Object(output).content) && isCallToolResult(output)) return output;
  const parts =
    Array.isArray(output) && output.some((part) => part?.type === "file" && part.mediaType) ? output : undefined;
  if (parts) return { content: parts.map(toBlock) };
  return {
    ...say(output === undefined ? text : asText(output)),
    ...(isObject(output) && { structuredContent: output }),
  };
}

function toBlock({
  type,
  text,
  data,
  mediaType: mimeType,
  filename = "file",
}: Record<string, string>): CallToolResult["content"][number] {
  if (type !== "file" || !data || !mimeType) return { type: "text", text: text ?? "" };
  const kind = mimeType.split("/")[0];
  if (kind === "image" || kind === "audio") return { type: kind, data, mimeType };
  return { type: "resource", resource: { uri: `attachment:${encodeURIComponent(filename)}`, mimeType, blob: data } };
}
