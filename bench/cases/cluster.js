// PostgreSQL and Temporal, on this machine and with their usual settings: round trips, turns a second, and a takeover.
import assert from "node:assert/strict";
import { fork } from "node:child_process";
import { once } from "node:events";
import { setTimeout as delay } from "node:timers/promises";
import { createRuntime, workflow } from "stepwell";
import { temporal } from "stepwell/temporal";
import { becomeOwnMachine } from "../../test/support/own-machine.js";
import { relayTo } from "../../test/support/relay.js";
import { sql, startPostgres, startTemporal } from "../../test/support/servers.js";
import { jobFor } from "../job.js";
import { agentFor } from "../stepwell.js";
import { contend, median, report, reportAtLeast } from "../support.js";

const TURNS = 20;

/** Says that it has begun, and never ends. */
const endless = workflow({
  name: "endless",
  run: (_, ctx) => ctx.step("wait", () => new Promise(() => process.send("begun")), { effect: "read" }),
});

async function work({ store, address, latency }) {
  becomeOwnMachine();
  const agents = [agentFor(jobFor({ turns: TURNS, latency })), endless];
  const runtime = await createRuntime({ store, agents, scheduler: address && temporal({ address }) });
  process.on("disconnect", process.exit).send("ready");
  await runtime.work({ concurrency: 20 });
}

async function startWorker(settings) {
  const child = fork(new URL(import.meta.url), [JSON.stringify(settings)], { execArgv: [] });
  await once(child, "message");
  return child;
}

/** The round trips of a run that follows another, with the notifications that are sent after its answer. */
async function tripsOf(store, { turns, effect, threadId }) {
  const [relay, job] = [await relayTo(store), jobFor({ turns })];
  const [subject, runtime] = [agentFor(job, effect), await createRuntime({ store: relay.url })];
  async function run() {
    assert.equal((await runtime.run(subject, "Go.", { threadId })).text, job.answer);
    await delay(100);
    return relay.trips;
  }
  const [before, after] = [await run(), await run()];
  await runtime.close();
  relay.close();
  return after - before;
}

async function roundTrips(store) {
  for (const effect of ["read", "write"]) {
    const [short, long] = [await tripsOf(store, { turns: 1, effect }), await tripsOf(store, { turns: 1001, effect })];
    // The poll behind NOTIFY and the lease's renewals go by the clock, and show in the second decimal at most.
    report(`round trips a turn, "${effect}" tool`, (long - short) / 1000, "", 2.05);
  }
  report("round trips of a run of one turn", await tripsOf(store, { turns: 1 }), "", 5.5);
  report("the same in an existing thread", await tripsOf(store, { turns: 1, threadId: "chat" }), "");
}

async function throughput(settings, workers, runs) {
  const children = await Promise.all(Array.from({ length: workers }, () => startWorker(settings)));
  const runtime = await createRuntime({ store: settings.store, scheduler: temporal({ address: settings.address }) });
  const subject = agentFor(jobFor({ turns: TURNS }));
  async function perform(count) {
    const lane = async () => {
      while (count-- > 0) assert.equal((await runtime.run(subject, "Go.")).text, "Done.");
    };
    await Promise.all(Array.from({ length: 30 * workers }, lane));
  }
  await perform(20 * workers);
  const began = performance.now();
  await perform(runs);
  const seconds = (performance.now() - began) / 1000;
  await runtime.close();
  for (const child of children) child.kill();
  return (runs * TURNS) / seconds;
}

async function takeover(settings) {
  const first = await startWorker(settings);
  const runtime = await createRuntime({ store: settings.store, scheduler: temporal({ address: settings.starter }) });
  const running = runtime.run(endless, undefined);
  await once(first, "message");
  const second = await startWorker(settings);
  first.kill("SIGKILL");
  const began = performance.now();
  await once(second, "message");
  const seconds = (performance.now() - began) / 1000;
  second.kill("SIGKILL");
  await runtime.close().then(() => running);
  return seconds;
}

async function measure() {
  const postgres = await startPostgres();
  let count = 0;
  async function newStore() {
    await sql(postgres.url, `CREATE DATABASE d${++count}`);
    return postgres.url.replace(/postgres$/, `d${count}`);
  }
  await roundTrips(await newStore());

  for (const lanes of [1, 20]) {
    const rateOf = async (contender) => {
      const job = { turns: TURNS, runs: lanes === 1 ? 20 : 60, warmUp: 20, lanes, store: await newStore() };
      return (1000 * job.runs * TURNS) / contend({ ...job, ...contender }).time;
    };
    const contenders = {
      'Stepwell, "read" tool': { name: "stepwell" },
      'Stepwell, "write" tool': { name: "stepwell", effect: "write" },
      LangGraph: { name: "langgraph" },
      "LangGraph, delta": { name: "langgraph", delta: true },
    };
    const rates = [];
    for (const [label, contender] of Object.entries(contenders)) {
      rates.push(median([await rateOf(contender), await rateOf(contender), await rateOf(contender)]));
      report(`${lanes} at once: ${label}`, rates.at(-1), "turns/s");
    }
    reportAtLeast(
      `${lanes} at once: "read" against the better LangGraph`,
      rates[0] / Math.max(rates[2], rates[3]),
      "×",
      3,
    );
  }

  const server = await startTemporal();
  const { address } = server;
  for (const [latency, runs] of [
    [0, 300],
    [200, 180],
  ])
    for (const workers of [1, 3]) {
      const rate = await throughput({ store: await newStore(), address, latency }, workers, runs);
      report(`Temporal, a model of ${latency} ms, workers: ${workers}`, rate, "turns/s");
    }
  report(
    "a killed worker's run moves, with Temporal",
    await takeover({ store: await newStore(), address, starter: address }),
    "s",
    10,
  );
  report("the same with PostgreSQL alone", await takeover({ store: await newStore(), starter: address }), "s", 10);
  await Promise.all([postgres.remove(), server.remove()]);
}

await (process.send ? work(JSON.parse(process.argv[2])) : measure());
