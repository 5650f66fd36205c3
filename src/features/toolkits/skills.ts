import { existsSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { type Middleware, StepwellError, ToolError, tool } from "../../index.ts";
import { messageOf, warn } from "../../util/errors.ts";
import { checkOptions } from "../../util/options.ts";
import { didYouMean } from "../../util/suggest.ts";
import { clip, foldName } from "../../util/text.ts";
import { Folder } from "./folder.ts";
import { splitFrontMatter } from "./front-matter.ts";
import { readText } from "./text-file.ts";

interface Skill {
  description: string;
  body: string;
  folder: Folder;
  hasFiles: boolean;
}

const FILE_NAMES = ["SKILL.md", "skill.md", "Skill.md", "SKILL.MD"];
const MAX_DESCRIPTION = 1024;
const MAX_FILES = 50;
const text = { type: "string" } as const;

/**
 * Middleware for the skills in a folder, each a folder with a `SKILL.md`. The model sees their descriptions, and reads one when it needs it.
 * Of two folders that have a skill of the same name, the first wins. A skill that cannot be used is left out and reported to `onError`, by default as a process warning.
 */
export async function skills(options: {
  folder: string | readonly string[];
  onError?(error: Error): void;
}): Promise<Middleware & { names: string[] }> {
  checkOptions(options, ["folder", "onError"], "skills()");
  const { folder, onError = warn } = options;
  const roots = [folder].flat().map((each) => new Folder(String(each)));
  const found = new Map<string, Skill>();
  const problems: Error[] = [];
  let hasManual = false;
  const origins = new Map<string, Folder>();
  const places = roots.flatMap((root) =>
    [root.root, ...root.list(root.root).map(({ path }) => path)].map((path) => ({ root, path })),
  );
  for (const { root, path } of places) {
    const file = FILE_NAMES.map((name) => join(path, name)).find(existsSync);
    if (!file) continue;
    try {
      const loaded = await load(file);
      hasManual ||= !loaded;
      if (!loaded) continue;
      const [name, skill] = loaded;
      if (origins.get(name) === root) throw new Error(`Another skill is named "${name}" too.`);
      if (origins.has(name)) continue;
      origins.set(name, root);
      found.set(name, skill);
    } catch (cause) {
      const message = `${file} cannot be used. ${messageOf(cause)}`;
      problems.push(new StepwellError("skill_invalid", message, { value: file, cause }));
    }
  }
  if (found.size === 0 && !hasManual) {
    const message = `${folder} has no skills. A skill is a folder that contains a SKILL.md.`;
    throw problems[0] ?? new StepwellError("skill_invalid", message, { value: folder });
  }
  for (const problem of problems) onError(problem);
  if (found.size === 0) return { name: "skills", names: [] };

  function named(name: string): Skill {
    const skill = found.get(name);
    if (skill) return skill;
    throw new ToolError(`There is no skill "${name}".${didYouMean(name, found.keys())}`);
  }
  const list = [...found].map(([name, { description }]) => `- ${name}: ${description}`);
  return {
    name: "skills",
    names: [...found.keys()],
    instructions: `If one of these skills fits the task, read it with read_skill before anything else, and follow it.\n${list.join("\n")}`,
    tools: {
      read_skill: tool({
        description: "Read a skill's instructions.",
        inputSchema: { type: "object", properties: { name: text }, required: ["name"] },
        effect: "read",
        pin: true,
        upfront: true,
        execute: ({ name }) => named(name).body + fileList(named(name).folder),
      }),
      ...([...found.values()].some(({ hasFiles }) => hasFiles) && {
        read_skill_file: tool({
          description: "Read a file that a skill refers to.",
          inputSchema: { type: "object", properties: { name: text, path: text }, required: ["name", "path"] },
          effect: "read",
          upfront: true,
          execute: ({ name, path }) => readText(named(name).folder.find(path), path).text,
        }),
      }),
    },
  };
}

/** A skill by its name, or nothing if only a person may start it. */
async function load(file: string): Promise<[string, Skill] | undefined> {
  const { fields, body } = await splitFrontMatter(readText(file, "It").text.replace(/\r\n?/g, "\n"));
  const folded = Object.fromEntries(Object.entries(fields).map(([key, value]) => [foldName(key), value]));
  if (/^(true|yes|on|1)$/i.test(String(folded.disablemodelinvocation))) return undefined;
  const folder = new Folder(dirname(file));
  const { name = basename(dirname(file)), description } = folded;
  if (typeof description !== "string" || !description.trim())
    throw new Error("Its front matter needs a description, which says when to use it.");
  const summary = clip(description.replace(/\s+/g, " ").trim(), MAX_DESCRIPTION);
  return [String(name), { description: summary, body, folder, hasFiles: fileList(folder) !== "" }];
}

/** The note on a skill's files, which says if it leaves some out. It is empty if there are none. */
function fileList(folder: Folder): string {
  const entries = folder.list(folder.root);
  let isPartial = false;
  for (const { path, isFolder } of entries) {
    if (isFolder && entries.length < 10 * MAX_FILES) entries.push(...folder.list(path));
    else isPartial ||= isFolder;
  }
  const files = entries
    .flatMap(({ path, isFile }) => (isFile ? folder.nameOf(path) : []))
    .filter((name) => !FILE_NAMES.includes(name));
  if (files.length === 0 && !isPartial) return "";
  const count = isPartial ? "" : `${files.length - MAX_FILES} `;
  const rest = isPartial || files.length > MAX_FILES ? ` (and ${count}more, which are not listed but can be read)` : "";
  return `\n\nIts files, for read_skill_file: ${files.slice(0, MAX_FILES).join(", ")}${rest}`;
}
