import { expect, test } from "vitest";
import { call, caller, forever, gate, open, spy, tempDir } from "../../../test/support/helpers.ts";
import { sharedStore } from "../../../test/support/stores.ts";
import { world } from "../../../test/support/world.ts";
import { workflow } from "../../index.ts";

test("start() resolves to a stored run, which goes on in this process with its deps and does not stream", async () => {
  const [released, finished] = [gate(), gate()];
  const subject = caller([call("work")], { tools: { work: spy((_, { deps }) => released.then(() => deps.word)) } });
  const types = [];
  const onEvent = (event) => (event.type === "finish" ? finished.release(event) : types.push(event.type));
  const runtime = await open({ onEvent });
  const options = { key: "k", deps: { word: "done" } };
  const run = await runtime.start(subject, "go", options);
  expect(["queued", "running"]).toContain(run.status);
  released.release();
  expect(await finished).toMatchObject({ runId: run.id, text: "done" });
  expect(types).not.toContain("text-delta");
  expect(await runtime.start(subject, "go", options)).toMatchObject({ id: run.id, status: "done" });
});

test("an error before the run is stored is thrown, and a later one goes to onError", async () => {
  const reported = gate();
  const started = gate();
  const onAppend = (_when, { after }, kill) => after > 0 && started.then(kill);
  const runtime = await world().boot({ onError: reported.release }, { onAppend });
  const subject = caller([]);
  await expect(runtime.start(subject, "")).rejects.toMatchObject({ code: "invalid_input" });
  await expect(runtime.start("nobody", "go")).rejects.toMatchObject({ code: "agent_not_found" });
  await runtime.start(subject, "go");
  started.release();
  expect(await reported).toMatchObject({ message: "killed" });
});

test("close() suspends a started run, and another process finishes it", async () => {
  const [store, began] = [sharedStore(tempDir()), gate()];
  const job = (work) => workflow({ name: "job", run: (_, ctx) => ctx.step("load", work, { effect: "read" }) });
  const runtime = await open({ store });
  const { id } = await runtime.start(
    job(() => began.release() ?? forever()),
    "go",
  );
  await began;
  await runtime.close();
  const next = await open({ store, agents: [job(() => "loaded")] });
  expect((await next.get(id)).status).toBe("paused");
  expect(await next.recover()).toMatchObject([{ id, output: "loaded" }]);
});
