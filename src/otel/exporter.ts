import { type Attributes, ROOT_CONTEXT, SpanKind, SpanStatusCode, trace } from "@opentelemetry/api";
import type { SentRequest } from "../context/request.ts";
import type { Run, Store } from "../index.ts";
import { type EventOf, isOver, type JournalEvent } from "../journal/events.ts";
import { booksAfter, Requests, runsBefore } from "../runtime/history.ts";
import { type Span, spansOf, wordsOf } from "../trace/spans.ts";
import { contentOf, describe } from "./attributes.ts";
import { spanIdOf, traceIdOf } from "./ids.ts";
import type { Otel, OtelOptions } from "./otel.ts";
import { openProviders } from "./sdk.ts";

const doubling = (from: number, factor: number) => ({
  explicitBucketBoundaries: Array.from({ length: 14 }, (_, n) => from * factor ** n),
});

/** Turns what a run has done since it last came to rest into spans and metrics. */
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

  async function onRest(run: Run, store: Store): Promise<void> {
    const { events, from, life } = latestStretch(await store.read(run.id), run);
    const requests = options.content ? await requestsIn(store, run, events, from) : undefined;
    const traceId = traceIdOf(run.id);
    const common = { "gen_ai.conversation.id": run.threadId, "stepwell.run.id": run.id };

    /** A span is not exported before it ends, so its children name it by an id that is known in advance. */
    function emit(span: Span, kind: string, id: string, parentId: string | undefined): void {
      const { name, attributes } = describe(span, kind);
      const content = requests && contentOf({ ...span, kind }, requests.get(span.path));
      const parent =
        parentId === undefined
          ? ROOT_CONTEXT
          : trace.setSpanContext(ROOT_CONTEXT, { traceId, spanId: spanIdOf(run.id, life, parentId), traceFlags });
      ids = { traceId, spanId: spanIdOf(run.id, life, id) };
      const all = { ...attributes, ...common, ...content, "error.type": span.error?.code };
      const made = tracer.startSpan(
        name,
        {
          kind: name.startsWith("chat") ? SpanKind.CLIENT : SpanKind.INTERNAL,
          startTime: new Date(span.start),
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
    ids = { traceId, spanId: spanIdOf(run.id, life) };
    const traceFlags = tracer.startSpan("", {}, ROOT_CONTEXT).spanContext().traceFlags;
    const spans = spansOf(events);
    const inside = new Map(
      spans.map(({ path, kind, child }) => [path, kind === "call" && child ? `${path} child` : path]),
    );
    for (const span of spans.filter(({ endedBy = -1 }) => endedBy >= from)) {
      emit(span, span.kind, span.path, inside.get(span.scope ?? "") ?? "");
      if (span.kind === "call" && span.child) emit(span, span.child.kind, `${span.path} child`, span.path);
    }
    if (!isOver(run.status)) return;
    const { kind, input } = events[0] as EventOf<"run-created">;
    emit(
      {
        path: "",
        kind,
        name: run.agent,
        start: run.createdAt,
        end: run.updatedAt,
        input: wordsOf(input, kind),
        output: run.text,
        error: run.error,
      },
      kind,
      "",
      undefined,
    );
    runs.add(1, { "gen_ai.agent.name": run.agent, "stepwell.run.status": run.status });
  }

  return { onRest, close: async () => void (await Promise.all([tracing.shutdown(), metering.shutdown()])) };
}

/** A journal up to the rest at which a run stands, and where the part begins that no earlier rest has exported. */
function latestStretch(
  all: JournalEvent[],
  { updatedAt }: Run,
): { events: JournalEvent[]; from: number; life: number } {
  const rests = all.flatMap(({ type, at }, index) =>
    /^run-(paused|ended)$/.test(type) && at <= updatedAt ? index : [],
  );
  const events = all.slice(0, (rests.at(-1) ?? all.length) + 1);
  // What a fork has copied comes before its first start.
  const from = rests.at(-2) ?? events.findIndex(({ type }) => type === "run-started");
  return { events, from, life: rests.slice(0, -1).filter((index) => all[index]?.type === "run-ended").length };
}

async function requestsIn(
  store: Store,
  run: Run,
  events: JournalEvent[],
  from: number,
): Promise<Map<string, SentRequest>> {
  const requests = new Requests(await booksAfter(store, await runsBefore(store, run.threadId, run.id)));
  const found = new Map<string, SentRequest>();
  for (const [position, event] of events.entries()) {
    const request = requests.apply(event, position >= from);
    if (request) found.set(Object(event).path, request);
  }
  return found;
}
