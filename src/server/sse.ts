/** One server-sent event. Its data is JSON, and so has no line break. */
export const frame = (data: unknown, id?: string): string =>
  `${id === undefined ? "" : `id: ${id}\n`}data: ${typeof data === "string" ? data : JSON.stringify(data)}\n\n`;

const HEARTBEAT = 10_000;
const HEADERS = {
  "content-type": "text/event-stream; charset=utf-8",
  "cache-control": "no-cache, no-transform",
  "x-accel-buffering": "no",
};

/** A response that takes frames from a source only as fast as the client reads. An empty one gives it the chance for a heartbeat. */
export function eventStream(
  source: (signal: AbortSignal) => AsyncIterable<string>,
  onError: (error: unknown) => unknown,
  headers?: Record<string, string>,
): Response {
  const left = new AbortController();
  const frames = source(left.signal)[Symbol.asyncIterator]();
  let sentAt = Date.now();
  const body = new ReadableStream<Uint8Array>({
    // Some proxies hold the headers back until the body begins.
    start: (controller) => controller.enqueue(Buffer.from(":\n\n")),
    async pull(controller) {
      try {
        for (let next = await frames.next(); !next.done && !left.signal.aborted; next = await frames.next()) {
          if (!next.value && Date.now() - sentAt < HEARTBEAT) continue;
          sentAt = Date.now();
          return controller.enqueue(Buffer.from(next.value || ": beat\n\n"));
        }
      } catch (error) {
        onError(error);
      }
      if (!left.signal.aborted) controller.close();
    },
    async cancel() {
      left.abort();
      await frames.return?.();
    },
  });
  return new Response(body, { headers: { ...HEADERS, ...headers } });
}
