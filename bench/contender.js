// Measures one contender in this process, and prints the figures as JSON. `contend()` in support.js starts it.
import { jobFor } from "./job.js";

/** The longest wait for another run's first request, in ms. A contender that limits its runs would otherwise hang. */
const STALL = 10_000;

const settings = JSON.parse(process.argv[2]);
const { name, turns, latency, tokens, runs = 1, lanes = 1, warmUp = 0, waitForAll, ...options } = settings;
const { open } = await import(name === "stepwell" ? "./stepwell.js" : `./peers/${name}.js`);
const job = jobFor({ turns, latency, tokens });

// A run is in flight from its first request to its answer. With `waitForAll`, no reply comes until each lane has one.
const inFlight = { now: 0, peak: 0 };
const [all, reply] = [Promise.withResolvers(), job.next];
let stall;
job.next = (last) => {
  if (last !== undefined) return reply(last);
  inFlight.peak = Math.max(inFlight.peak, ++inFlight.now);
  if (!waitForAll) return reply();
  clearTimeout(stall);
  if (inFlight.now === lanes) all.resolve();
  else stall = setTimeout(all.resolve, STALL);
  return all.promise.then(() => reply());
};

const contender = await open(job, options);

async function streamed() {
  let text = "";
  for await (const piece of contender.stream()) text += piece;
  return text;
}

async function perform(count) {
  const answers = [];
  let left = count;
  const lane = async () => {
    while (left-- > 0) {
      answers.push(await (tokens ? streamed() : contender.run()));
      inFlight.now--;
    }
  };
  await Promise.all(Array.from({ length: lanes }, lane));
  job.check(answers);
}

await perform(warmUp);
const [began, before] = [performance.now(), process.cpuUsage()];
await perform(runs);
const [ended, { user, system }] = [performance.now(), process.cpuUsage(before)];
const memory = process.resourceUsage().maxRSS / 1024;
await contender.close?.();
const cpu = (user + system) / 1000;
console.log(JSON.stringify({ cpu, time: ended - began, sinceStart: ended, memory, inFlight: inFlight.peak }));
process.exit();
