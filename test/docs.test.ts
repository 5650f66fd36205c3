import { existsSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { PAGES } from "./support/installed.ts";
import { ROOT } from "./support/project.ts";

const proseOf = (page) => readFileSync(join(ROOT, page), "utf8").replace(/^```.*?^```/gms, "");

const anchorsOf = (page) =>
  [...proseOf(page).matchAll(/^#+ (.*)/gm)].map(([, heading]) =>
    heading
      .toLowerCase()
      .replace(/[^\w -]/g, "")
      .replaceAll(" ", "-"),
  );

const linksOf = (page) =>
  [
    ...proseOf(page)
      .replace(/`.*?`/g, "")
      .matchAll(/\]\((?!https?:)([^)#]*)#?(.*?)\)/g),
  ].map(([, file, anchor]) => ({
    file: file ? join(dirname(page), file) : page,
    anchor,
  }));

test.each([...PAGES, "CHANGELOG.md", "CONTRIBUTING.md"])("every link of %s leads to a file and a heading", (page) => {
  const isBroken = ({ file, anchor }) => !existsSync(join(ROOT, file)) || (anchor && !anchorsOf(file).includes(anchor));
  expect(linksOf(page).filter(isBroken)).toEqual([]);
});

test("the README lists every page", () => {
  const listed = linksOf("README.md").map(({ file }) => file);
  expect(PAGES.filter((page) => !listed.includes(page))).toEqual(["README.md"]);
});
