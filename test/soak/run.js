// The reference application under steady load and faults, with its promises checked from outside. It needs Linux.
// Usage: npm run soak -- [--minutes 30] [--store sqlite|postgres] [--seed 1]
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { Command, InvalidArgumentError, Option } from "commander";
import { createJiti } from "jiti";
import { auditApplication, auditStoredBytes } from "./audit.js";
import { createChecks } from "./checks.js";
import { STORES, startProcess } from "./deployment.js";
import { injectFaults } from "./faults.js";
import { startProvider } from "./provider.js";
import { reportTrends, takeSamples } from "./trends.js";
import { offerLoad } from "./visits.js";

const jiti = createJiti(import.meta.url);
const { openDatabase } = await jiti.import("../../examples/reference-app/database.ts");
const { ordersOf } = await jiti.import("../../examples/reference-app/orders.ts");

function parseMinutes(text) {
  if (!/^[1-9]\d*$/.test(text)) throw new InvalidArgumentError("It must be a whole number above 0.");
  return Number(text);
}

const options = new Command("npm run soak --")
  .option("--minutes <n>", "how long the load lasts", parseMinutes, 30)
  .addOption(new Option("--store <name>", "one store, instead of both side by side").choices(Object.keys(STORES)))
  .option("--seed <text>", "chooses the shops, customers, amounts and pauses", "1")
  .parse()
  .opts();

/** Runs the test on one store, prints its report, and resolves to whether it has passed. */
async function soakOn(name) {
  const say = (words) => console.log(`${String(Math.round(process.uptime())).padStart(5)} s  ${name}: ${words}`);
  const { check, report } = createChecks(say);
  const dir = mkdtempSync(join(tmpdir(), `stepwell-soak-${name}-`));
  const soak = { dir, say, check, seed: options.seed, chats: new Map(), orders: [], ticks: [], faults: [] };
  soak.provider = await startProvider(soak);
  soak.store = await STORES[name](dir);
  soak.db = await openDatabase(soak.store.options.database);
  soak.ordersOf = (shop) => ordersOf(soak.db, shop);
  const processes = await Promise.all(["server", "worker-1", "worker-2"].map((each) => startProcess(each, soak)));
  [soak.server, ...soak.workers] = processes;

  try {
    await Promise.all(processes.map(({ ready }) => ready));
    soak.began = Date.now();
    soak.endsAt = soak.began + options.minutes * 60_000;
    say(`The load begins. The processes write their logs to ${dir}.`);
    const [samples] = await Promise.all([takeSamples(soak), offerLoad(soak), injectFaults(soak)]);
    say("Every visit is over.");
    const totals = await auditApplication(soak).catch((error) => check("noError", false, error.stack));
    await Promise.all(processes.map((each) => each.ready.then(() => each.stop("SIGTERM"))));
    await auditStoredBytes(soak);

    const count = (kind) => soak.faults.filter((fault) => fault.kind === kind).length;
    const messages = [...soak.chats.values()].flatMap((chat) => chat.messages).length;
    const reports = [report(), reportTrends(soak, samples)];
    const hasPassed = reports.every((each) => each.hasPassed);
    console.log(`
== ${name}, ${options.minutes} minutes, seed ${options.seed}, Node ${process.versions.node}
${soak.chats.size} chats, ${messages} messages, ${totals?.runs} stored runs, ${totals?.transfers} transfers.
${soak.provider.requests} model requests, of which ${soak.provider.summaries} were for summaries.
${count("kill")} workers killed, ${count("outage")} provider outages.

${reports.map(({ lines }) => lines.join("\n")).join("\n\n")}

${name} ${hasPassed ? "passed." : `FAILED. Its files are kept in ${dir}.`}
`);
    if (hasPassed) process.once("exit", () => rmSync(dir, { recursive: true }));
    return hasPassed;
  } finally {
    await Promise.all(processes.map((each) => each.stop("SIGKILL")));
    soak.provider.close();
    await soak.db.close();
    await soak.store.remove();
  }
}

// The servers are stopped by handlers of "exit", which a signal alone would skip.
for (const signal of ["SIGINT", "SIGTERM"]) process.once(signal, () => process.exit(1));
const results = await Promise.all((options.store ? [options.store] : Object.keys(STORES)).map(soakOn));
process.exitCode = results.every(Boolean) ? 0 : 1;
