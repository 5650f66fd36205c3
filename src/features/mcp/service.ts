import {
  type CallToolResult,
  createMcpHandler,
  isCallToolResult,
  type Tool as McpTool,
  ProtocolError,
  Server,
  type ServerContext,
} from "@modelcontextprotocol/server";
import { serveStdio } from "@modelcontextprotocol/server/stdio";
import { describeIncomplete, validatorFor } from "../../extend.ts";
import type { LiveRun, Run, Runnable, RunOptions } from "../../index.ts";
import { type Failure, invalidOption, StepwellError, toFailure } from "../../util/errors.ts";
import { hasToken, isLoopback } from "../../util/http/access.ts";
import { asText, isObject } from "../../util/json.ts";
import { safeFailure } from "../../util/safe-error.ts";
import { IMPLEMENTATION } from "./config.ts";
import { type Backend, HostCalls, THREAD_PREFIX, WOULD_REPEAT } from "./host-calls.ts";
import { toolOfWorkflow } from "./tool-workflows.ts";

/** Agents and tools, offered over MCP. */
export interface Service {
  /** Answers one HTTP request. Mount it in any server that has web-standard requests. */
  fetch(request: Request): Promise<Response>;
  /** Serves on this process's stdin and stdout. */
  stdio(): void;
  close(): Promise<void>;
}

const MAX_BODY_BYTES = 4 * 2 ** 20;
const CHECK: McpTool = {
  name: "check_run",
  description: "Get the result of a call that had to wait for a person. It goes on if they have decided.",
  inputSchema: { type: "object", properties: { runId: { type: "string" } }, required: ["runId"] },
};

/** Serves some agents and workflows. No host can approve anything: that is done as for any run of the runtime. */
export async function openService(
  backend: Backend,
  offered: readonly Runnable[],
  access: Access,
  options: RunOptions = {},
): Promise<Service> {
  const { runtime } = backend;
  const calls = new HostCalls(backend, options);
  const listed = await Promise.all(offered.map(describe));
  const names = [...listed, CHECK].map(({ name }) => name);
  const duplicate = names.find((name, index) => names.indexOf(name) !== index);
  if (duplicate) throw invalidOption(`Two MCP tools would be named "${duplicate}". Rename one.`, duplicate);

  async function begin(
    name: string,
    args: Record<string, unknown>,
    signal: AbortSignal,
  ): Promise<{ run: LiveRun; isJoined?: boolean }> {
    const runnable = offered[names.indexOf(name)];
    if (runnable) {
      const isWhole = toolOfWorkflow.has(runnable) || !(await isWrapped(runnable));
      return calls.begin(runnable, isWhole ? args : args.task, signal);
    }
    const run = await runtime.get(String(args.runId)).catch(() => undefined);
    if (
      !run?.threadId.startsWith(THREAD_PREFIX) ||
      run.tenantId !== options.tenantId ||
      !offered.some(({ name }) => name === run.agent)
    )
      throw new StepwellError("run_not_found", "There is no such run.");
    return { run: runtime.resumeStream(run.id, { retry: false }) };
  }

  async function call(
    name: string,
    args: Record<string, unknown>,
    { mcpReq }: ServerContext,
    isRemote: boolean,
  ): Promise<CallToolResult> {
    if (!names.includes(name)) throw new ProtocolError(-32602, `There is no tool "${name}".`);
    const progressToken = mcpReq._meta?.progressToken;
    let progress = 0;
    try {
      const { run: live, isJoined } = await begin(name, args, mcpReq.signal);
      for await (const { type } of progressToken === undefined || isJoined ? [] : live) {
        if (!/^(start|start-step|tool-start|tool-result)$/.test(type)) continue;
        await mcpReq
          .notify({ method: "notifications/progress", params: { progressToken, progress: ++progress } })
          .catch(() => {});
      }
      const run = await live.result;
      const isTool = offered.some((each) => each.name === run.agent && toolOfWorkflow.has(each));
      return toCallResult(isRemote && run.error ? { ...run, error: remoteFailure(run.error, isTool) } : run);
    } catch (error) {
      const failure = toFailure(error);
      return textResult((isRemote ? remoteFailure(failure, false) : failure).message, true);
    }
  }

  function create(isRemote: boolean): Server {
    const server = new Server(IMPLEMENTATION, { capabilities: { tools: {} } });
    server.setRequestHandler("tools/list", () => ({ tools: [...listed, CHECK] }));
    server.setRequestHandler("tools/call", ({ params }, ctx) =>
      call(params.name, params.arguments ?? {}, ctx, isRemote),
    );
    return server;
  }

  const http = createMcpHandler(() => create(true), { maxRequestBodySize: MAX_BODY_BYTES, logger: {} });
  let pipe: { close(): Promise<void> } | undefined;
  return {
    fetch: async (request) => checkAccess(request, access) ?? http.fetch(request),
    stdio() {
      pipe ??= serveStdio(() => create(false));
    },
    close: async () => void (await Promise.all([http.close(), pipe?.close()])),
  };
}

const schemaOf = async (schema: object | undefined) => schema && validatorFor(schema, "an offered tool").json();

/** A tool's input is an object, so any other goes under `task`. */
const isWrapped = async ({ inputSchema }: Runnable) => (await schemaOf(inputSchema))?.type !== "object";

async function describe(runnable: Runnable): Promise<McpTool> {
  const tool = toolOfWorkflow.get(runnable);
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

const textResult = (text: string, isError = false): CallToolResult => ({ content: [{ type: "text", text }], isError });

/** Over HTTP, a host gets only the text that tells its model how to correct the call. */
function remoteFailure(failure: Failure, isTool: boolean): Failure {
  const { name, code } = failure;
  if (["invalid_input", "run_not_found", WOULD_REPEAT].includes(code) || (isTool && name === "ToolError"))
    return failure;
  return { ...failure, message: `${safeFailure({ ...failure, unsure: undefined }).message} (${code})` };
}

function toCallResult({ id, status, outcome, stopReason, text, output, error, requests }: Run): CallToolResult {
  if (status === "failed" || status === "cancelled")
    return textResult(
      `${error?.message ?? "It was cancelled."}${error?.unsure ? " It may have taken effect." : ""}`,
      true,
    );
  if (status !== "done") {
    const waits =
      requests.map(({ id, question }) => `${question} (request ${id})`).join("; ") ||
      (error?.message ?? "a later time");
    return textResult(
      `Not done yet. It waits for: ${waits}. Do not repeat the call. Later, call ${CHECK.name} with the runId "${id}".`,
    );
  }
  if (outcome === "incomplete")
    return textResult(`${describeIncomplete("The work", stopReason)}\n${asText(output ?? text)}`, true);
  if (isObject(output) && Array.isArray(output.content) && isCallToolResult(output)) return output;
  const parts =
    Array.isArray(output) && output.some((part) => part?.type === "file" && part.mediaType) ? output : undefined;
  if (parts) return { content: parts.map(toBlock) };
  return {
    ...textResult(output === undefined ? text : asText(output)),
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

/** Who may use a server over HTTP. */
export interface Access {
  /** A bearer token that every request must carry. Without one, only requests to a loopback name are served. */
  token?: string;
}

const isLoopbackUrl = (url: string) => URL.canParse(url) && isLoopback(new URL(url).hostname);

/** The response for a request that may not be served. A page of another site can reach loopback, but not under our name. */
function checkAccess(request: Request, { token }: Access): Response | undefined {
  const { headers, url } = request;
  const deny = (status: number, message: string) =>
    Response.json(
      { jsonrpc: "2.0", id: null, error: { code: -32000, message } },
      { status, headers: status === 401 ? { "www-authenticate": "Bearer" } : {} },
    );
  if (token) return hasToken(request, token) ? undefined : deny(401, "The request needs this server's bearer token.");
  const [host, origin] = [headers.get("host"), headers.get("origin")];
  const isLocal = isLoopbackUrl(host === null ? url : `http://${host}`) && (origin === null || isLoopbackUrl(origin));
  return isLocal ? undefined : deny(403, "Without a token, only loopback is served.");
}
