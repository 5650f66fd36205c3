export { jsonLogs } from "./logs.ts";
export { type Otel, type OtelOptions, otel } from "./otel.ts";
