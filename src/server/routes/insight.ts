import { z } from "zod";
import { requireDefinition } from "../../agent/frame.ts";
import { type Diagnosis, diagnose } from "../../evals/diagnose.ts";
import { EVAL } from "../../evals/name.ts";
import type { Runnable } from "../../index.ts";
import { asText } from "../../journal/json.ts";
import { clip } from "../../journal/text.ts";
import { shapeOfGraph } from "../../patterns/graph.ts";
import { record, toFile } from "../../replay/recording.ts";
import { readThread } from "../../runtime/copy.ts";
import { requestAt } from "../../runtime/history.ts";
import { type Diagram, graphOf, plansOf } from "../../trace/diagrams.ts";
import { type Span, spansOf, wordsOf } from "../../trace/spans.ts";
import { notFound } from "../errors.ts";
import { PAGE, route } from "../route.ts";
import { spendingOf } from "../spending.ts";

/** A run for looking at. The input and the output of a span are the first of their text. */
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

const PATH = z.strictObject({ path: z.string().min(1).max(5000) });
const short = (value: unknown) => (value === undefined ? undefined : clip(asText(value), 160));

export const INSIGHT_ROUTES = [
  route({
    at: "GET /v1/me",
    summary: "Who the caller is, what they may do, and whether the server has a memory.",
    handle: ({ session }) => ({ ...session.caller, hasMemory: session.service.parts.memory !== undefined }),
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
      const { store, agents } = session.service.parts;
      const run = await session.summary(id);
      const events = await store.read(id);
      const spans = spansOf(events);
      const shape = shapeOfGraph(agents.find(({ name }) => name === run.agent) ?? {});
      const isSound =
        run.status === "running" ||
        (run.status === "done" && !spans.some(({ error }) => error) && !Object(events.at(-1)).stopReason);
      return {
        input: wordsOf(Object(events[0]).input, run.kind),
        spans: spans.map((span) => ({ ...span, input: short(span.input), output: short(span.output) })),
        diagrams: [...(shape ? [graphOf(shape.edges, spans, run.status === "done")] : []), ...plansOf(events, spans)],
        diagnosis: isSound ? undefined : diagnose(await readThread(store, run)),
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
      const span = spansOf(await session.service.parts.store.read((await session.summary(id)).id)).find(
        (each) => each.path === path,
      );
      if (span) return span;
      throw notFound("span", path);
    },
  }),
  route({
    at: "GET /v1/runs/:id/prompt",
    summary: "The exact request that the model was sent at a path.",
    isForAdmins: true,
    query: PATH,
    handle: async ({ session, id, query }) =>
      requestAt(session.service.parts.store, await session.summary(id), query.path),
  }),
  route({
    at: "GET /v1/runs/:id/recording",
    summary: "A run as a file to replay, with secrets taken out.",
    isForAdmins: true,
    handle: async ({ session, id }) =>
      new Response(toFile(await record(session.service.parts.store, id)), {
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
    handle: ({ session, query }) => spendingOf(session.service.parts.store, query.days),
  }),
];
