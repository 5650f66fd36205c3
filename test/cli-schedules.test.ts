import { expect, test, vi } from "vitest";
import { project, source } from "./support/project.ts";

test("schedules are added, listed and removed, and a worker starts their runs", async () => {
  const { stepwell, json, read } = project({
    "a.ts": source(`export default workflow({ name: "job", run: (text, ctx) => ctx.step("log", () => log(text)) });`),
  });
  const add = (...flags) => stepwell("schedules", "add", "a.ts", "Report.", ...flags);
  expect(await add("--cron", "often")).toMatchObject({ status: 2, stderr: expect.stringContaining("cannot be read") });
  await Promise.all([
    add("--id", "yearly", "--cron", "0 8 1 1 *", "--time-zone", "Europe/Oslo"),
    add("--id", "now", "--at", "2020-01-01T00:00:00Z"),
  ]);
  expect((await stepwell("schedules")).stdout).toMatch(
    /now +due +job +once +2020-01-01T00:00:00Z +Report\.\nyearly +waiting +job +0 8 1 1 \* Europe\/Oslo +\d+-01-01T07:00:00Z/,
  );
  stepwell("worker", "a.ts");
  await vi.waitFor(() => expect(read("log.txt")).toBe("Report.\n"), { timeout: 20_000 });
  expect([(await stepwell("schedules", "remove", "yearly")).status, await json("schedules")]).toEqual([0, []]);
});
