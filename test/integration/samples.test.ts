// The docs' code, against the packed package.
import { chmodSync, copyFileSync, mkdirSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { beforeAll, describe, expect, onTestFinished, test, vi } from "vitest";
import manifest from "../../package.json" with { type: "json" };
import { fileNameOf, fromTarball, installed, PAGES, samplesOf } from "../support/installed.ts";
import { launch, ROOT } from "../support/project.ts";
import { freePort } from "../support/servers.js";

const NEXT = "docs/nextjs.md";
/** Needs a hosted model, another program or a run that the sample does not make, or does not end. */
const UNRUNNABLE =
  /anthropic\/.*\.(run|stream)\(|postgres:|mcp\(|otel\(|127.0.0.1:4800|useChat|replay\(|\.fork\(|\.work\(|createServer/s;

const asTested = (name) => `${name}@${manifest.devDependencies[name] ?? manifest.dependencies[name]}`;
const { dir, here, stepwell } = installed(
  fromTarball,
  ...["openai", "@ag-ui/client", "@ai-sdk/anthropic", "@types/node", "typescript"].map(asTested),
  // The first brings the very version of `ai` that it needs.
  ...["@ai-sdk/react@4", "next@16", "react@19", "react-dom@19", "@types/react@19", "@types/react-dom@19"],
);

function write(name, content) {
  mkdirSync(dirname(join(dir, name)), { recursive: true });
  writeFileSync(join(dir, name), content);
}

describe("the samples", () => {
  const blocks = PAGES.filter((page) => page !== NEXT).flatMap((page) =>
    samplesOf(page, "tsx?").map((code, n) => ({ page: page.replace(/\W/g, "-"), n, code, file: fileNameOf(code) })),
  );
  const samples = blocks.flatMap(({ page, n, code, file }) =>
    file ? [] : [[`${page}-${n}.mts`, `${code}export {};`]],
  );
  // The files of a guide import each other. Each is checked beside the latest version of the others.
  const named = blocks.filter(({ file }) => file);
  const guides = named.flatMap(({ page, n }) => {
    const ofPage = named.filter((block) => block.page === page);
    const latest = [...ofPage, ...ofPage.filter((block) => block.n <= n)];
    return [...new Map(latest.map(({ file, code }) => [`${page}-${n}/${file}`, code]))];
  });
  // A sample that names no model runs on the local one.
  beforeAll(() => stepwell("pull"));
  beforeAll(() => {
    for (const [name, code] of [...samples, ...guides]) write(`samples/${name}`, code);
    for (const name of ["inference.ts", "doc-globals.d.ts", "doc-globals.js"])
      copyFileSync(join(ROOT, "test/fixtures", name), join(dir, "samples", name.replace(/js$/, "mjs")));
    write("lamp.png", Buffer.from("89504e470d0a1a0a", "hex"));
    for (const folder of ["handbook", "notes"]) write(`${folder}/leave.md`, "# Leave");
    // Under root, the sandbox runs as "nobody".
    chmodSync(dir, 0o755);
    write("skills/greet/SKILL.md", "---\nname: greet\ndescription: Greets.\n---\nSay hello.");
  });
  const tsc = (...args) => here("npx", "--no", "--", "tsc", "--noEmit", "--strict", "--module", "nodenext", ...args);

  test("compile, and types are inferred", async () => {
    const files = ["inference.ts", "doc-globals.d.ts", ...samples.map(([name]) => name)];
    await tsc("--skipLibCheck", "--types", "node", ...files.map((name) => `samples/${name}`));
    expect(samples.length).toBeGreaterThan(50);
  });

  test("of the guides compile, with nothing but their own imports", async () => {
    const flags = ["--skipLibCheck", "--types", "node", "--allowImportingTsExtensions", "--jsx", "react-jsx"];
    await tsc(...flags, ...guides.map(([name]) => `samples/${name}`));
    expect(guides.length).toBeGreaterThan(5);
  });

  test("of sandboxed scripts parse", () => {
    const scripts = PAGES.flatMap((page) => samplesOf(page, "js"));
    expect(scripts.map((code) => typeof (async () => {}).constructor(code))).toContain("function");
  });

  test("every entry's declarations need no package that a user lacks", async () => {
    // The AI SDK's own declarations, which the hook for React refers to, do not pass this.
    const entries = Object.keys(manifest.exports).filter((name) => !/\.json$|react$/.test(name));
    write("samples/entries.mts", entries.map((name) => `import "${name.replace(".", "stepwell")}";`).join("\n"));
    expect((await tsc("--types", "", "samples/entries.mts")).stdout).toBe("");
  });

  // The README's has a test of its own.
  const runnable = samples.filter(([name, code]) => name.startsWith("docs") && !UNRUNNABLE.test(code));
  test.each(runnable)("%s runs", async (name) => {
    const code = `await import("./samples/doc-globals.mjs");
      await (await import("jiti")).createJiti(import.meta.url).import("./samples/${name}");`;
    expect((await here(process.execPath, "--input-type=module", "--eval", code)).stderr).not.toContain("Error");
  });
});

describe.each([["--turbopack"], ["--webpack"]])("the Next.js app, built with %s,", (bundler) => {
  async function start(port) {
    const env = { STEPWELL_TOKEN: "secret", NEXT_MANUAL_SIG_HANDLE: "true", NEXT_TELEMETRY_DISABLED: "1" };
    const args = ["node_modules/next/dist/bin/next", "start", "-H", "127.0.0.1", "-p", port];
    const running = launch(process.execPath, args, { cwd: dir, env });
    onTestFinished(() => void running.child.kill("SIGKILL"));
    await vi.waitFor(() => fetch(`http://127.0.0.1:${port}/agents/healthz`), { timeout: 30_000, interval: 200 });
    return () => running.child.kill() && running;
  }

  test("pays a refund that is approved after a restart", async () => {
    const model = `model: scriptedModel(({ results }) => String(results[0] ?? "") || { toolCalls: [{ toolName: "refund", input: { orderId: "A${bundler}" } }] }),`;
    for (const code of samplesOf(NEXT, "tsx?"))
      write(
        code.slice(3, code.indexOf("\n")),
        code.includes("agent({")
          ? `import { scriptedModel } from "stepwell/testing";\n${code.replace("agent({", `agent({ ${model}`)}`
          : code,
      );
    write("app/layout.tsx", "export default ({ children }: any) => <html><body>{children}</body></html>;");
    write("tsconfig.json", '{ "compilerOptions": { "strict": true }, "include": ["app", "lib"] }');
    write("app/rest/route.ts", REST);
    const { stdout, stderr } = await here("npx", "--no", "--", "next", "build", bundler);
    expect(stdout + stderr).not.toMatch(/warning|critical/i);

    const port = String(await freePort());
    const send = (path, body) =>
      fetch(`http://127.0.0.1:${port}${path}`, {
        method: body ? "POST" : "GET",
        headers: {
          authorization: "Bearer secret",
          ...(typeof body === "string" && { "content-type": "application/json" }),
        },
        body,
      });
    const stop = await start(port);
    const { id, status } = await (await send("/agents/v1/runs?wait=true", '{"input":"Refund."}')).json();
    expect([status, (await stop()).status]).toEqual(["paused", 0]);

    await start(port);
    const form = new FormData();
    for (const [, name, value = ""] of (await (await send("/inbox")).text()).matchAll(
      /<input type="hidden" name="(.+?)"(?: value="(.*?)")?/g,
    ))
      form.set(name, value);
    await send("/inbox", form);
    expect(await (await send(`/agents/v1/runs/${id}`)).json()).toMatchObject({ text: `Refunded A${bundler}.` });
    expect(await (await send("/agents")).text()).toContain("Fork from here");
    expect(await (await send("/rest")).json()).toEqual(["42\n", "Bees."]);
  });
});

/** Every other entry, and what is loaded by path. */
const REST = `
${["patterns", "guards", "mcp", "evals", "otel", "temporal", "client"].map((name) => `import * as ${name} from "stepwell/${name}";`).join("\n")}
import { openMemory } from "stepwell/memory";
import { quickjs } from "stepwell/toolkits";
export const dynamic = "force-dynamic";
export async function GET() {
  Object.assign(globalThis, { kept: [patterns, guards, mcp, evals, otel, temporal, client] });
  const doEmbed = async ({ values }: { values: string[] }) => ({ embeddings: values.map(() => [1, 0]) });
  const memory = await openMemory({ store: ":memory:", embedder: { provider: "test", modelId: "flat", doEmbed } });
  await memory.remember({ userId: "ann", text: "Bees." });
  const { stdout } = await quickjs().run({ language: "javascript", code: "console.log(6 * 7)" });
  return Response.json([stdout, (await memory.recall({ userId: "ann", query: "insects" }))[0]?.text]);
}`;
