import { z } from "zod";
import { requireDefinition } from "../../../core/call/definition.ts";
import { requestAt } from "../../../core/context/requests.ts";
import { dayOf } from "../../../core/journal/spending.ts";
import type { Span } from "../../../core/thread/view.ts";
import { inputText, RunView, readRuns } from "../../../core/thread/view.ts";
import { type Diagnosis, diagnose } from "../../../features/evals/diagnose.ts";
import { EVAL } from "../../../features/evals/name.ts";
import { shapeOfGraph } from "../../../features/patterns/graph/graph.ts";
import { record, toFile } from "../../../features/replay/recording.ts";
import type { Run, Runnable } from "../../../index.ts";
import { asText } from "../../../util/json.ts";
import { blankRun, blankRuns, markedSecrets } from "../../../util/secrets.ts";
import { clip } from "../../../util/text.ts";
import { type Diagram, graphOf, plansOf } from "../diagrams.ts";
import { notFound } from "../errors.ts";
import { PAGE, route } from "../route.ts";
import type { Session } from "../session.ts";

/** A run as Studio shows it. Each span's input and output are cut to a preview. */
export interface Trace {
  input: string;
  spans: Span[];
  diagrams: Diagram[];
  diagnosis?: Diagnosis;
}

/** An agent as a client sees it. */
export interface AgentInfo extends Pick<Runnable, "name" | "description" | "takesText"> {
  inputSchema?: object;
}

const DAY = 86_400_000;
const PATH = z.strictObject({ path: z.string().min(1).max(5000) });
const short = (value: unknown) => (value === undefined ? undefined : clip(asText(value), 160));

/** Whether there is nothing to diagnose. A diagnosis reads the whole thread, and Studio polls an unfinished run's trace. */
function isHealthy({ status, error, stopReason, requests }: Run, spans: Span[]): boolean {
  if (status === "done") return !stopReason && !spans.some((span) => span.error);
  if (status === "paused")
    return !error && requests.every(({ kind }) => ["approval", "question", "client_tool"].includes(kind));
  return status === "queued" || status === "running";
}

/** A run without the strings from its `deps`. */
async function viewOf(session: Session, runId: string): Promise<RunView> {
  const { id } = await session.summary(runId);
  const run = { id, events: await session.store.read(id) };
  return new RunView(blankRun(run, markedSecrets([run])));
}

export const INSPECT_ROUTES = [
  route({
    at: "GET /v1/me",
    summary: "Who the caller is, what they may do, and whether the server has a memory.",
    handle: ({ session }) => ({
      ...session.caller,
      data: undefined,
      hasMemory: session.service.parts.memory !== undefined,
    }),
  }),
  route({
    at: "GET /v1/agents",
    summary: "List the agents.",
    handle: ({ session }) =>
      Promise.all(
        session.service.parts.agents.map(async (agent): Promise<AgentInfo> => {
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
    async handle({ session, id }): Promise<Trace> {
      const { store } = session;
      const { agents } = session.service.parts;
      const view = await viewOf(session, id);
      const { run, header, spans } = view;
      const shape = shapeOfGraph(agents.find(({ name }) => name === run.agent) ?? {});
      return {
        input: inputText(header.input, header.kind),
        spans: spans.map((span) => ({ ...span, input: short(span.input), output: short(span.output) })),
        diagrams: [...(shape ? [graphOf(shape.edges, spans, run.status === "done")] : []), ...plansOf(view, spans)],
        diagnosis: isHealthy(run, spans) ? undefined : diagnose(blankRuns(await readRuns(store, id))),
      };
    },
  }),
  route({
    at: "GET /v1/runs/:id/span",
    summary: "One span in full.",
    isForAdmins: true,
    isForStudio: true,
    query: PATH,
    async handle({ session, id, query: { path } }) {
      const { spans } = await viewOf(session, id);
      const span = spans.find((each) => each.path === path);
      if (span) return span;
      throw notFound("span", path);
    },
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
    summary: "A run as a file to replay, with secrets taken out.",
    isForAdmins: true,
    handle: async ({ session, id }) =>
      new Response(toFile(await record(session.store, id)), {
        headers: { "content-type": "application/json" },
      }),
  }),
  route({
    at: "GET /v1/evals",
    summary: "List the runs of evals, the newest first. The output of one that is done has its figures.",
    isForAdmins: true,
    isForStudio: true,
    query: PAGE,
    handle: async ({ session, query }) =>
      (await session.runs({ ...query, search: EVAL, newestFirst: true })).filter(({ agent }) => agent.endsWith(EVAL)),
  }),
  route({
    at: "GET /v1/spending",
    summary: "Tokens and dollars by day, agent and model.",
    isForAdmins: true,
    isForStudio: true,
    query: z.strictObject({ days: z.coerce.number().int().min(1).max(366).default(30) }),
    handle: ({ session, query }) => session.store.spending({ since: dayOf(Date.now() - (query.days - 1) * DAY) }),
  }),
];
