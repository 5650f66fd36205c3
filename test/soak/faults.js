// Faults come at fixed times in every minute, so that the periods of a run can be compared.
import { once } from "node:events";
import { setTimeout as delay } from "node:timers/promises";
import { CAPPED_SHOPS } from "./world.js";

const OUTAGES = [503, "cut", 429];
const OUTAGE_MS = 5000;
/** No fault begins this close to the end, so that the runs that it delays end soon after the load. */
const QUIET_END_MS = 20_000;

/** Injects faults until the load ends. `soak.faults` gets the kind and the times of each. */
export async function injectFaults(soak) {
  const { provider, workers, faults, began, endsAt } = soak;
  const signal = AbortSignal.timeout(endsAt - Date.now());
  const killed = (more) => faults.push({ kind: "kill", from: Date.now(), to: Date.now() + 2000, ...more });

  /** The first worker to send a transfer dies before it can record the bank's answer. */
  async function killInTransfer() {
    const died = new Promise((resolve) => {
      for (const worker of workers) worker.onDeathInTransfer = (transfer) => resolve(killed({ transfer }));
    });
    for (const worker of workers) worker.dieInTransfer(true);
    await Promise.race([died, delay(50_000, undefined, { signal }).catch(() => {})]);
    for (const worker of workers) worker.dieInTransfer(false);
  }

  /** The first worker to ask the model about a question dies. A small budget might keep the question from its answer. */
  async function killInReply() {
    while (!signal.aborted) {
      const [{ from, shop, message } = {}] = await once(provider, "request", { signal }).catch(() => []);
      const worker = workers.find(({ name }) => name === from);
      if (!worker || message.kind !== "question" || CAPPED_SHOPS.some(({ id }) => id === shop)) continue;
      message.metKill = true;
      worker.kill();
      return killed();
    }
  }

  async function outage(minute) {
    faults.push({ kind: "outage", from: Date.now(), to: Date.now() + OUTAGE_MS });
    provider.outage = OUTAGES[minute % OUTAGES.length];
    await delay(OUTAGE_MS);
    provider.outage = undefined;
  }

  async function everyMinute(second, fault) {
    for (let minute = 0, at = began + second * 1000; at < endsAt - QUIET_END_MS; minute++, at += 60_000) {
      await delay(at - Date.now());
      await fault(minute);
    }
  }
  await Promise.all([everyMinute(5, killInTransfer), everyMinute(20, outage), everyMinute(35, killInReply)]);
}
