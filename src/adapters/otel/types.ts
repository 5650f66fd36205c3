import type { Observer } from "../../core/runtime/context.ts";

/** An exporter of OpenTelemetry's SDK. */
interface Exporter {
  export(batch: never, done: never): void;
  shutdown(): Promise<void>;
}

/** What is exported, and where to. */
export interface OtelOptions {
  /**
   * Whether spans carry prompts, replies, arguments and results. By default they do only if the environment enables it.
   */
  content?: boolean;
  /**
   * A `SpanExporter` and a `PushMetricExporter`. If neither is given, both are sent over OTLP, configured by the
   * `OTEL_*` variables.
   */
  traces?: Exporter;
  metrics?: Exporter;
}

/**
 * An observer for a runtime's `observers` option. Close it after the runtime, to flush the remaining spans and metrics.
 */
export interface Otel extends Observer {
  close(): Promise<void>;
}
