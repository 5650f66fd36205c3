import { checkOptions } from "../../util/options.ts";
import type { Otel, OtelOptions } from "./types.ts";

/**
 * Exports runs as OpenTelemetry spans and metrics. A run is one trace, even if it pauses or moves to another process.
 */
export async function otel(options: OtelOptions = {}): Promise<Otel> {
  checkOptions(options, ["content", "traces", "metrics"], "otel()");
  const asked = /^(true|span_only|span_and_event)$/i.test(
    process.env.OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT ?? "",
  );
  if (/^true$/i.test(process.env.OTEL_SDK_DISABLED ?? "")) return { onStop() {}, close: async () => {} };
  return (await import("./exporter.ts")).openExporter({ ...options, content: options.content ?? asked });
}

/** Whether the environment names a collector. */
export const isOtelWanted = (): boolean =>
  Object.entries(process.env).some(
    ([name, value]) =>
      (/^OTEL_EXPORTER_OTLP_(TRACES_|METRICS_)?ENDPOINT$/.test(name) && value) ||
      (/^OTEL_(TRACES|METRICS)_EXPORTER$/.test(name) && value === "otlp"),
  );
