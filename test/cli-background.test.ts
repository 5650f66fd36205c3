import { expect, test, vi } from "vitest";
import { busyDesk, project } from "./support/project.ts";

const desk = (files = {}) => project({ "a.ts": busyDesk, ...files });
const shows = (running, text) => vi.waitFor(() => expect(running.output.stderr).toContain(text), 20_000);

test("run waits for a background call, shows its progress, and prints only the report", async () => {
  const { stepwell, write, json } = desk();
  const running = stepwell("run", "a.ts", "do render");
  await shows(running, "· Started.");
  await shows(running, "render: Rendering 3 of 10");
  const { id } = await vi.waitUntil(async () => (await json("runs")).find((run) => run.status === "paused"), 20_000);
  expect((await stepwell("runs")).stdout).toMatch(/ paused +desk/);
  write("go", "");
  expect(await running).toMatchObject({ status: 0, stdout: "Report: rendered\n" });
  expect((await stepwell("show", id)).stdout).toMatch(/render {} · in the background.*Reported in run/s);
});

test("a background call that fails makes the exit status 1, and --each gives the answer after the call", async () => {
  const { stepwell } = desk({ go: "", "rows.csv": "tool\nrender\n" });
  const [failed, each] = [
    await stepwell("run", "a.ts", 'do render {"gives":"error"}'),
    await stepwell("run", "a.ts", "do {tool}", "--each", "rows.csv"),
  ];
  expect(failed).toMatchObject({ status: 1, stdout: "Report: No ink\n" });
  expect([each.status, JSON.parse(each.stdout).output]).toEqual([0, "Report: rendered"]);
});

test.each([
  ["SIGINT", 1, "cancelled", ""],
  ["SIGTERM", 3, "paused", "Report: rendered\n"],
  ["SIGKILL", "SIGKILL", "interrupted", "Report: rendered\n"],
])("%s during a background call exits with %s and leaves the run %s", async (signal, status, shown, resumed) => {
  const { stepwell, write } = desk();
  const running = stepwell("run", "a.ts", "do render");
  await shows(running, "· Started.");
  await vi.waitFor(async () => expect((await stepwell("runs")).stdout).toContain("paused"), 20_000);
  running.child.kill(signal);
  expect(await running).toMatchObject({ status, stdout: "" });
  const [id, listed] = (await stepwell("runs")).stdout.split("\n")[1].split(/ +/);
  write("go", "");
  expect([listed, (await stepwell("resume", id)).stdout]).toEqual([shown, resumed]);
});

test("a piped chat answers while an approval waits, takes an answer, waits for a call, and says what is left", async () => {
  const { stepwell, json, write, read } = desk();
  const input = ["do refund", "Any news?", 'do ask_user {"question":"Colour?"}', "blue", "do render"].join("\n");
  const chat = stepwell("chat", "a.ts", "--thread", "t", { input });
  await shows(chat, "In the background: render");
  write("go", "");
  const { status, stdout, stderr } = await chat;
  expect([status, stdout]).toEqual([3, "Heard Any news?\nResult: blue\nStarted.\nReport: rendered\n"]);
  const [{ id }] = await json("inbox");
  expect(stderr).toMatch(new RegExp(`is not done: do refund.*stepwell approve ${id}.*chat a.ts --thread t`, "s"));
  expect(await stepwell("approve", id)).toMatchObject({ status: 0, stdout: "Report: paid\n" });
  expect(read("log.txt")).toBe("paid\n");
});

test("an operator takes an escalated thread, writes, hands it back and rewinds it", async () => {
  const { stepwell, json } = desk();
  const send = (text) => stepwell("run", "a.ts", text, "--thread", "t");
  await send('do escalate {"reason":"Angry"}');
  expect((await stepwell("approve", (await json("inbox"))[0].id, "--by", "ann")).stderr).toContain("handback t");
  await stepwell("post", "t", "I", "am", "here.", "--by", "ann");
  await stepwell("handback", "t", "--by", "ann");
  const answered = JSON.parse((await stepwell("run", "a.ts", "Hi", "--thread", "t", "--json")).stdout);
  await stepwell("rewind", answered.id);
  await stepwell("takeover", "t", "--by", "bob");
  expect(await send("Hello?")).toMatchObject({ status: 1, stdout: "" });
  expect((await stepwell("runs")).stdout.match(/\(.*/g)).toEqual([
    "(Taken over by bob)",
    `(Rewound to before run ${answered.id})`,
    "(Handed back to the agent by ann)",
    "(An operator's message from ann) I am here.",
    "(Taken over by ann)",
    "(The agent asks for an operator)",
  ]);
});
