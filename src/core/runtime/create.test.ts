import { expect, onTestFinished, test, vi } from "vitest";
import { collect, gate, open } from "../../../test/support/helpers.ts";
import { ownStore } from "../../../test/support/stores.ts";
import { openStore } from "../../adapters/stores/open.ts";
import { scriptedModel } from "../../features/testing/index.ts";
import { agent } from "../../index.ts";

const greeter = () => agent({ name: "greeter", model: scriptedModel(() => "Hello.") });

async function watched() {
  const store = await openStore(ownStore());
  onTestFinished(() => store.close());
  const append = vi.spyOn(store, "append");
  const commits = () => append.mock.calls.map(([{ events }]) => events.map(({ type }) => type));
  return { store, append, commits, runtime: await open({ store }) };
}

test("one commit takes a new thread's lease, creates its run and starts it", async () => {
  const { store, commits, runtime } = await watched();
  const swapLease = vi.spyOn(store, "swapLease");
  const events = await collect(runtime.stream(greeter(), "Hi."));
  expect(commits()).toEqual([
    ["run-created", "run-started"],
    ["noted", "started"],
    ["spent", "ended", "run-ended"],
  ]);
  expect(events.filter(({ type }) => type === "start")).toHaveLength(1);
  const [{ threadId }] = await runtime.runs();
  expect(swapLease.mock.calls).toEqual([[threadId, expect.any(String), undefined]]);
  expect(await store.lease(threadId)).toBeUndefined();
});

test("in a burst, a run that has to wait for its turn is stored as queued, and every run starts once", async () => {
  const { commits, runtime } = await watched();
  const subject = greeter();
  const runs = await Promise.all([1, 2, 3].map(() => runtime.run(subject, "Hi.")));
  expect(runs.map(({ text }) => text)).toEqual(["Hello.", "Hello.", "Hello."]);
  expect(commits().slice(0, 3)).toEqual([["run-created", "run-started"], ["run-created"], ["run-created"]]);
  expect(commits().filter((types) => types.includes("run-started"))).toHaveLength(3);
});

test.each(["cancel", "abort"])(
  "a %s just after the first commit stops the run before its model is asked",
  async (how) => {
    const { store, append, runtime } = await watched();
    const [controller, reply] = [new AbortController(), vi.fn(() => "Hello.")];
    append.mockImplementationOnce(async (commit) => {
      const result = await store.append(commit);
      if (how === "abort") controller.abort();
      else
        await store.append({ runId: commit.runId, after: 2, events: [{ type: "cancel-requested", at: Date.now() }] });
      return result;
    });
    const run = await runtime.run(agent({ model: scriptedModel(reply) }), "Hi.", { signal: controller.signal });
    expect(run.status).toBe("cancelled");
    expect(reply).not.toHaveBeenCalled();
  },
);

test("two first messages with one key make one run, and leave no lease", async () => {
  const { store, append, runtime } = await watched();
  const [subject, bothHaveLooked] = [greeter(), gate()];
  append.mockImplementationOnce((commit) => bothHaveLooked.then(() => store.append(commit)));
  append.mockImplementationOnce((commit) => store.append(commit).finally(bothHaveLooked.release));
  const [one, two] = await Promise.all([1, 2].map(() => runtime.run(subject, "Hi.", { key: "k" })));
  expect(two.id).toBe(one.id);
  expect(await runtime.runs()).toHaveLength(1);
  const threads = append.mock.calls.slice(0, 2).map(([{ takes }]) => takes.threadId);
  expect(await Promise.all(threads.map((id) => store.lease(id)))).toEqual([undefined, undefined]);
});
