// PostgreSQL and Temporal on loopback, with data that is thrown away. They are installed from conda-forge on first use.
// Usage: npm run servers [-- command]. The command gets their addresses in its environment; without one they are printed.
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { chownSync, existsSync, mkdtempSync, openSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { connect, createServer } from "node:net";
import { homedir, tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as delay } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import pg from "pg";

// PostgreSQL refuses to run as root, and the user that it then runs as cannot reach root's home.
const nobody = process.getuid() === 0 ? { uid: 65534, gid: 65534 } : undefined;
const prefix = process.env.STEPWELL_SERVERS ?? join(nobody ? "/opt" : join(homedir(), ".cache"), "stepwell-servers");

export function program(name) {
  if (!existsSync(join(prefix, "bin", name))) {
    const packages = ["postgresql", "pgvector", "temporalio-cli"];
    execFileSync("micromamba", ["create", "-yq", "-p", prefix, "-c", "conda-forge", ...packages], { stdio: "inherit" });
  }
  return join(prefix, "bin", name);
}

export async function freePort() {
  const server = createServer();
  await once(server.listen(0, "127.0.0.1"), "listening");
  const { port } = server.address();
  await once(server.close(), "close");
  return port;
}

function folder() {
  const dir = mkdtempSync(join(tmpdir(), "stepwell-server-"));
  if (nobody) chownSync(dir, nobody.uid, nobody.gid);
  return dir;
}

/** A server that can be stopped and started again on the same data. `probe` throws until it is ready. */
async function serve(dir, path, args, probe, usualSignal) {
  let child;
  const isRunning = () => child.exitCode === null && child.signalCode === null;
  const onExit = () => child.kill(usualSignal);
  const server = {
    async start() {
      const log = openSync(join(dir, "log"), "a");
      const env = { HOME: dir, DO_NOT_TRACK: "1", LANG: "C.UTF-8" };
      child = spawn(path, args, { ...nobody, cwd: dir, env, stdio: ["ignore", log, log] });
      for (const deadline = Date.now() + 90_000; isRunning() && Date.now() < deadline; await delay(100))
        if (
          await probe().then(
            () => true,
            () => false,
          )
        )
          return server;
      throw new Error(`${path} did not start:\n${readFileSync(join(dir, "log"), "utf8").slice(-2000)}`);
    },
    async stop(signal = usualSignal) {
      if (isRunning() && child.kill(signal)) await once(child, "exit");
    },
    async remove() {
      await server.stop();
      process.off("exit", onExit);
      rmSync(dir, { recursive: true, force: true });
    },
  };
  process.on("exit", onExit);
  return server.start();
}

/** Sends some SQL on a connection of its own, and gives the rows. */
export async function sql(url, text, values) {
  const client = new pg.Client(url).on("error", () => {});
  await client.connect();
  return client
    .query(text, values)
    .then(({ rows }) => rows)
    .finally(() => client.end());
}

/** `stop()` shuts it down in order, and `stop("SIGQUIT")` is a crash, which loses what was not flushed. */
export async function startPostgres(settings = {}) {
  const [dir, port, password] = [folder(), await freePort(), "for-tests"];
  writeFileSync(join(dir, "password"), password);
  const init = [
    "-D",
    "data",
    "-U",
    "postgres",
    "-A",
    "scram-sha-256",
    "--pwfile",
    "password",
    "-E",
    "UTF8",
    "--no-sync",
  ];
  execFileSync(program("initdb"), init, { ...nobody, cwd: dir, env: { LANG: "C.UTF-8" } });
  const all = { listen_addresses: "127.0.0.1", port, unix_socket_directories: "", max_connections: 200, ...settings };
  const args = ["-D", "data", ...Object.entries(all).flatMap(([name, value]) => ["-c", `${name}=${value}`])];
  const url = `postgres://postgres:${password}@127.0.0.1:${port}/postgres`;
  return Object.assign(await serve(dir, program("postgres"), args, () => sql(url, "SELECT 1"), "SIGINT"), { url });
}

/** Debian's PgBouncer in front of a server, which gives each transaction to any of three sessions. */
export async function startPooler(target) {
  const [dir, port, url] = [folder(), await freePort(), new URL(target)];
  const settings = `[databases]\n* = host=127.0.0.1 port=${url.port}\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = ${port}
unix_socket_dir =\nauth_type = scram-sha-256\nauth_file = users\npool_mode = transaction\ndefault_pool_size = 3\nserver_round_robin = 1\n`;
  writeFileSync(join(dir, "users"), `"${url.username}" "${url.password}"\n`);
  writeFileSync(join(dir, "pgbouncer.ini"), settings);
  url.port = port;
  return Object.assign(
    await serve(dir, "/usr/sbin/pgbouncer", ["pgbouncer.ini"], () => sql(url.href, "SELECT 1"), "SIGQUIT"),
    { url: url.href },
  );
}

export async function startTemporal() {
  const [dir, port] = [folder(), await freePort()];
  const address = `127.0.0.1:${port}`;
  const args = [
    "server",
    "start-dev",
    "--ip",
    "127.0.0.1",
    "--port",
    port,
    "--headless",
    "--db-filename",
    "t.db",
    "--log-level",
    "error",
  ];
  const { Connection } = await import("@temporalio/client");
  const probe = async () => {
    const socket = connect(port, "127.0.0.1");
    await once(socket, "connect").finally(() => socket.destroy());
    const connection = Connection.lazy({ address, interceptors: [] });
    const question = { namespace: "default", taskQueue: { name: "probe" } };
    await connection.workflowService.describeTaskQueue(question).finally(() => connection.close());
  };
  return Object.assign(
    await serve(dir, program("temporal"), [...args, "--sqlite-pragma", "journal_mode=WAL"], probe, "SIGKILL"),
    { address },
  );
}

if (process.argv[1] === fileURLToPath(import.meta.url)) {
  const [command, ...args] = process.argv.slice(2);
  const stopped = Promise.race([once(process, "SIGINT"), once(process, "SIGTERM")]);
  const [postgres, temporal] = [await startPostgres({ fsync: "off" }), await startTemporal()];
  const env = { TEST_POSTGRES: postgres.url, TEST_TEMPORAL: temporal.address };
  if (command) {
    const child = spawn(command, args, { stdio: "inherit", env: { ...process.env, ...env } });
    void stopped.then(() => child.kill());
    process.exitCode = (await once(child, "exit"))[0] ?? 1;
  } else {
    for (const [name, value] of Object.entries(env)) console.log(`export ${name}=${value}`);
    await stopped;
  }
  await Promise.all([postgres.remove(), temporal.remove()]);
}
