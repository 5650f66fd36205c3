// Stepwell beside other runtimes: CPU a turn, disk, many runs at once, start-up and streaming. `PLOT=<file.svg>` draws the first.
import { readdirSync, statSync, writeFileSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { transcriptBytes } from "../job.js";
import { barChart } from "../plot.js";
import { contend, median, newStorePath, report, reportAtLeast } from "../support.js";

const [OURS, OUR_WRITES, OURS_IN_MEMORY] = ["Stepwell", 'Stepwell, "write"', "Stepwell, in memory"];
const CONTENDERS = {
  "Bare loop": { name: "bare", isDurable: true },
  'Bare loop, "write"': { name: "bare", isDurable: true, effect: "write" },
  "Bare loop, in memory": { name: "bare" },
  [OURS]: { name: "stepwell", isDurable: true },
  [OUR_WRITES]: { name: "stepwell", isDurable: true, effect: "write" },
  [OURS_IN_MEMORY]: { name: "stepwell" },
  pi: { name: "pi" },
  "AI SDK": { name: "ai-sdk" },
  "OpenAI Agents": { name: "openai-agents" },
  "LangGraph, delta": { name: "langgraph", isDurable: true, delta: true },
  LangGraph: { name: "langgraph", isDurable: true },
  "pi-durable": { name: "pi-durable", isDurable: true },
  Mastra: { name: "mastra", isDurable: true },
  eve: { name: "eve", isDurable: true },
  WorkflowAgent: { name: "workflow-agent", isDurable: true },
};
/** These take seconds for 100 turns. They get one round, and are left out of the long runs and the 1,000 runs. */
const SLOW_PEERS = ["eve", "WorkflowAgent"];
const DURABLE_PEERS = ["LangGraph, delta", "LangGraph", "pi-durable", "Mastra", ...SLOW_PEERS];
/** Plain LangGraph and Mastra write all messages again at each step, which for a long run takes gigabytes. */
const LEAN_PEERS = ["LangGraph, delta", "pi-durable"];

function once(label, job) {
  const store = CONTENDERS[label].isDurable ? newStorePath() : undefined;
  const figures = contend({ ...CONTENDERS[label], ...job, store });
  const files = store ? readdirSync(dirname(store)).filter((name) => name.startsWith(basename(store))) : [];
  return { ...figures, bytes: files.reduce((sum, name) => sum + statSync(join(dirname(store), name)).size, 0) };
}

/** The median of each figure, by contender. They take turns, so that a slow minute affects all of them equally. */
function compare(labels, job, rounds) {
  const results = Object.fromEntries(labels.map((label) => [label, []]));
  for (let round = 0; round < rounds; round++)
    for (const label of labels) if (round === 0 || !SLOW_PEERS.includes(label)) results[label].push(once(label, job));
  const medians = (all) => Object.keys(all[0]).map((key) => [key, median(all.map((figures) => figures[key]))]);
  return Object.fromEntries(labels.map((label) => [label, Object.fromEntries(medians(results[label]))]));
}

/** Prints one figure of each contender, and returns them. */
function list(title, results, unit, figureOf) {
  console.log(` ${title}`);
  const figures = Object.entries(results).map(([label, result]) => [label, figureOf(result)]);
  for (const [label, figure] of figures) report(label, figure, unit);
  return Object.fromEntries(figures);
}

const best = (figures) => Math.min(...DURABLE_PEERS.map((label) => figures[label] ?? Infinity));

function turns(title, job, rounds) {
  const results = compare(Object.keys(CONTENDERS), { turns: 100, ...job }, rounds);
  const cpu = list(`CPU a turn, 100 turns, ${title}`, results, "ms", ({ cpu }) => cpu / 100 / job.runs);
  reportAtLeast("the best durable peer against Stepwell", best(cpu) / cpu[OURS], "×", 10);
  reportAtLeast('the same with a "write" tool', best(cpu) / cpu[OUR_WRITES], "×", 6);
  report("the AI SDK, with no storage, against Stepwell", cpu["AI SDK"] / cpu[OURS], "×");
  report("Stepwell in memory against pi", cpu[OURS_IN_MEMORY] / cpu.pi, "×", 1.5);
  return cpu;
}

function crowd(title, peers, { waitForAll }) {
  const job = { turns: 10, runs: 1000, lanes: 1000, latency: 50, waitForAll };
  const results = { ...compare(["Bare loop", OURS], job, 3), ...compare(peers, job, 1) };
  const cpu = list(`1,000 runs of 10 turns, ${title}: CPU`, results, "s", ({ cpu }) => cpu / 1000);
  reportAtLeast("the best durable peer against Stepwell", best(cpu) / cpu[OURS], "×", 10);
  report("Stepwell's, again", list("Peak memory", results, "MB", ({ memory }) => memory)[OURS], "MB", 200);
  const inFlight = list("The most runs in flight at once", results, "runs", ({ inFlight }) => inFlight);
  if (waitForAll) reportAtLeast("Stepwell's, again", inFlight[OURS], "runs", job.runs);
}

const PARTS = {
  turns() {
    const [first, later] = [turns("a process's first run", { runs: 1 }, 5), turns("warm", { warmUp: 5, runs: 5 }, 3)];
    if (!process.env.PLOT) return;
    const series = { "A process's first run": first, Warm: later };
    writeFileSync(
      process.env.PLOT,
      barChart("CPU a turn, in milliseconds, on a logarithmic axis", series, /^Stepwell/),
    );
  },
  length() {
    const labels = ["Bare loop", OURS, ...LEAN_PEERS];
    // Both lengths come after 1,000 turns of warming up, and then measure 1,000.
    const short = compare(labels, { turns: 100, warmUp: 10, runs: 10 }, 1);
    const long = compare(labels, { turns: 1000, warmUp: 1 }, 1);
    const ours = (job) => compare([OURS], job, 5)[OURS];
    [short[OURS], long[OURS]] = [ours({ turns: 100, warmUp: 10, runs: 10 }), ours({ turns: 1000, warmUp: 1 })];
    const cpu = list("CPU a turn, 1,000 turns, warm", long, "ms", ({ cpu }) => cpu / 1000);
    reportAtLeast("the best durable peer against Stepwell", best(cpu) / cpu[OURS], "×", 10);
    console.log(" CPU a turn at 1,000 turns against 100");
    for (const label of labels)
      report(label, long[label].cpu / short[label].cpu, "×", label === OURS ? 1.2 : undefined);
    console.log(" Disk against the raw transcript, 1,000 turns");
    for (const label of labels)
      report(label, long[label].bytes / 2 / transcriptBytes(1000), "×", label === OURS ? 2 : undefined);
  },
  crowd() {
    crowd("started at once", ["LangGraph", ...LEAN_PEERS], { waitForAll: false });
    crowd("with no reply until all are in flight", LEAN_PEERS, { waitForAll: true });
  },
  start() {
    const results = compare(["Bare loop", OURS, ...DURABLE_PEERS], { turns: 2 }, 9);
    const time = list("From the start to a first durable run's end", results, "ms", ({ sinceStart }) => sinceStart);
    report("Stepwell against the bare loop", time[OURS] / time["Bare loop"], "×", 1.3);
  },
  stream() {
    const job = { turns: 1, tokens: 2000, warmUp: 3, runs: 10 };
    const cpu = list("CPU a streamed token", compare([OURS, "AI SDK"], job, 3), "µs", ({ cpu }) => cpu / 20);
    report("the AI SDK against Stepwell", cpu["AI SDK"] / cpu[OURS], "×");
  },
};

for (const [name, part] of Object.entries(PARTS)) if (name === (process.argv[2] ?? name)) part();
