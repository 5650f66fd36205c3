// Heap, connections and latency in each period of a run, and whether they climb.
import { loadavg } from "node:os";
import { setTimeout as delay } from "node:timers/promises";

const PERIODS = 10;
const SAMPLE_EVERY_MS = 20_000;
/** A shorter run has too few faults and messages in each period to compare them. */
const MINUTES_TO_JUDGE = 10;

const percentile = (share, values) => values.toSorted((a, b) => a - b)[Math.ceil(share * values.length) - 1];
const median = (values) => percentile(0.5, values);
const medianOf =
  (field, unit = 1) =>
  ({ samples }) =>
    median(samples.map((sample) => sample[field])) / unit;
const latencies = (messages) => messages.map(({ from, to }) => to - from);

/** A measure climbs if its late value is above `factor` times its early value plus `slack`. Those without are only shown. */
const MEASURES = [
  { name: "heap MB", of: medianOf("heapUsed", 1e6), digits: 1, factor: 1.05, slack: 2 },
  { name: "sockets", of: medianOf("sockets"), factor: 1.2, slack: 5 },
  { name: "PostgreSQL connections", of: medianOf("connections"), factor: 1.2, slack: 5 },
  { name: "p95 ms", of: ({ messages }) => percentile(0.95, latencies(messages)), factor: 1.5, slack: 50 },
  { name: "long chat p50 ms", of: ({ long }) => median(latencies(long)), factor: 1.5, slack: 20 },
  { name: "p50 ms", of: ({ messages }) => median(latencies(messages)) },
  { name: "timed messages", of: ({ messages }) => messages.length },
  { name: "RSS MB", of: medianOf("rss", 1e6) },
  { name: "machine load", of: medianOf("load"), digits: 1 },
];

/** A message that meets a fault is left out, since it takes as long as the retry delays and the leases say. */
function timedMessages(chats, faults) {
  const isClear = ({ isTimed, from, to }) => isTimed && !faults.some((fault) => from < fault.to && to > fault.from);
  return chats.flatMap(({ messages }) => messages).filter(isClear);
}

/** Measures the process that is never killed, until the load ends. */
export async function takeSamples({ server, store, chats, faults, began, endsAt, say }) {
  const samples = [];
  const every = Math.min(SAMPLE_EVERY_MS, (endsAt - began) / PERIODS);
  for (let at = began + every / 2; at < endsAt; at += every) {
    await delay(at - Date.now());
    const sample = { at, ...(await server.measure()), connections: await store.connections(), load: loadavg()[0] };
    if (samples.push(sample) % 9 !== 0) continue;
    const recent = timedMessages([...chats.values()], faults).filter(({ from }) => from > at - 9 * every);
    const p95 = percentile(0.95, latencies(recent));
    say(`Heap ${(sample.heapUsed / 1e6).toFixed(1)} MB, ${sample.sockets} sockets, p95 ${p95} ms.`);
  }
  return samples;
}

export function reportTrends({ chats, faults, began, endsAt }, samples) {
  const all = timedMessages([...chats.values()], faults);
  const long = timedMessages([[...chats.values()].find(({ isLong }) => isLong)], faults);
  const periodOf = (at) => Math.floor(((at - began) / (endsAt - began)) * PERIODS);
  const periods = Array.from({ length: PERIODS }, (_, n) => ({
    samples: samples.filter(({ at }) => periodOf(at) === n),
    messages: all.filter(({ from }) => periodOf(from) === n),
    long: long.filter(({ from }) => periodOf(from) === n),
  }));

  const isJudged = endsAt - began >= MINUTES_TO_JUDGE * 60_000;
  const rows = MEASURES.map((measure) => ({ ...measure, values: periods.map(measure.of) }))
    .filter(({ values }) => values.some(Number.isFinite))
    .map(({ name, values, digits = 0, factor, slack }) => {
      const show = (value) => (Number.isFinite(value) ? value.toFixed(digits) : "-");
      const line = name.padEnd(23) + values.map((value) => show(value).padStart(7)).join("");
      if (!isJudged || !factor) return { line, holds: true };
      const [early, late] = [median(values.slice(1, 4)), median(values.slice(-3))];
      const holds = late <= early * factor + slack;
      const rule = `late ${show(late)}, at most ${factor} × early ${show(early)} + ${slack}`;
      return { line: `${line}  ${holds ? "ok" : "CLIMBS"}: ${rule}`, holds };
    });

  return {
    hasPassed: rows.every(({ holds }) => holds),
    lines: [
      "Period".padEnd(23) + periods.map((_, n) => String(n + 1).padStart(7)).join(""),
      ...rows.map(({ line }) => line),
      "Memory and sockets are those of the process that is never killed, after a garbage collection.",
      "Latency is from a question to that process until the end of its streamed answer, unless it met a fault.",
      isJudged
        ? "Period 1 is warm-up. Early is the median of periods 2 to 4, and late is the median of periods 8 to 10."
        : `Trends are judged only in a run of ${MINUTES_TO_JUDGE} minutes or more.`,
    ],
  };
}
