import { join } from "node:path";
import { expect, onTestFinished, vi } from "vitest";
import { createClient } from "../../src/apps/client/index.ts";
import { launch, ROOT } from "./project.ts";

/** Starts a process of the reference application on the scripted model, and resolves once it listens. */
export async function startApp(options) {
  const args = ["node_modules/jiti/lib/jiti-cli.mjs", "test/fixtures/reference-app/start.ts"].map((each) =>
    join(ROOT, each),
  );
  const running = launch(process.execPath, [...args, JSON.stringify(options)]);
  onTestFinished(() => void running.child.kill("SIGKILL"));
  await vi.waitFor(() => expect(running.output.stdout, running.output.stderr).toContain("http"), { timeout: 50_000 });
  return { url: running.output.stdout.trim(), stop: (signal) => running.child.kill(signal) && running };
}

/** A client of the API that has signed in, with an account such as "birch/maya". */
export async function signIn(url, account) {
  const body = new URLSearchParams({ account });
  const response = await fetch(`${url}/sign-in`, {
    method: "POST",
    headers: { origin: url },
    body,
    redirect: "manual",
  });
  const [cookie] = response.headers.get("set-cookie").split(";");
  return createClient({
    url: `${url}/api`,
    fetch: (address, init) => fetch(address, { ...init, headers: { ...init.headers, cookie } }),
  });
}
