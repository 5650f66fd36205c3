import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { tempDir } from "../../../test/support/helpers.ts";
import { readRecords } from "./records.ts";

async function read(name, content) {
  const file = join(tempDir(), name);
  writeFileSync(file, content);
  return (await readRecords(file)).records;
}

const [ANN, BOB] = [
  { name: "Ann", age: 31 },
  { name: "Bob", age: null },
];

test.each([
  ["a.jsonl", [ANN, BOB]],
  ["a.json", { name: { 0: "Ann", 1: "Bob" }, age: { 0: 31, 1: null } }],
  ["a.json", { 0: ANN, 1: BOB }],
  ["a.json", { columns: ["name", "age"], index: [0, 1], data: [ANN, BOB].map(Object.values) }],
  ["a.json", { schema: { fields: [], pandas_version: "1.4.0" }, data: [ANN, BOB] }],
])("%s with %j has two records, on one line or many", async (name, value) => {
  for (const indent of [0, 2]) expect(await read(name, JSON.stringify(value, null, indent))).toEqual([ANN, BOB]);
});

test("a line that is a list or has nested objects is still one record", async () => {
  expect(await read("a.jsonl", '[{"a":1}]\n[{"a":2}]\n')).toEqual([[{ a: 1 }], [{ a: 2 }]]);
  expect(await read("a.json", '{"to":{"name":"Ann"}}')).toEqual([{ to: { name: "Ann" } }]);
});

test("an object over several lines is named as that", async () => {
  await expect(read("a.jsonl", JSON.stringify(ANN, null, 2))).rejects.toThrow(/object over several lines/);
});

test.each([
  [{ name: { 1001: "Ann", 1007: "Bob" }, age: { 1001: 31, 1007: null } }],
  [{ 1001: ANN, 1007: BOB }],
  [{ columns: ["name", "age"], index: ["1001", "1007"], data: [ANN, BOB].map(Object.values) }],
])("row labels that are more than a count are kept (%#)", async (frame) => {
  expect(await read("a.json", JSON.stringify(frame))).toEqual([
    { index: "1001", ...ANN },
    { index: "1007", ...BOB },
  ]);
});

test.each([
  [{ 2023: { 0: 1, 1: 2 }, 2024: { 0: 3, 1: 4 } }, [{}, {}]],
  [{ 0: { 2023: 1, 2024: 3 }, 1: { 2023: 2, 2024: 4 } }, [{}, {}]],
  [{ 2023: { 4: 1, 9: 2 }, 2024: { 4: 3, 9: 4 } }, [{ index: "4" }, { index: "9" }]],
  [{ 4: { 2023: 1, 2024: 3 }, 9: { 2023: 2, 2024: 4 } }, [{ index: "4" }, { index: "9" }]],
])("years are the names of columns in either orient (%#)", async (frame, [first, second]) => {
  expect(await read("a.json", JSON.stringify(frame))).toEqual([
    { ...first, 2023: 1, 2024: 3 },
    { ...second, 2023: 2, 2024: 4 },
  ]);
});

test("a table that could be either way round is refused", async () => {
  await expect(read("a.json", '{"0":{"0":1,"1":2},"1":{"0":3,"1":4}}')).rejects.toThrow('orient="split"');
});

test("a long id keeps its digits, and a number that may have lost some is quoted as it is written", async () => {
  const lines = '{"id":8123456789012345677,"note":"1e18"}\n{"id":1000000000000000000,"mass":5.97e24}';
  expect(await read("a.jsonl", lines)).toEqual([
    { id: "8123456789012345677", note: "1e18" },
    { id: "1000000000000000000", mass: 5.97e24 },
  ]);
  for (const id of ["8123456789012345677.0", "8.12345679e+18", "1e999"])
    await expect(read("a.jsonl", `{"id":1}\n{"id":${id}}`)).rejects.toThrow(`Line 2 is not usable JSON: ${id} `);
});
