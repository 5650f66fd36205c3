import { expect, test } from "vitest";
import { project, source } from "./support/project.ts";

const echo = source(`export default agent({ name: "echo", model: scriptedModel(async ({ prompt }) => {
  const text = prompt.at(-1).content[0].text;
  if (text.includes("slow") && !existsSync("go")) await new Promise((resolve) => (log("waiting"), setTimeout(resolve, 60_000)));
  log(text);
  return text.includes("bad") ? new Error("No good.") : text;
}) });`);
const linesOf = ({ stdout }) =>
  stdout
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line));
const each = (file, ...more) => ["run", "agent.ts", "{word}", "--each", file, "--concurrency", "1", ...more];

test("each record is run, a failure is only its own, and CSV cells stay text", async () => {
  const rows = Buffer.from("\ufeffWords;\r\nword;output\r\n=1+1;x\r\n\r\nbad;y\r\n", "utf16le");
  const { stepwell, read } = project({ "agent.ts": echo, "rows.csv": rows });
  const { status, stderr } = await stepwell(...each("rows.csv", "--out", "out.csv"));
  expect([status, stderr]).toEqual([1, expect.stringMatching(/record 2: .*No good.*2 of 2 · 1 failed/s)]);
  expect(read("out.csv")).toMatch(/^\ufeffword,output,output_,error\r\n"'=1\+1",x,"'=1\+1",\r\nbad,y,,.*No good/);
});

test.each(["SIGKILL", "SIGINT"])(
  "after %s the same command goes on, and does nothing twice",
  async (signal) => {
    const rows = ["one", "slow", "three"].map((word) => JSON.stringify({ word })).join("\n");
    const { stepwell, read, write } = project({ "agent.ts": echo, "rows.jsonl": rows });
    const running = stepwell(...each("rows.jsonl"));
    await expect.poll(() => read("log.txt"), { timeout: 20_000 }).toBe("one\nwaiting\n");
    running.child.kill(signal);
    await running;
    write("go", "");
    write("rows.jsonl", rows.replace("three", "four"));
    expect(await stepwell(...each("rows.jsonl"))).toMatchObject({
      status: 2,
      stderr: expect.stringContaining("has changed"),
    });
    write("rows.jsonl", rows);
    const results = ["one", "slow", "three"].map((word) => ({ input: { word }, output: word }));
    expect(linesOf(await stepwell(...each("rows.jsonl")))).toEqual(results);
    expect(linesOf(await stepwell(...each("rows.jsonl")))).toEqual(results);
    expect(read("log.txt")).toBe("one\nwaiting\nslow\nthree\n");
    await stepwell(...each("rows.jsonl", "--again"));
    expect(read("log.txt")).toBe("one\nwaiting\nslow\nthree\none\nslow\nthree\n");
  },
  60_000,
);

test("cells become what a schema asks for where that is certain, and a record can wait for a person", async () => {
  const { stepwell, json } = project({
    "rows.csv": "id;amount;urgent\n007;12.5;TRUE\n8;1.234;\n",
    "agent.ts": source(`export default workflow({
      name: "pay",
      inputSchema: { type: "object", properties: { id: { type: "string" }, amount: { type: "number" }, urgent: { type: "boolean" } } },
      run: async (input, ctx) => (await ctx.approve("ok", { question: "Pay?", input })).input,
    });`),
  });
  expect((await stepwell("run", "agent.ts", "--each", "rows.csv")).status).toBe(3);
  const [request] = await json("inbox");
  expect((await stepwell("approve", request.id)).stderr).toContain("2 of 2");
  const [first, second] = linesOf(await stepwell("run", "agent.ts", "--each", "rows.csv"));
  expect([first.output, second.error.code]).toEqual([{ id: "007", amount: 12.5, urgent: true }, "invalid_input"]);
});

test.each([
  ["rows.csv", "ward\na\n", [], /has \{word\}, and record 1 has no such field. Did you mean "ward"/],
  ["rows.csv", Buffer.from("word\ncaf\xe9\n", "latin1"), [], /not UTF-8/],
  ["rows.csv", "word\n", [], /no records below its header/],
  ["rows.csv", "word\na\n", ["--out", "rows.csv"], /would replace rows.csv/],
  ["rows.jsonl", '{"word": 1}\n{word}\n', [], /Line 2 is not usable JSON/],
  ["rows.jsonl", '{"word": 1.23456789e+19}', [], /1\.23456789e\+19 may have lost digits/],
])("bad input is refused before any work: %#", async (file, content, more, message) => {
  const { stepwell, read } = project({ "agent.ts": echo, [file]: content });
  const { status, stderr } = await stepwell(...each(file, ...more));
  expect([status, stderr, read("log.txt")]).toEqual([2, expect.stringMatching(message), undefined]);
});

test("after a file is fixed only the changed records run, and failed ones only when asked", async () => {
  const { stepwell, read, write } = project({
    "agent.ts": echo,
    "other.ts": echo,
    "rows.csv": "word\none\nbad\nbad too\none\n",
  });
  await stepwell(...each("rows.csv"));
  write("rows.csv", "word\none\ngood\nbad too\none\n");
  write("log.txt", "");
  const results = linesOf(await stepwell(...each("rows.csv")));
  expect([results.map(({ output }) => output), read("log.txt")]).toEqual([["one", "good", undefined, "one"], "good\n"]);
  await stepwell(...each("rows.csv", "--retry"));
  expect(read("log.txt")).toBe("good\nbad too\n");
  write("log.txt", "");
  await stepwell(...each("rows.csv").with(1, "other.ts"));
  expect(read("log.txt")).toBe("one\ngood\nbad too\none\n");
}, 60_000);

/** Pays for a word, and then reads. Until the file "fixed" exists, the word says where that fails. */
const payer = (options = "") =>
  source(`import { ToolError } from "stepwell";
export default workflow({ name: "payer", async run(word: string, ctx) {
  const failsAt = (place: string) => word.startsWith(place) && !existsSync("fixed");
  await ctx.step("pay", () => {
    if (failsAt("refused")) throw new ToolError("Refused.");
    log(word);
    if (failsAt("unsure")) throw new Error("Reset.");
  }, { ${options} });
  return ctx.step("look", () => { if (failsAt("later")) throw new Error("Down."); return word; }, { effect: "read" });
} });`);

test.each(["", 'effect: "idempotent"'])(
  "--retry repeats no write that has or may have happened, unless it is told to { %s }",
  async (options) => {
    const { stepwell, read, write } = project({
      "agent.ts": payer(options),
      "rows.csv": "word\nlater\nunsure\nrefused\n",
    });
    await stepwell(...each("rows.csv"));
    write("fixed", "");
    const { status, stderr } = await stepwell(...each("rows.csv", "--retry"));
    expect([status, read("log.txt")]).toEqual([1, "later\nunsure\nrefused\n"]);
    expect(stderr).toMatch(/record 1 \(pay\), record 2 \(pay\)\..*--repeat-writes/s);
    expect((await stepwell(...each("rows.csv", "--retry", "--repeat-writes"))).status).toBe(0);
    expect(read("log.txt")).toBe("later\nunsure\nrefused\nlater\nunsure\n");
  },
  60_000,
);

test.each([
  ["once: word", "later\n"],
  ['compensate: () => log("undone")', "later\nundone\nlater\n"],
])(
  "--retry runs a record whose write has { %s }",
  async (options, log) => {
    const { stepwell, read, write } = project({ "agent.ts": payer(options), "rows.csv": "word\nlater\n" });
    await stepwell(...each("rows.csv"));
    write("fixed", "");
    expect([(await stepwell(...each("rows.csv", "--retry"))).status, read("log.txt")]).toEqual([0, log]);
  },
  60_000,
);

test("a record that is corrected after its write does not write again unasked", async () => {
  const { stepwell, read, write } = project({ "agent.ts": payer(), "rows.csv": "word\nlater\n" });
  await stepwell(...each("rows.csv"));
  write("rows.csv", "word\nsooner\n");
  expect([(await stepwell(...each("rows.csv"))).status, read("log.txt")]).toEqual([2, "later\n"]);
  await stepwell(...each("rows.csv", "--repeat-writes"));
  write("rows.csv", "word\nsooner\nmore\n");
  expect([(await stepwell(...each("rows.csv"))).status, read("log.txt")]).toEqual([0, "later\nsooner\nmore\n"]);
}, 60_000);

test("of two equal records, only the one that failed before its write is retried", async () => {
  const { stepwell, read, write } = project({
    "rows.csv": "word\nsame\nsame\n",
    "agent.ts": source(`export default workflow({ name: "payer", async run(word: string, ctx) {
      const mayPay = await ctx.memo("may", () => !existsSync("log.txt") || existsSync("fixed"));
      if (mayPay) await ctx.step("pay", () => log(word));
      throw new Error("Down.");
    } });`),
  });
  await stepwell(...each("rows.csv"));
  await stepwell(...each("rows.csv", "--retry"));
  write("fixed", "");
  await stepwell(...each("rows.csv", "--retry"));
  expect(read("log.txt")).toBe("same\nsame\n");
}, 60_000);

test("--json has the text of a record's error", async () => {
  const { json } = project({ "agent.ts": echo, "rows.csv": "word\nbad\n" });
  expect((await json(...each("rows.csv"))).output[0].error.message).toContain("No good");
});

test("the results of an earlier version of the agent never pass for those of the new one", async () => {
  const { stepwell, read, write } = project({
    "agent.ts": `import { rules } from "./rules.ts";${echo.replace('name: "echo",', "instructions: rules,")}`.replace(
      'includes("bad")',
      'includes("bad") && rules === "One."',
    ),
    "rules.ts": 'export const rules = "One.";',
    "rows.csv": "word\none\nbad\n",
  });
  await stepwell(...each("rows.csv"));
  write("rules.ts", 'export const rules = "Two.";');
  expect(await stepwell(...each("rows.csv"))).toMatchObject({
    status: 2,
    stdout: "",
    stderr: expect.stringContaining("has changed"),
  });
  expect(linesOf(await stepwell(...each("rows.csv", "--retry")))).toEqual([
    { input: { word: "one" }, output: "one", stale: true },
    { input: { word: "bad" }, output: "bad" },
  ]);
  await stepwell(...each("rows.csv", "--out", "out.csv"));
  expect(read("out.csv")).toContain("word,output,error,stale\r\none,one,,true\r\nbad,bad,,\r\n");
  expect((await stepwell(...each("rows.csv", "--again"))).stdout).not.toContain("stale");
}, 60_000);

test("a batch that was killed goes on with an agent that has changed", async () => {
  const { stepwell, read, write } = project({ "agent.ts": echo, "rows.csv": "word\none\nslow\n" });
  const running = stepwell(...each("rows.csv"));
  await expect.poll(() => read("log.txt"), { timeout: 20_000 }).toBe("one\nwaiting\n");
  running.child.kill("SIGKILL");
  await running;
  write("agent.ts", echo.replace('includes("slow")', 'includes("never")'));
  const [first, second] = linesOf(await stepwell(...each("rows.csv")));
  expect([first.stale, second.output, read("log.txt")]).toEqual([true, "slow", "one\nwaiting\nslow\n"]);
}, 60_000);
