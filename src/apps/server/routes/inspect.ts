import { z } from "zod";
import { requireDefinition } from "../../../core/call/definition.ts";
import { requestAt } from "../../../core/context/requests.ts";
import { EVAL } from "../../../features/evals/name.ts";
import { record, toFile } from "../../../features/replay/recording.ts";
import type { Runnable } from "../../../index.ts";
import { NAME, PAGE, route } from "../route.ts";
import { spanAt, traceOf } from "../trace.ts";

/** An agent as a client sees it. */
export interface AgentInfo extends Pick<Runnable, "name" | "description" | "takesText"> {
  inputSchema?: object;
}

const PATH = z.strictObject({ path: z.string().min(1).max(5000) });

export const INSPECT_ROUTES = [
  route({
    at: "GET /v1/me",
    summary: "Who the caller is, what they may do, whether the server has a memory, and how large a body may be.",
    handle: ({ session }) => ({
      ...session.caller,
      data: undefined,
      hasMemory: session.service.parts.memory !== undefined,
      maxBodyBytes: session.service.parts.capacity.bodyBytes,
    }),
  }),
  route({
    at: "GET /v1/agents",
    summary: "List the agents.",
    handle: ({ session }) =>
      Promise.all(
        session.agents.map(async (agent): Promise<AgentInfo> => {
          const { name, description, takesText } = agent;
          return { name, description, takesText, inputSchema: await requireDefinition(agent).input?.json() };
        }),
      ),
  }),
  route({
    at: "GET /v1/runs/:id/trace",
    summary: "A run as spans, with its plans or its graph.",
    isForAdmins: true,
    isForStudio: true,
    handle: ({ session, id }) => traceOf(session, id),
  }),
  route({
    at: "GET /v1/runs/:id/span",
    summary: "One span in full.",
    isForAdmins: true,
    isForStudio: true,
    query: PATH,
    handle: ({ session, id, query }) => spanAt(session, id, query.path),
  }),
  route({
    at: "GET /v1/runs/:id/prompt",
    summary: "The exact request that the model was sent at a path.",
    isForAdmins: true,
    query: PATH,
    handle: async ({ session, id, query }) => requestAt(session.store, await session.summary(id), query.path),
  }),
  route({
    at: "GET /v1/runs/:id/recording",
    summary: "A run as a file to replay, with secrets removed.",
    isForAdmins: true,
    handle: async ({ session, id }) =>
      new Response(toFile(await record(session.store, id)), {
        headers: { "content-type": "application/json" },
      }),
  }),
  route({
    at: "GET /v1/evals",
    summary: "List the runs of evals, the newest first. The output of a finished eval has its results.",
    isForAdmins: true,
    isForStudio: true,
    query: PAGE.extend({ search: NAME.optional() }),
    handle: ({ session, query }) => session.runs({ ...query, agentSuffix: EVAL, newestFirst: true }),
  }),
];
