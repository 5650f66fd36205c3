import { defaultStore, openStore } from "../../extend.ts";
import { createRuntime, type Runnable, type Runtime, type RuntimeOptions, type Tool } from "../../index.ts";
import { checkToken } from "../../util/http/access.ts";
import type { Access, Service } from "./service.ts";
import { asWorkflows } from "./tool-workflows.ts";

/** What to offer, to whom, and the runtime to run it on. */
export interface McpServerOptions extends Omit<RuntimeOptions, "agents">, Access {
  agents?: readonly Runnable[];
  tools?: Record<string, Tool>;
}

/**
 * Offers agents and tools to MCP hosts. Each call is a run on `runtime`, and its approval requests appear in that
 * runtime's inbox.
 */
export async function mcpServer(given: McpServerOptions): Promise<Service & { runtime: Runtime }> {
  checkToken(given);
  const { agents = [], tools, token, store: location = defaultStore(), ...options } = given;
  const offered = [...agents, ...asWorkflows(tools)];
  const { openService } = await import("./service.ts");
  const store = await openStore(location);
  const closeStore = async () => (store === location ? undefined : store.close());
  let runtime: Runtime | undefined;
  try {
    if (store !== location) await store.migrate();
    runtime = await createRuntime({ ...options, store, agents: offered });
    const backend = { runtime, store };
    const service = await openService(backend, offered, { token });
    let closed: Promise<void> | undefined;
    // The runs are suspended first, because closing a connection would cancel them.
    const close = () => (closed ??= backend.runtime.close().then(service.close).finally(closeStore));
    return { ...service, runtime, close };
  } catch (error) {
    await runtime?.close();
    await closeStore();
    throw error;
  }
}
