import fc from "fast-check";
import { expect, onTestFinished, test, vi } from "vitest";
import { periodsIn } from "./dates.ts";

const WEDNESDAY = Date.parse("2024-03-13T12:00Z");
const day = (time) => (Number.isFinite(time) ? new Date(time).toISOString().slice(0, 10) : "…");
const read = async (text, now = WEDNESDAY) =>
  (await periodsIn(text, now)).map(({ from, to }) => `${day(from)} ${day(to)}`);

test.each([
  ["What happened in May 2023?", "2023-05-01 2023-06-01"],
  ["on 7 May, 2023", "2023-05-07 2023-05-08"],
  ["2023-05-07", "2023-05-07 2023-05-08"],
  ["2023-05-07T23:30:00Z", "2023-05-07 2023-05-08"],
  ["2023-05", "2023-05-01 2023-06-01"],
  ["in 2022?", "2022-01-01 2023-01-01"],
  ["between 2020 and 2022", "2020-01-01 2023-01-01"],
  ["between May 3 and May 9, 2023", "2023-05-03 2023-05-10"],
  ["yesterday", "2024-03-12 2024-03-13"],
  ["last night", "2024-03-12 2024-03-13"],
  ["on Friday", "2024-03-08 2024-03-09"],
  ["last weekend", "2024-03-09 2024-03-11"],
  ["last week", "2024-03-03 2024-03-11"],
  ["this week", "2024-03-11 2024-03-18"],
  ["in the last 3 days", "2024-03-10 2024-03-13"],
  ["last month", "2024-02-01 2024-03-01"],
  ["last year", "2023-01-01 2024-01-01"],
  ["before May 2023", "… 2023-05-01"],
  ["after 2021", "2022-01-01 …"],
  ["since November", "2023-11-01 …"],
  ["the Friday before 15 July 2023", "2023-07-08 2023-07-16"],
])("%j is the period %s, in any time zone", async (text, period) => {
  onTestFinished(() => void vi.unstubAllEnvs());
  for (const zone of ["UTC", "Pacific/Auckland", "America/Los_Angeles"]) {
    vi.stubEnv("TZ", zone);
    expect(await read(text)).toEqual([period]);
  }
});

test.each([
  ["last month", "2023-03-29", "2023-02-01 2023-03-01"],
  ["last month", "2023-12-31", "2023-11-01 2023-12-01"],
  ["three months ago", "2023-05-31", "2023-02-01 2023-03-01"],
  ["since last month", "2023-07-31", "2023-06-01 …"],
  ["in the past month", "2023-03-31", "2023-02-28 2023-03-31"],
  ["this month", "2023-03-31", "2023-03-01 2023-04-01"],
  ["yesterday", "2023-03-31", "2023-03-30 2023-03-31"],
])("%j on %s, a day that some months lack, is %s", async (text, today, period) => {
  expect(await read(text, Date.parse(`${today}T12:00Z`))).toEqual([period]);
});

test("a date without a year stands for each past year, the latest first", async () => {
  expect((await read("on 7 May")).slice(0, 2)).toEqual(["2023-05-07 2023-05-08", "2022-05-07 2022-05-08"]);
  expect((await read("last May"))[0]).toBe("2023-05-01 2023-06-01");
});

test.each(["May I ask?", "What did April say?", "We march on", "order 2020", "for 3 years", "The sun sat low", "now"])(
  "%j names no period",
  async (text) => expect(await read(text)).toEqual([]),
);

test("any mix of date words gives periods that end after they start", async () => {
  const words = "in last before since May 31 0 99999999 2023 2023-13 02/30/2023 weeks years ago to Friday - ,".split(
    " ",
  );
  await fc.assert(
    fc.asyncProperty(fc.array(fc.constantFrom(...words)), async (text) =>
      (await periodsIn(text.join(" "), WEDNESDAY)).every(({ from, to }) => from < to),
    ),
    { seed: 1, numRuns: 500 },
  );
});
