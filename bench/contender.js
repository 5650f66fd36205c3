// Measures one contender in this process, and prints the figures as JSON. `contend()` in support.js starts it.
import { jobFor } from "./job.js";

const { name, turns, latency, tokens, runs = 1, lanes = 1, warmUp = 0, ...options } = JSON.parse(process.argv[2]);
const { open } = await import(name === "stepwell" ? "./stepwell.js" : `./peers/${name}.js`);
const job = jobFor({ turns, latency, tokens });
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
    while (left-- > 0) answers.push(await (tokens ? streamed() : contender.run()));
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
console.log(JSON.stringify({ cpu: (user + system) / 1000, time: ended - began, sinceStart: ended, memory }));
process.exit();
