import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { connect, createSecureServer } from "node:http2";
import { join } from "node:path";
import { inspect } from "node:util";
import { expect, onTestFinished, test } from "vitest";
import { temporal } from "../../src/adapters/temporal/index.ts";
import { createRuntime } from "../../src/index.ts";
import { open, tempDir } from "../support/helpers.ts";
import { desk } from "../support/server.ts";
import { freePort } from "../support/servers.js";
import { newPostgresUrl, serverAt } from "../support/stores.ts";

const address = serverAt("TEST_TEMPORAL");

/** Stands in front of Temporal as a hosted one does: it speaks TLS, and asks for a client's certificate and an API key. */
async function gateway() {
  const dir = tempDir();
  const openssl = (words) => execFileSync("openssl", words.split(" "), { cwd: dir, stdio: "ignore" });
  const request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1";
  openssl(`${request} -subj /CN=authority -keyout ca.key -out ca.pem`);
  openssl(
    `${request} -subj /CN=peer -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:temporal.test`,
  );
  const [ca, cert, key] = ["ca", "cert", "key"].map((name) => readFileSync(join(dir, `${name}.pem`)));
  const [upstream, sessions] = [connect(`http://${address}`), []];
  const server = createSecureServer({ ca, cert, key, requestCert: true, rejectUnauthorized: true });
  server.on("session", (session) => sessions.push(session.on("error", () => {})));
  server.on("stream", (near, { authorization, ":scheme": _, ...headers }) => {
    near.on("error", () => {});
    const refusal = { "content-type": "application/grpc", "grpc-status": 16, "grpc-message": `bad ${authorization}` };
    if (authorization !== "Bearer right-key") return near.respond(refusal, { endStream: true });
    const far = upstream.request(headers).on("error", () => near.destroy());
    const trailers = new Promise((resolve) => far.on("trailers", resolve));
    near.on("close", () => far.close(8)).pipe(far);
    far.on("response", (answer) => {
      if (near.destroyed) return;
      near.respond(answer, "grpc-status" in answer ? { endStream: true } : { waitForTrailers: true });
      near.on("wantTrailers", async () => trailers.then((sent) => near.destroyed || near.sendTrailers(sent)));
      if (!("grpc-status" in answer)) far.pipe(near);
    });
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => [...sessions, upstream].map((session) => session.destroy()) && void server.close());
  return { address: `127.0.0.1:${server.address().port}`, tls: { ca, cert, key, serverName: "temporal.test" } };
}

test("a run goes through TLS with a client's certificate and an API key", async () => {
  const [subject, scheduler] = [desk(), temporal({ ...(await gateway()), apiKey: "right-key" })];
  const runtime = await open({ store: newPostgresUrl(), scheduler, agents: [subject] });
  expect(await Promise.race([runtime.run(subject, "Refund"), runtime.work()])).toMatchObject({ text: "It is paid 5." });
});

test("a wrong address, namespace, key or certificate gets one line, with no secret in it", async () => {
  const [store, guarded, apiKey] = [newPostgresUrl(), await gateway(), "hunter2"];
  const causes = [
    [{ address: `127.0.0.1:${await freePort()}`, apiKey }, "cannot be reached"],
    [{ address, namespace: "nowhere" }, 'has no namespace "nowhere"'],
    [{ ...guarded, apiKey }, "Check the API key"],
    [{ address: guarded.address, apiKey }, "its certificate"],
    [{ address: guarded.address }, "whether it needs TLS"],
    [{ address: "https://user:hunter2@127.0.0.1" }, "a host and a port"],
    [{ address, tls: { key: "hunter2" } }, "certificate and its key must be given together"],
    [{ address, tls: { cert: "nonsense", key: "hunter2" } }, "its certificate"],
  ];
  for (const [options, cause] of causes) {
    const error = await (async () => createRuntime({ store, scheduler: temporal(options) }))().catch((error) => error);
    expect(error.message).toContain(cause);
    expect(error.message).not.toMatch(/\n|Resolution note: \)/);
    expect(inspect(error, { depth: 9 })).not.toContain("hunter2");
  }
  await expect(createRuntime({ store: ":memory:", scheduler: temporal({ address }) })).rejects.toThrow("postgres://");
});
