// The command line at a terminal, which util-linux's `script` provides.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { expect, onTestFinished, test, vi } from "vitest";
import { busyDesk, cleanEnv, project, ROOT, source } from "../support/project.ts";

const desk = source(`
const model = scriptedModel(async ({ prompt, results }) => {
  const said = prompt.at(-1).content[0].text;
  while (said === "slow refund" && !existsSync("go")) await new Promise((resolve) => setTimeout(resolve, 20));
  return results.length && said === undefined ? "Result: " + results : said.endsWith("refund") ? call("refund") : "Heard " + JSON.stringify(said);
});
export default agent({ name: "desk", model, tools: { refund: tool({ needsApproval: true, execute: () => log("paid") }) } });`);

function terminal(words, file = desk) {
  const here = project({ "a.ts": file });
  const command = `"${process.execPath}" "${ROOT}dist/cli/main.js" ${words}`;
  const child = spawn("script", ["-qefc", command, "/dev/null"], {
    cwd: here.dir,
    env: { ...cleanEnv(), TERM: "xterm" },
  });
  onTestFinished(() => void child.kill());
  let screen = "";
  child.stdout.on("data", (text) => {
    screen += text;
  });
  async function see(text) {
    await vi.waitFor(() => expect(screen).toContain(text), 20_000);
    screen = screen.slice(screen.indexOf(text) + text.length);
  }
  return { ...here, see, type: (keys) => child.stdin.write(keys), ended: once(child, "close") };
}

test("what was typed before a request appeared does not decide it", async () => {
  const { see, type, write, read, ended } = terminal('run a.ts "slow refund"');
  await see("thinking");
  type("yes\r");
  await see("yes");
  write("go", "");
  await see("decide later:");
  type("no Too much\r");
  await see("Too much");
  expect([(await ended)[0], read("log.txt")]).toEqual([1, undefined]);
});

test("in a chat, a paste is one message, and a request that was put off can be decided after other messages", async () => {
  const { see, type, read, ended } = terminal("chat a.ts");
  const exchanges = [
    ["›", "one\rtwo\r"],
    ['"one\\ntwo"', ""],
    ["›", "refund\r"],
    ["decide later:", "\r"],
    ["›", "hello\r"],
    ['"hello"', ""],
    ["›", "/decide\r"],
    ["decide later:", "yes\r"],
    ["From the background", ""],
    ["›", "/exit\r"],
  ];
  for (const [shown, keys] of exchanges) {
    await see(shown);
    type(keys);
  }
  expect([(await ended)[0], read("log.txt")]).toEqual([0, "paid\n"]);
});

test("in a chat, progress and news appear above what is being typed, whichever process has caused them", async () => {
  const { see, type, write, stepwell, json, ended } = terminal("chat a.ts --thread t", busyDesk);
  await see("›");
  type("do refund\r");
  await see("decide later:");
  type("\r");
  await see("›");
  type("do render\r");
  await see("In the background: render");
  await see("render: Rendering 3 of 10");
  type("half");
  write("go", "");
  await see("Report: rendered");
  await stepwell("approve", (await json("inbox"))[0].id);
  await see("Report: paid");
  await stepwell("post", "t", "Anything else?");
  await see("Anything else?");
  await see("half");
  type(" and half\r");
  await see("Heard half and half");
  await see("›");
  type("/exit\r");
  expect((await ended)[0]).toBe(0);
});
