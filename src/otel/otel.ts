import { checkOptions } from "../agent/checks.ts";
import type { Observer } from "../runtime/core.ts";

/** An exporter of OpenTelemetry's SDK. */
interface Exporter {
  export(batch: never, done: never): void;
  shutdown(): Promise<void>;
}

/** What is exported, and where to. */
export interface OtelOptions {
  /** Whether spans carry prompts, replies, arguments and results. By default only if the environment asks for them. */
  content?: boolean;
  /** A `SpanExporter` and a `PushMetricExporter`. With neither, both go over OTLP as the `OTEL_*` variables say. */
  traces?: Exporter;
  metrics?: Exporter;
}

/** One of a runtime's `observers`. Close it after the runtime, to send what is left. */
export interface Otel extends Observer {
  close(): Promise<void>;
}

/** Exports runs as OpenTelemetry spans and metrics. A run is one trace, however often it pauses and whichever process has it. */
export async function otel(options: OtelOptions = {}): Promise<Otel> {
  checkOptions(options, ["content", "traces", "metrics"], "otel()");
  const asked = /^(true|span_only|span_and_event)$/i.test(
    process.env.OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT ?? "",
  );
  if (/^true$/i.test(process.env.OTEL_SDK_DISABLED ?? "")) return { onRest() {}, close: async () => {} };
  return (await import("./exporter.ts")).openExporter({ ...options, content: options.content ?? asked });
}

/** Whether the environment names a collector. */
export const isOtelWanted = (): boolean =>
  Object.entries(process.env).some(
    ([name, value]) =>
      (/^OTEL_EXPORTER_OTLP_(TRACES_|METRICS_)?ENDPOINT$/.test(name) && value) ||
      (/^OTEL_(TRACES|METRICS)_EXPORTER$/.test(name) && value === "otlp"),
  );
