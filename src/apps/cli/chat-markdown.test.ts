import { PassThrough } from "node:stream";
import fc from "fast-check";
import { expect, test } from "vitest";
import { MarkdownStream, renderMarkdown } from "./chat-markdown.ts";

const terminal = Object.assign(new PassThrough(), { columns: 31 });
const render = (source) => renderMarkdown(source, terminal).join("\n");

const REPLY = `# Title

Some **bold** text with \`code\` and a [link](https://example.com) in it.

1. one
2. two
   - [x] inner

\`\`\`js
const long = "a line that is not wrapped";

a * b * c;
\`\`\`

> quoted

| Name | n |
| --- | --: |
| 日本 | 10 |
`;

test("Markdown becomes lines that fit the terminal", () => {
  expect(render(REPLY).split("\n")).toEqual([
    ...["Title", "", "Some bold text with `code` and", "a link (https://example.com)", "in it.", ""],
    ...["1. one", "2. two", "   • [x] inner", ""],
    ...['  const long = "a line that is not wrapped";', "", "  a * b * c;", ""],
    ...["│ quoted", "", "Name   n", "────  ──", "日本  10"],
  ]);
});

test("a table that is too wide becomes records, and JSON and HTML stay as they are", () => {
  const long = "x".repeat(20);
  expect(render(`| a | b |\n|-|-|\n| ${long} | ${long} |`)).toBe(`a: ${long}\nb: ${long}`);
  for (const text of ['{"a": "*b* _c_"}', "Use Array<string> here."]) expect(render(text)).toBe(text);
});

test.each([
  "\x1b[2J",
  "&#27;[2J",
  "[a](<b&#27;\x07>)",
  "`\x9b`",
  "```\n\x1b[1A\n```",
  "<b>\u202e</b>",
  "![&#27;](a)",
  "<http://a&#27;>",
])("no control character gets through in %j", (source) => expect(render(source)).not.toMatch(/[^\P{Cc}\n]|\u202e/u));

test("a reply looks the same however it is cut into pieces", () => {
  fc.assert(
    fc.property(fc.uniqueArray(fc.nat(REPLY.length)), (cuts) => {
      const stream = new MarkdownStream(terminal);
      const ends = [...cuts.sort((a, b) => a - b), REPLY.length];
      const lines = ends.flatMap((end, index) => stream.push(REPLY.slice(ends[index - 1] ?? 0, end)));
      expect([...lines, ...stream.rest()].join("\n")).toBe(render(REPLY));
    }),
  );
});
