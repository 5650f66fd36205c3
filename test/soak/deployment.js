// Three processes of the reference application on one store. The first lives for the whole run, and the workers are killed.
import { execFile, fork } from "node:child_process";
import { once } from "node:events";
import { createWriteStream } from "node:fs";
import { readdir, readFile, readlink } from "node:fs/promises";
import { join } from "node:path";
import { promisify } from "node:util";
import { freePort, program, sql, startPostgres, startTemporal } from "../support/servers.js";

/** Each store gives the application's options, and a way to read everything that Stepwell has stored. */
export const STORES = {
  async sqlite(dir) {
    return {
      options: { store: join(dir, "runs.db"), database: join(dir, "shops.db") },
      async bytes() {
        const files = (await readdir(dir)).filter((name) => name.startsWith("runs.db"));
        return (await Promise.all(files.map((name) => readFile(join(dir, name), "latin1")))).join("");
      },
      connections: async () => undefined,
      async remove() {},
    };
  },

  async postgres() {
    const [postgres, temporal] = await Promise.all([startPostgres(), startTemporal()]);
    await sql(postgres.url, "CREATE DATABASE shops");
    const database = postgres.url.replace(/postgres$/, "shops");
    return {
      options: { store: postgres.url, database, temporal: temporal.address },
      async bytes() {
        const { stdout } = await promisify(execFile)(program("pg_dump"), [postgres.url], { maxBuffer: Infinity });
        return stdout.replace(/\\\\x([0-9a-f]+)/g, (_, hex) => Buffer.from(hex, "hex").toString("latin1"));
      },
      async connections() {
        const clients = "SELECT count(*)::int FROM pg_stat_activity WHERE backend_type = 'client backend'";
        return (await sql(postgres.url, clients))[0].count;
      },
      remove: () => Promise.all([postgres.remove(), temporal.remove()]),
    };
  },
};

/** A process that is started again whenever it dies, as an orchestrator would do. Its output goes to a file in `dir`. */
export async function startProcess(name, { dir, store, provider, check }) {
  const port = await freePort();
  const options = JSON.stringify({ ...store.options, port, baseUrl: `${provider.url}/${name}` });
  const log = createWriteStream(join(dir, `${name}.log`));
  let [child, isStopping, isDoomed] = [undefined, false, false];

  function start() {
    child = fork(new URL("desk-process.js", import.meta.url), [options], { silent: true, execArgv: ["--expose-gc"] });
    for (const output of [child.stdout, child.stderr]) output.pipe(log, { end: false });
    isDoomed = false;
    self.ready = new Promise((resolve, reject) => {
      child.on("message", ({ isReady, dyingIn }) => {
        [self.isUp, isDoomed] = [isReady ?? (self.isUp && !dyingIn), isDoomed || dyingIn !== undefined];
        if (isReady) resolve();
        if (dyingIn) self.onDeathInTransfer(dyingIn);
      });
      child.on("close", (code, signal) => {
        const hadStarted = self.isUp || isDoomed;
        self.isUp = false;
        check("cleanExit", isDoomed || (isStopping && code === 0), { name, code, signal });
        if (!hadStarted) reject(new Error(`${name} did not start. See ${log.path}.`));
        else if (!isStopping) start();
      });
    });
    self.ready.catch(() => {});
  }

  const self = {
    name,
    url: `http://127.0.0.1:${port}`,
    isUp: false,
    kill() {
      [isDoomed, self.isUp] = [true, false];
      child.kill("SIGKILL");
    },
    dieInTransfer: (diesInTransfer) => child.send({ diesInTransfer }, () => {}),
    /** Bytes in use after a garbage collection, and open sockets. */
    async measure() {
      child.send("measure");
      const [{ memory }] = await once(child, "message");
      const folder = `/proc/${child.pid}/fd`;
      const files = await Promise.all((await readdir(folder)).map((fd) => readlink(join(folder, fd)).catch(() => "")));
      return { ...memory, sockets: files.filter((file) => file.startsWith("socket:")).length };
    },
    async stop(signal) {
      isStopping = true;
      if (!child.kill(signal)) return;
      const timer = setTimeout(() => child.kill("SIGKILL"), 40_000);
      await once(child, "close");
      clearTimeout(timer);
    },
  };
  start();
  return self;
}
