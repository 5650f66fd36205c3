import { type Attributes, ROOT_CONTEXT, SpanKind, SpanStatusCode, trace } from "@opentelemetry/api";
import { RequestLog, requestLogFor, stateAt } from "../../core/context/requests.ts";
import { isOver } from "../../core/journal/events.ts";
import type { Store } from "../../core/journal/store.ts";
import { loadFiles } from "../../core/thread/loader.ts";
import { isModelRequest } from "../../core/thread/records.ts";
import type { Run } from "../../core/thread/run.ts";
import type { Span } from "../../core/thread/spans.ts";
import type { SentRequest } from "../../core/thread/values.ts";
import { inputText, RunView, readRuns } from "../../core/thread/view.ts";
import { blank, markedSecrets } from "../../util/secrets.ts";
import { contentOf, describe, MAX_CONTENT } from "./attributes.ts";
import { spanIdOf, traceIdOf } from "./ids.ts";
import { openProviders } from "./sdk.ts";
import type { Otel, OtelOptions } from "./types.ts";

const doubling = (from: number, factor: number) => ({
  explicitBucketBoundaries: Array.from({ length: 14 }, (_, n) => from * factor ** n),
});

/** Some back ends drop a span that began over an hour ago. An older one that spans a pause is shown from the end of that pause. */
const MAX_AGE = 50 * 60_000;

/** Turns what a run has done since it last paused or ended into spans and metrics. */
export async function openExporter(options: OtelOptions): Promise<Otel> {
  let ids = { traceId: "", spanId: "" };
  const { tracing, metering } = await openProviders(options, {
    generateTraceId: () => ids.traceId,
    generateSpanId: () => ids.spanId,
  });
  const [tracer, meter] = [tracing.getTracer("stepwell"), metering.getMeter("stepwell")];
  const tokens = meter.createHistogram("gen_ai.client.token.usage", { unit: "{token}", advice: doubling(1, 4) });
  const duration = meter.createHistogram("gen_ai.client.operation.duration", { unit: "s", advice: doubling(0.01, 2) });
  const cost = meter.createCounter("stepwell.cost", { unit: "{USD}" });
  const runs = meter.createCounter("stepwell.runs", { unit: "{run}" });

  function measure({ start, end = start, usage, error }: Span, attributes: Attributes): void {
    const labels = Object.fromEntries(
      Object.entries(attributes).filter(([name]) => /^gen_ai\..*\.(name|model)$/.test(name)),
    );
    if (!labels["gen_ai.operation.name"]) return;
    duration.record((end - start) / 1000, { ...labels, ...(error && { "error.type": error.code }) });
    if (!usage || usage.unreported) return;
    tokens.record(usage.inputTokens, { ...labels, "gen_ai.token.type": "input" });
    tokens.record(usage.outputTokens, { ...labels, "gen_ai.token.type": "output" });
    cost.add(usage.knownUsd, labels);
  }

  async function onStop(run: Run, store: Store): Promise<void> {
    const segment = await latestSegment(store, run);
    const { view, from, attempt } = segment;
    const requests = options.content ? await requestsIn(store, segment) : undefined;
    // A request repeats the results and the instructions of earlier runs.
    const secrets = options.content && view.header.hasDeps ? markedSecrets(await readRuns(store, run.id)) : [];
    const traceId = traceIdOf(run.id);
    const resumedAt = view.events.slice(from).find(({ type }) => type === "run-started")?.at ?? run.updatedAt;
    const common = {
      "gen_ai.conversation.id": run.threadId,
      "stepwell.run.id": run.id,
      "stepwell.report_for": run.reportFor,
    };

    /** A span is not exported before it ends, so its children name it by an id that is known in advance. */
    function emit(span: Span, kind: Span["kind"], id: string, parentId: string | undefined): void {
      const { name, attributes } = describe(span, kind);
      const [input, output] = blank([span.input, span.output], secrets);
      const content = requests && contentOf({ ...span, kind, input, output }, blank(requests.get(span.path), secrets));
      const parent =
        parentId === undefined
          ? ROOT_CONTEXT
          : trace.setSpanContext(ROOT_CONTEXT, { traceId, spanId: spanIdOf(run.id, attempt, parentId), traceFlags });
      ids = { traceId, spanId: spanIdOf(run.id, attempt, id) };
      const start =
        span.start < run.updatedAt - MAX_AGE
          ? Math.max(span.start, Math.min(resumedAt, span.end ?? span.start))
          : span.start;
      const moved = start !== span.start && { "stepwell.began_at": new Date(span.start).toISOString() };
      const all = { ...attributes, ...common, ...content, ...moved, "error.type": span.error?.code };
      const made = tracer.startSpan(
        name,
        {
          kind: name.startsWith("chat") ? SpanKind.CLIENT : SpanKind.INTERNAL,
          startTime: new Date(start),
          attributes: all,
        },
        parent,
      );
      if (span.error)
        made.setStatus({ code: SpanStatusCode.ERROR, message: content ? span.error.message : span.error.code });
      made.end(new Date(span.end ?? span.start));
      measure(span, attributes);
    }

    // Sampling goes by the trace's id, so asking about the root gives the same answer in every process.
    ids = { traceId, spanId: spanIdOf(run.id, attempt) };
    const traceFlags = tracer.startSpan("", {}, ROOT_CONTEXT).spanContext().traceFlags;
    const { spans } = view;
    const inside = new Map(
      spans.map(({ path, kind, child }) => [path, kind === "call" && child ? `${path} child` : path]),
    );
    for (const span of spans.filter(({ endedBy = -1 }) => endedBy >= from)) {
      emit(span, span.kind, span.path, inside.get(span.scope ?? "") ?? "");
      if (span.kind === "call" && span.child) emit(span, span.child.kind, `${span.path} child`, span.path);
    }
    if (!isOver(run.status)) return;
    const { input } = view.header;
    const kind = view.header.kind === "workflow" ? "workflow" : "agent";
    emit(
      {
        path: "",
        status: run.error ? "failed" : "done",
        kind,
        name: run.agent,
        start: run.createdAt,
        end: run.updatedAt,
        input: inputText(input, kind),
        output: run.text,
        error: run.error,
      },
      kind,
      "",
      undefined,
    );
    runs.add(1, { "gen_ai.agent.name": run.agent, "stepwell.run.status": run.status });
  }

  return { onStop, close: async () => void (await Promise.all([tracing.shutdown(), metering.shutdown()])) };
}

/** The part of a run that one pause or end exports. */
interface Segment {
  /** The run up to that pause or end. */
  view: RunView;
  /** The position of the first event that has not been exported before. */
  from: number;
  /** How often the run has ended before. */
  attempt: number;
}

/** Another process may have continued the run since it stopped, so later events are left out. */
async function latestSegment(store: Store, { id, updatedAt }: Run): Promise<Segment> {
  const all = await store.read(id);
  const stops = all.flatMap(({ type, at }, index) =>
    (type === "run-paused" || type === "run-ended") && at <= updatedAt ? index : [],
  );
  const events = all.slice(0, (stops.at(-1) ?? all.length) + 1);
  return {
    view: new RunView({ id, events }),
    // What a fork has copied comes before its first start.
    from: stops.at(-2) ?? events.findIndex(({ type }) => type === "run-started"),
    attempt: stops.slice(0, -1).filter((index) => all[index]?.type === "run-ended").length,
  };
}

/** The requests of a segment by path, each with only the messages that a span carries. */
async function requestsIn(store: Store, { view, from }: Segment): Promise<Map<string, SentRequest>> {
  const first = view.records.findIndex(
    (record, position) => position >= from && record.type === "started" && isModelRequest(record),
  );
  const found = new Map<string, SentRequest>();
  if (first < 0) return found;
  const state = await stateAt(store, view, first);
  const log = state ? new RequestLog(state) : await requestLogFor(store, view.run);
  for (const [position, event] of view.events.entries()) {
    if (state && position < first) continue;
    const request = log.apply(event, position >= first);
    if (request && "path" in event)
      found.set(event.path, { ...request, messages: request.messages.slice(-MAX_CONTENT.messages) });
  }
  // A span leaves out the user's files, but not those in a tool's result.
  await loadFiles(
    store,
    [...found.values()].flatMap(({ messages }) => messages.filter(({ role }) => role === "tool")),
  );
  return found;
}
