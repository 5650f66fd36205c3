import { defaultResource, detectResources, envDetector, resourceFromAttributes } from "@opentelemetry/resources";
import { MeterProvider, PeriodicExportingMetricReader, type PushMetricExporter } from "@opentelemetry/sdk-metrics";
import {
  BasicTracerProvider,
  BatchSpanProcessor,
  type IdGenerator,
  type SpanExporter,
} from "@opentelemetry/sdk-trace-base";
import { invalidOption } from "../../util/errors.ts";
import type { OtelOptions } from "./types.ts";

/** A run's spans are all made when it pauses or ends, so the queue has to hold those of a long one. */
const MAX_QUEUE = 65_536;

/** The protocol that the environment asks for a signal, or nothing if it is to be left out. */
function protocolOf(signal: "TRACES" | "METRICS"): string | undefined {
  const { env } = process;
  // With only the other signal's address given, this one would go to a collector that is not there.
  const addresses = Object.keys(env).filter((name) => /^OTEL_EXPORTER_OTLP_\w*ENDPOINT$/.test(name) && env[name]);
  const isMeant =
    addresses.length === 0 || addresses.some((name) => name.includes(signal) || name === "OTEL_EXPORTER_OTLP_ENDPOINT");
  if (!isMeant || env[`OTEL_${signal}_EXPORTER`] === "none") return undefined;
  const protocol = env[`OTEL_EXPORTER_OTLP_${signal}_PROTOCOL`] || env.OTEL_EXPORTER_OTLP_PROTOCOL || "http/protobuf";
  if (protocol === "http/protobuf" || protocol === "http/json") return protocol;
  throw invalidOption(
    `The OTLP protocol must be http/protobuf or http/json, not ${protocol}. Collectors accept both on port 4318.`,
    protocol,
  );
}

async function spanExporter(): Promise<SpanExporter | undefined> {
  const protocol = protocolOf("TRACES");
  if (protocol === "http/json")
    return new (await import("@opentelemetry/exporter-trace-otlp-http")).OTLPTraceExporter();
  return protocol ? new (await import("@opentelemetry/exporter-trace-otlp-proto")).OTLPTraceExporter() : undefined;
}

async function metricExporter(): Promise<PushMetricExporter | undefined> {
  const protocol = protocolOf("METRICS");
  if (protocol === "http/json")
    return new (await import("@opentelemetry/exporter-metrics-otlp-http")).OTLPMetricExporter();
  return protocol ? new (await import("@opentelemetry/exporter-metrics-otlp-proto")).OTLPMetricExporter() : undefined;
}

/** Providers of our own, since the ids of spans have to be chosen. Nothing is registered globally. */
export async function openProviders(options: OtelOptions, idGenerator: IdGenerator) {
  const given = options as { traces?: SpanExporter; metrics?: PushMetricExporter };
  const isOwn = given.traces || given.metrics;
  const [spans, points] = isOwn ? [given.traces, given.metrics] : await Promise.all([spanExporter(), metricExporter()]);
  const resource = defaultResource()
    .merge(resourceFromAttributes({ "service.name": "stepwell" }))
    .merge(detectResources({ detectors: [envDetector] }));
  const spanProcessors = spans ? [new BatchSpanProcessor(spans, { maxQueueSize: MAX_QUEUE })] : [];
  const readers = points ? [new PeriodicExportingMetricReader({ exporter: points })] : [];
  return {
    tracing: new BasicTracerProvider({ resource, idGenerator, spanProcessors }),
    metering: new MeterProvider({ resource, readers }),
  };
}
