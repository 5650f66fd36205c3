import { beforeAll, expect, test } from "vitest";
import { graph } from "../../src/features/patterns/index.ts";
import { replay, scriptedModel } from "../../src/features/testing/index.ts";
import { agent, ToolError, workflow } from "../../src/index.ts";
import { CONNECTION_ERRORS } from "../support/browser.ts";
import { call, calls, gate, spy } from "../support/helpers.ts";
import { serveStudio } from "../support/studio.ts";

let isBroken = true;
const fragile = () => (isBroken ? Promise.reject(new Error("The printer is jammed.")) : "printed");
const [first, second] = [gate(), gate()];
const pay = spy(() => "paid");
const styled = agent({
  name: "styled",
  instructions: "Be kind.",
  middleware: [{ name: "style", instructions: "Sign as Sam." }],
  tools: { pay },
  model: scriptedModel(({ results, prompt }) =>
    results.length > 0 ? `Rules: ${prompt[0].content}` : calls(call("pay")),
  ),
});
const agents = [
  styled,
  graph({
    name: "review",
    state: { input: "" },
    nodes: {
      print: async (_, ctx) => void (await ctx.step("print", fragile, { effect: "read" })),
      check: async (_, ctx) => void (await ctx.approve("ok", { question: "Publish it?", input: {} })),
      publish: () => {},
    },
    edges: {
      start: "print",
      print: { to: ["check", "publish"], choose: () => "check" },
      check: "publish",
      publish: "end",
    },
  }),
  agent({
    name: "stuck",
    tools: { look: spy(() => Promise.reject(new Error("No such shelf.")), { effect: "read" }) },
    model: scriptedModel(({ turn }) => calls(call("look", { turn }))),
  }),
  workflow({
    name: "saga",
    async run(_, ctx) {
      await ctx.step("book", () => "booked", { compensate: () => {} });
      await ctx.step("charge", () => Promise.reject(new ToolError("The card was refused.")));
    },
  }),
  workflow({
    name: "long",
    async run(_, ctx) {
      for (let n = 0; n < 60; n++) await ctx.step(`step-${n}`, () => n, { effect: "read" });
      await ctx.step("first", () => first, { effect: "read" });
      await ctx.step("second", () => second.then(() => Promise.reject(new Error("Out of paper."))), { effect: "read" });
    },
  }),
];

let studio;
beforeAll(async () => {
  studio = await serveStudio({ agents });
});

const start = (name, input, wait = true) => studio.as("user-1").run(name, input, { wait });
const rows = (page) => page.locator("tbody tr td:first-child").allInnerTexts();
const nodes = (page) =>
  page.locator(".node").evaluateAll((all) => all.map(({ title, lastChild }) => `${title} ${lastChild.textContent}`));

test("runs are found by any words of their inputs, answers and errors, and Back keeps the search", async () => {
  await start("shop", `${"Long story. ".repeat(50)} Die Größe der ΘΗΚΗΣ`);
  const page = await studio.open("admin", "runs");
  await page.follow("Next page");
  await page.getByRole("link", { name: "Previous page" }).waitFor();
  await page.auditAll("runs");
  const search = page.getByRole("searchbox", { name: "Search" });
  await search.fill("θηκης GRÖSSE");
  await expect.poll(() => rows(page)).toEqual([expect.stringMatching(/^Long story/)]);
  await search.fill("tomorrow p-1234");
  await expect.poll(() => rows(page)).toEqual(["Where is parcel P-1234?"]);
  await search.fill("warehouse 350");
  await page.follow("Fail on parcel P-350");
  await page.see("The warehouse is unreachable");
  await page.goBack();
  await expect.poll(() => rows(page)).toEqual(["Fail on parcel P-350"]);
  expect(await search.inputValue()).toBe("warehouse 350");
});

test("after a failed load, no old rows stay under the new filter", async () => {
  const page = await studio.open("admin", "runs", { expected: CONNECTION_ERRORS });
  await page.see("Where is parcel");
  await page.route("**/v1/runs?*", (route) => route.abort());
  await page.getByLabel("Status").selectOption("failed");
  await page.see("The server cannot be reached");
  expect(await rows(page)).toEqual([]);
  await page.unrouteAll();
  await expect.poll(async () => (await rows(page)).length).toBe(34);
});

test("a graph's nodes follow a failure, a retry and a cancellation, and no edge is behind a node", async () => {
  const page = await studio.open("admin", `runs/${(await start("review", {})).id}`);
  const states = (print, check) => [
    "start done",
    `print ${print}`,
    `check ${check}`,
    "publish not reached",
    "end not reached",
  ];
  await expect.poll(() => nodes(page)).toEqual(states("failed", "not reached"));
  isBroken = false;
  await page.press("Try again");
  await expect.poll(() => nodes(page)).toEqual(states("done", "waiting"));
  await page.press("Cancel run");
  await expect.poll(() => nodes(page)).toEqual(states("done", "cancelled"));
  await page.auditAll("run-graph");
  const hidden = await page.evaluate(() => {
    const boxes = [...document.querySelectorAll(".node")];
    const isInside = ({ x, y }) =>
      boxes.some(
        ({ offsetLeft: left, offsetTop: top }) => x > left + 3 && x < left + 147 && y > top + 3 && y < top + 43,
      );
    return [...document.querySelectorAll(".edge")].map((edge) =>
      Array.from({ length: 50 }, (_, n) => edge.getPointAtLength((edge.getTotalLength() * n) / 49)).some(isInside),
    );
  });
  expect(hidden).toEqual(Array(5).fill(false));
});

test.each([
  ["stuck", "Trying again would end the same way"],
  ["saga", "This run's steps have been undone"],
])("a run of %s that cannot go on says so, with its error in view above a long input", async (name, why) => {
  const page = await studio.open("admin", `runs/${(await start(name, "A line\n".repeat(300))).id}`);
  await page.see(why);
  expect(await page.getByRole("button", { name: "Try again" }).count()).toBe(0);
  expect((await page.getByRole("alert").first().boundingBox()).y).toBeLessThan(300);
  await page.auditAll(`run-${name}`);
});

test("a live run is followed, and a failed one opens at the step that failed", async () => {
  const page = await studio.open("admin", `runs/${(await start("long", "Go", false)).id}`);
  const panel = () => page.locator(".panel h2").innerText();
  await expect.poll(panel).toBe("first step running");
  first.release();
  await expect.poll(panel).toBe("second step running");
  second.release();
  await page.see("Out of paper.");
  await page.reload();
  await expect.poll(panel).toBe("second step failed");
  await expect
    .poll(() => page.locator('.waterfall [aria-current="true"]').allInnerTexts())
    .toEqual([expect.stringContaining("second")]);
});

test("a fork from turn 2 is marked as one, has its middleware's words once, and replays as a test", async () => {
  const { threadId } = await start("styled", "Pay the rent");
  const { id } = await studio.as("user-1").run("styled", "Pay the gas", { threadId, wait: true });
  const page = await studio.open("admin", `runs/${id}`);
  await page.press("Fork from here");
  const instructions = page.getByLabel(/^Instructions/);
  expect(await instructions.inputValue()).toBe("Be kind.");
  await instructions.fill("Be brief.");
  await page.press("Start fork");
  await page.see("The steps before that are copies");
  await expect
    .poll(() => page.getByLabel("Answer").locator(".prose").innerText())
    .toBe("Rules: Be brief.\n\nSign as Sam.");
  expect(await page.locator(".time").allInnerTexts()).toEqual(["copied", "copied", expect.stringMatching(/s$/)]);
  await page.auditAll("run-fork");
  const [download] = await Promise.all([page.waitForEvent("download"), page.press("Save as test")]);
  expect((await replay(await download.path(), styled)).text).toBe("Rules: Be brief.\n\nSign as Sam.");

  await page.goto(`${studio.url}/#/runs?agent=styled`);
  await expect
    .poll(() => page.locator(".tags").allInnerTexts())
    .toEqual(["done fork", "done copy in a fork", "done", "done"]);
  expect(pay.inputs).toHaveLength(2);
});
