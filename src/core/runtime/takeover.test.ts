import { expect, test, vi } from "vitest";
import { desk, expectGrowingPrompts, replies } from "../../../test/support/desk.ts";
import { gate, open, spy, userTexts } from "../../../test/support/helpers.ts";
import { world } from "../../../test/support/world.ts";
import { replay } from "../../features/testing/index.ts";
import { escalate } from "../../features/toolkits/index.ts";
import { workflow } from "../../index.ts";

const T = { threadId: "t", userId: "ann" };

test("an operator answers in the agent's place, and the agent reads it all afterwards", async () => {
  const subject = desk({});
  const runtime = await open();
  await runtime.run(subject, "Hi", T);
  await runtime.takeOver("t", { by: "ops" });
  expect(await runtime.getTakeover("t")).toMatchObject({ status: "taken-over", by: "ops" });
  expect(await runtime.run(subject, "My lamp broke", T)).toMatchObject({
    status: "done",
    text: "",
    stopReason: "taken-over",
  });
  for (const _ of [1, 2]) await runtime.post("t", "I have sent a new lamp.", { by: "ops", key: "k" });
  expect(subject.requests).toHaveLength(1);

  await runtime.handBack("t");
  expect(await runtime.getTakeover("t")).toBeUndefined();
  await runtime.run(subject, "Thanks", T);
  expect((await runtime.messages("t")).map(({ content }) => content[0].text)).toEqual([
    ...["Hi", "Hello.", "My lamp broke", "I have sent a new lamp.", "Thanks", "Hello."],
  ]);
  expect(userTexts(subject.requests[1]).join("\n")).toMatch(
    /lamp broke\n.*operator, and not you.*\n.*handed.*\nThanks/,
  );
  expectGrowingPrompts(subject.requests);
  expect(await runtime.deleteUser("ann")).toBe(1);
  expect(await runtime.runs()).toEqual([]);
});

test("an open approval stays, is paid once, and no model speaks until the thread is handed back", async () => {
  const refund = spy(() => "paid", { needsApproval: true });
  const subject = desk({ refund });
  const { boot, store } = world();
  const runtime = await boot({ agents: [subject] });
  const first = await runtime.run(subject, "do refund", T);
  await runtime.takeOver("t", { by: "ops" });
  expect((await runtime.run(subject, "Hello?", T)).status).toBe("done");
  await runtime.post("t", "I am on it.", { by: "ops" });
  expect(await runtime.inbox()).toEqual(first.requests);
  await runtime.decide(first.requests[0].id, { approve: true });
  await runtime.recover();
  expect([refund.inputs.length, subject.requests.length]).toEqual([1, 1]);

  await runtime.handBack("t");
  expect((await runtime.run(subject, "And?", T)).text).toBe("has: paid");
  expectGrowingPrompts(subject.requests);
  for (const { id, agent } of await runtime.runs()) if (agent === "desk") await replay({ store, runId: id }, subject);
});

test("a run that is executing takes no further turn, and nor does one that is queued", async () => {
  const done = gate();
  const look = spy(() => done);
  const subject = desk({ look });
  const { boot, store } = world();
  const runtime = await boot();
  const runs = [runtime.run(subject, "do look", T), runtime.run(subject, "Hello?", T)];
  await vi.waitFor(() => expect(look.inputs).toHaveLength(1));
  await (await boot()).takeOver("t");
  done.release("found");
  expect((await Promise.all(runs)).map(({ stopReason }) => stopReason)).toEqual(["taken-over", "taken-over"]);
  expect(subject.requests).toHaveLength(1);
  for (const { id } of await Promise.all(runs)) await replay({ store, runId: id }, subject);
});

test("a workflow on the thread does not answer either", async () => {
  const run = vi.fn(() => "answer");
  const subject = workflow({ name: "team", run });
  const runtime = await open();
  await runtime.run(subject, "Hi", T);
  await runtime.takeOver("t");
  expect((await runtime.run(subject, "Hello?", T)).stopReason).toBe("taken-over");
  expect(run).toHaveBeenCalledOnce();
});

test("the agent escalates: it finishes its reply, and the inbox has the thread until an operator decides", async () => {
  const subject = desk({ escalate });
  const onRequest = vi.fn();
  const runtime = await open({ onRequest });
  for (const approve of [false, true]) {
    const run = await runtime.run(subject, 'do escalate {"reason":"Angry"}', T);
    expect(run).toMatchObject({ outcome: "succeeded", text: expect.stringContaining("operator") });
    expect((await runtime.run(subject, "Hello?", T)).stopReason).toBe("taken-over");
    const [request] = await runtime.inbox();
    expect(request).toMatchObject({ kind: "escalation", question: expect.stringContaining("Angry") });
    await runtime.decide(request.id, { approve, by: "ops" });
    expect(await runtime.inbox()).toEqual([]);
    expect((await runtime.getTakeover("t"))?.by).toBe(approve ? "ops" : undefined);
    await runtime.fork(run.id, { liveWrites: true });
    expect(await runtime.inbox()).toEqual([]);
  }
  await vi.waitFor(() => expect(onRequest).toHaveBeenCalledTimes(2), 10_000);
});

test("a message that is posted while its thread is deleted does not bring the thread back", async () => {
  const { boot } = world();
  const runtime = await boot();
  await runtime.run(desk({}), "Hi", T);
  const operator = await boot({}, { onAppend: (when) => when === "before" && runtime.deleteUser("ann") });
  await expect(operator.post("t", "Dear Ann")).rejects.toMatchObject({ code: "thread_not_found" });
  expect(await runtime.runs()).toEqual([]);
});

test("bad input is refused, and nothing is stored", async () => {
  const runtime = await open();
  for (const act of [() => runtime.takeOver("t"), () => runtime.post("t", "Hi"), () => runtime.handBack("t")])
    await expect(act()).rejects.toMatchObject({ code: "thread_not_found" });
  await runtime.run(desk({}), "Hi", T);
  for (const act of [
    () => runtime.post("t", " "),
    () => runtime.takeOver("t", { by: 1 }),
    () => runtime.post("t", "x", { bye: "a" }),
  ])
    await expect(act()).rejects.toMatchObject({ code: "invalid_option" });
  await runtime.handBack("t");
  expect(await runtime.runs()).toHaveLength(1);
  expect(await replies(runtime)).toEqual(["Hello."]);
});
