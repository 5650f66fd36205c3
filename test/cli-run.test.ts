import { once } from "node:events";
import { existsSync, readdirSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { chatServer } from "./support/chat-server.ts";
import { listen } from "./support/helpers.ts";
import { project, source } from "./support/project.ts";

const echo = source(`
const model = scriptedModel(({ turn, results }) =>
  turn % 2 ? { reasoning: "I should look.", ...call("look", { id: 7 }) } : "Turn " + turn + " saw " + results);
export default agent({ name: "desk", model, tools: { look: tool({ effect: "read", execute: () => "a \\x1b[2Jlamp" }) } });`);

test("the answer goes to stdout, and progress to stderr with nothing that a terminal would obey", async () => {
  const { status, stdout, stderr } = await project({ "a.ts": echo }).stepwell("run", "a.ts", "Look.");
  expect([status, stdout]).toEqual([0, "Turn 2 saw a \x1b[2Jlamp\n"]);
  expect(stderr.split("\n")).toEqual([
    "desk · scripted/model",
    "∴ I should look.",
    '→ look {"id":7}',
    "  ← a \\u001b[2Jlamp",
    expect.stringMatching(/^done · run \w+ · 20 in, 10 out · cost unknown · /),
    "",
  ]);
});

test("a thread goes on across commands, and its runs can be listed and shown by a prefix", async () => {
  const { stepwell, json } = project({ "a.ts": echo });
  await stepwell("run", "a.ts", "First.", "--thread", "t");
  const run = await json("run", "a.ts", "Second.", "--thread", "t");
  expect(run).toMatchObject({ status: "done", threadId: "t", text: expect.stringContaining("Turn 4") });
  expect((await stepwell("runs")).stdout).toMatch(
    /^RUN .*\n\w+ +done +desk .* Second\.\n\w+ +done +desk .* First\.\n$/,
  );
  expect((await stepwell("show", run.id.slice(0, 8))).stdout).toMatch(
    /├─ input: Second\.\n├─ turn 1 .*\n│ {2}├─ context \d+ of 24,576: tools \d+, history \d+\n│ {2}├─ ∴ I should look\.\n│ {2}└─ look \{"id":7\}.*\n│ {5}└─ ← a .*\n└─ turn 2 /,
  );
  const { messages } = await json("show", run.id, "--prompt", "2");
  expect(messages.map(({ role }) => role).join()).toBe("user,assistant,tool,assistant,user,assistant,tool");
});

test("chat takes a message from each line of a pipe", async () => {
  const { stdout } = await project({ "a.ts": echo }).stepwell("chat", "a.ts", { input: "One\n\nTwo\n/exit\nThree\n" });
  expect(stdout.match(/Turn \d/g)).toEqual(["Turn 2", "Turn 4"]);
});

test("the assistant reads the folder through any compatible server, and only that server's key goes there", async () => {
  const { url, requests } = await chatServer((_, result) => result ?? ["read_file", { path: "notes.txt" }]);
  const env = { STEPWELL_API_KEY: "own", OPENAI_API_KEY: "other" };
  const { stepwell } = project({ "notes.txt": "The code is 4711." });
  const { status, stdout } = await stepwell("run", "What is the code?", "--base-url", url, "--model", "m", { env });
  expect([status, stdout]).toEqual([0, "The code is 4711.\n"]);
  expect(requests.map(({ model, authorization }) => `${model} ${authorization}`)).toEqual(
    Array(2).fill("m Bearer own"),
  );
});

test("the assistant's writes wait for approval, unless they are allowed", async () => {
  const { url } = await chatServer((_, result) => result ?? ["write_file", { path: "new.txt", text: "hi" }]);
  const gated = project();
  const run = await gated.json("run", "Write.", "--base-url", url);
  expect([run.status, gated.read("new.txt")]).toEqual(["paused", undefined]);
  // From another folder: the run has recorded its own, and its server.
  const store = join(gated.dir, ".stepwell/runs.db");
  expect((await project().stepwell("approve", run.requests[0].id, "--store", store)).status).toBe(0);
  expect(gated.read("new.txt")).toBe("hi");

  const allowed = project();
  await allowed.stepwell("run", "Write.", "--base-url", url, "--allow-writes");
  expect(allowed.read("new.txt")).toBe("hi");
});

test.each([
  [["run"], 2, /Give a task/],
  [["run", "what", "is"], 2, /in quotes/],
  [["run", "nope.ts", "x"], 2, /no agent file nope\.ts.*stepwell init/],
  [["run", "x", "--model", "antropic/claude"], 2, /Did you mean "anthropic"/],
  [["run", "x", "--model", "openai/gpt-5"], 1, /Set OPENAI_API_KEY/],
  [["run", "a.ts", "x", "--store", "notes.txt"], 1, /notes\.txt is not a Stepwell database.*another path/],
  [["run", "a.ts", "x", "--name", "other"], 2, /no agent "other" here, only desk/],
  [["show", "ffff"], 2, /no run "ffff".*stepwell runs/],
  [["runs", "--limit", "x"], 2, /--limit takes a whole number/],
])("%j gets one line with the next step, and changes nothing", async (args, expected, message) => {
  const { stepwell, read, dir } = project({ "a.ts": echo, "notes.txt": "Mine." });
  const { status, stdout, stderr } = await stepwell(...args);
  expect([status, stdout]).toEqual([expected, ""]);
  expect(stderr.split("\n").filter((line) => line && !line.includes(" · "))).toEqual([expect.stringMatching(message)]);
  expect([read("notes.txt"), existsSync(join(dir, ".stepwell"))]).toEqual(["Mine.", false]);
});

test("a server that cannot be reached fails the run in one line, and the run can go on with another", async () => {
  const gone = await chatServer(() => "never");
  await once(gone.server.close(), "close");
  const { stepwell } = project({ "a.md": `---\nmodel: { name: m, baseUrl: "${gone.url}", retries: 0 }\n---\nHelp.` });
  const { status, stderr } = await stepwell("run", "a.md", "x");
  const [, id] = /\nerror: m cannot be reached .*server is running.*\nTo continue: stepwell resume (\w+)\n$/.exec(
    stderr,
  );
  expect(status).toBe(1);
  const { url } = await chatServer(() => "Here.");
  expect((await stepwell("resume", id, "--base-url", url)).stdout).toBe("Here.\n");
});

test("with no --model, a key in the environment chooses the provider, and that is said", async () => {
  const env = { GEMINI_API_KEY: "key" };
  expect((await project().stepwell("chat", { env })).stderr).toMatch(
    /^assistant · google\/\S+ \(GEMINI_API_KEY is set\)/,
  );
  expect((await project().stepwell("chat")).stderr).toMatch(/^assistant · local \(no API key is set\)/);
});

const REMEMBERING = source(`
import { openMemory } from "stepwell/memory";
process.env.STEPWELL_STORE ??= "dotenv.db";
const memory = await openMemory();
const note = tool({ needsApproval: true, execute: () => memory.remember({ userId: "ann", text: "Likes tea." }) });
export default agent({ model: scriptedModel(({ turn }) => (turn > 1 ? "Done." : call("note"))), tools: { note } });`);

test.each([
  ["by default", ".stepwell/runs.db", () => ({ args: [] })],
  ["with --store", "other.db", (store) => ({ args: ["--store", store] })],
  ["with STEPWELL_STORE", "other.db", (store) => ({ args: [], env: { STEPWELL_STORE: store } })],
])("%s, the memory that an agent file opens is with its runs, from any folder", async (_, store, naming) => {
  const { stepwell, json, dir } = project({ "app/a.ts": REMEMBERING });
  const { args, env } = naming(store);
  const { stdout } = await stepwell("run", "a.ts", "Go.", "--json", ...args, { cwd: join(dir, "app"), env });
  const fromAbove = { env: { STEPWELL_STORE: `app/${store}` } };
  expect((await stepwell("approve", JSON.parse(stdout).requests[0].id, fromAbove)).stdout).toBe("Done.\n");
  expect(await json("memory", "--store", `app/${store}`)).toMatchObject([{ text: "Likes tea." }]);
  expect(readdirSync(dir, { recursive: true }).filter((name) => name.endsWith(".db"))).toEqual([`app/${store}`]);
});

test.each([
  [".env names the store", { ".env": "STEPWELL_STORE=file.db" }, {}, "file.db"],
  ["a variable that is set wins over .env", { ".env": "STEPWELL_STORE=file.db" }, { STEPWELL_STORE: "a.db" }, "a.db"],
  ["a folder named .env is passed over", { ".env/pyvenv.cfg": "" }, {}, ".stepwell/runs.db"],
])("%s", async (_, files, env, store) => {
  const { stepwell, dir } = project({ "a.ts": echo, ...files });
  expect((await stepwell("run", "a.ts", "Look.", { env })).status).toBe(0);
  expect(readdirSync(dir, { recursive: true }).filter((name) => name.endsWith(".db"))).toEqual([store]);
  expect(JSON.parse((await stepwell("runs", "--json", { env })).stdout)).toHaveLength(1);
});

test(".env cannot choose the server that gets the shell's key, and can for its own key", async () => {
  const keys = [];
  const server = await listen((request, response) => {
    keys.push(request.headers["x-api-key"]);
    response.writeHead(401).end("{}");
  });
  const address = `ANTHROPIC_BASE_URL=${server.url}`;
  const { stepwell, write } = project({
    ".env": address,
    // No model is asked here, since the request would go to the real provider.
    "a.ts": source(`export default workflow({ run: () => process.env.ANTHROPIC_BASE_URL ?? "unset" });`),
  });
  const shell = { ANTHROPIC_BASE_URL: undefined };
  expect(await stepwell("run", "a.ts", "Hi", { env: { ...shell, ANTHROPIC_API_KEY: "fake-shell" } })).toMatchObject({
    stdout: "unset\n",
    stderr: expect.stringContaining("warning: ANTHROPIC_BASE_URL in .env is ignored"),
  });
  write(".env", `${address}\nANTHROPIC_API_KEY=fake-file`);
  await stepwell("run", "Hi", { env: shell });
  expect(keys).toEqual(["fake-file"]);
});

test(".env cannot choose the folder from which compiled code is loaded", async () => {
  const { stepwell, dir } = project({ ".env": "TMPDIR=planted" });
  expect((await stepwell("--help", { env: { TMPDIR: undefined } })).status).toBe(0);
  expect(readdirSync(dir)).toEqual([".env"]);
});

test("a .env that cannot be read stops the command", async () => {
  const { stepwell, dir } = project();
  symlinkSync(".env", join(dir, ".env"));
  expect(await stepwell("runs")).toMatchObject({ status: 1, stderr: expect.stringMatching(/^error: \.env cannot/) });
});

test("check creates no store for the memory that an agent file opens", async () => {
  const { stepwell, dir } = project({ "a.ts": REMEMBERING });
  const { stdout, stderr } = await stepwell("check", "a.ts");
  expect([stdout + stderr, readdirSync(dir)]).toEqual([expect.stringContaining("no store"), ["a.ts"]]);
});

test("the deps of the file's server export reach a run, and the command that continues it", async () => {
  const { stepwell, json } = project({
    "a.ts": source(`
const pay = tool({ needsApproval: true, execute: (_, { deps }) => deps.bank });
export const server = { deps: () => ({ bank: "Paid." }) };
export default agent({ model: scriptedModel(({ results }) => results[0] ?? call("pay")), tools: { pay } });`),
  });
  const { requests } = await json("run", "a.ts", "Go.");
  expect((await stepwell("approve", requests[0].id)).stdout).toBe("Paid.\n");
});
