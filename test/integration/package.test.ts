// The package as a user gets it: installed outside the checkout, from a tarball and from git.
import { existsSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, describe, expect, test } from "vitest";
import { fromGit, fromTarball, installed, samplesOf } from "../support/installed.ts";

const WAYS = [
  ["a tarball", fromTarball],
  ["git", fromGit],
];

describe.each(WAYS.filter(([name]) => name.includes(process.env.INSTALL_FROM ?? "")))(
  "installed from %s",
  (_, locate) => {
    const { dir, here, stepwell } = installed(locate);
    beforeAll(() => stepwell("pull"));

    test("it comes without the local model's engine", () => {
      expect(existsSync(join(dir, "node_modules/node-llama-cpp"))).toBe(false);
    });

    test("the README's program pays its refund on the local model", async () => {
      writeFileSync(join(dir, "readme.js"), samplesOf("README.md")[0]);
      expect((await here(process.execPath, "readme.js")).stdout).toMatch(/refund/i);
      const [{ id, status }] = JSON.parse((await stepwell("runs", "--store", "runs.db", "--json")).stdout);
      expect(status).toBe("done");
      expect((await stepwell("show", id, "--store", "runs.db")).stdout).toMatch(/approved by ops.*\n.*← Refunded A-17/);
    });

    test("it has its manual", () => expect(existsSync(join(dir, "node_modules/stepwell/docs/tutorial.md"))).toBe(true));

    test("the project that init writes passes its test", async () => {
      await stepwell("init");
      await here("npm", "test");
    });

    // A minute of the model's time, which the second way to install would only repeat.
    if (locate === fromTarball)
      test("and its eval on the local model", async () => {
        await here("npm", "run", "eval");
      });

    test("it serves Studio", async () => {
      const code = `import { agent } from "stepwell"; import { createServer } from "stepwell/server";
        const server = await createServer({ store: ":memory:", agents: [agent({})] });
        console.log(await (await fetch(await server.listen({ port: 0 }))).text());
        await server.close();`;
      expect((await here(process.execPath, "--input-type=module", "--eval", code)).stdout).toContain("Fork from here");
    });
  },
);
