import { expect, test } from "vitest";
import { call, caller, gate } from "../../../../test/support/helpers.ts";
import { serve } from "../../../../test/support/server.ts";
import { reminders } from "../../../features/toolkits/index.ts";

const authenticate = (request) => {
  const name = request.headers.get("authorization")?.slice(7);
  return name === "root" ? { admin: true } : { userId: name };
};
const desk = () => caller([call("set_reminder", { text: "Call back.", in: "1d" })], { tools: reminders });
const refusal = (promise) => promise.catch(({ status, code }) => `${status} ${code}`);

test("an admin adds, lists and removes schedules, and the server starts their runs", async () => {
  const finished = gate();
  const onEvent = (event) => event.type === "finish" && finished.release(event);
  const { client } = await serve({ agents: [caller([])], onEvent });
  const options = { id: "a/b c", cron: "0 8 * * *", timeZone: "Europe/Oslo" };
  const daily = await client.schedule("caller", "Report.", options);
  expect([daily, await client.schedules({ agent: "caller" })]).toMatchObject([options, [daily]]);
  expect(await refusal(client.schedule("caller", "Report.", { cron: "often" }))).toBe("400 invalid_option");
  expect(await client.unschedule(daily.id)).toEqual({ deleted: true });
  expect(await refusal(client.unschedule(daily.id))).toBe("404 schedule_not_found");

  const { id } = await client.schedule("caller", "Now.", { at: new Date() });
  expect((await client.get((await finished).runId)).schedule.id).toBe(id);
  expect(Object.keys((await client.request("GET", "openapi.json")).paths["/v1/schedules"])).toEqual(["post", "get"]);
});

test("a user lists and removes their own reminders, and nothing else", async () => {
  const { as } = await serve({ agents: [desk()], authenticate });
  const [root, ann, bob] = ["root", "ann", "bob"].map(as);
  await root.schedule("caller", "Bill her.", { id: "billing", cron: "@monthly", userId: "ann" });
  await root.run("caller", "Remind me.", { userId: "ann", data: { tier: "internal" }, wait: true });
  const own = await ann.schedules();
  expect([own, own[0].data, await bob.schedules()]).toMatchObject([[{ input: "Call back." }], undefined, []]);
  expect(await root.schedules({ userId: "ann" })).toHaveLength(2);
  expect(
    await Promise.all(
      [
        ann.schedule("caller", "Spend.", { cron: "* * * * *" }),
        bob.schedules({ userId: "ann" }),
        bob.unschedule(own[0].id),
        ann.unschedule("billing"),
      ].map(refusal),
    ),
  ).toEqual(["403 not_allowed", "403 not_allowed", "404 schedule_not_found", "404 schedule_not_found"]);
  expect(await ann.unschedule(own[0].id)).toEqual({ deleted: true });
});
