import { existsSync, statSync } from "node:fs";
import { validatorFor } from "../../extend.ts";
import { type Tool, ToolError, tool } from "../../index.ts";
import { fromWindows1252 } from "../../util/charsets.ts";
import { checkOptions } from "../../util/options.ts";
import { Folder } from "./folder.ts";
import { refuseGitPath } from "./git-paths.ts";
import { diffOf } from "./preview.ts";
import { readPage } from "./read-file.ts";
import { searchFiles } from "./search-files.ts";
import { readText, unreadable, writeWhole } from "./text-file.ts";

/** Which folder the file tools work in, and what they may do there. */
export interface WorkspaceOptions {
  /** Default: the current folder. */
  folder?: string;
  /** Leave out the tools that write. */
  readOnly?: boolean;
  /** A person must approve each write. */
  needsApproval?: boolean;
}

type Reader = "list_files" | "read_file" | "search_files";
type Writer = "write_file" | "edit_file";

/** How many entries one listing holds. */
const MAX_ENTRIES = 200;

const text = { type: "string" } as const;
const position = { type: "integer", minimum: 0 } as const;

/** Tools that list, read, search, write and edit the files of one folder, and reach nothing outside it. */
export function workspace(options?: WorkspaceOptions & { readOnly?: false }): Record<Reader | Writer, Tool>;
export function workspace(options: WorkspaceOptions): Record<Reader, Tool>;
export function workspace(options: WorkspaceOptions = {}): Record<string, Tool> {
  checkOptions(options, ["folder", "readOnly", "needsApproval"], "workspace()");
  const { readOnly, needsApproval } = options;
  const folder = new Folder(options.folder ?? ".");
  // These tools bound their own results. The default limit would cut the middle out of a full page.
  const reads = { effect: "read", resultTokens: 8000, lock: { name: folder.root, mode: "read" } } as const;
  const readers = {
    list_files: tool({
      description: "List the files in a folder. Leave path out for the top folder.",
      inputSchema: { type: "object", properties: { path: text, from: position } },
      ...reads,
      execute: ({ path = ".", from }) => list(folder, path, from || 1),
    }),
    read_file: tool({
      description: "Read a text file. For a long one, give the lines from and to.",
      inputSchema: {
        type: "object",
        properties: { path: text, from: position, to: position, column: position },
        required: ["path"],
      },
      ...reads,
      execute: ({ path, from, to, column }, ctx) => {
        const range = { from: from || 1, to: to || Number.POSITIVE_INFINITY, column: column || 1 };
        return readPage(folder.find(path), path, range, ctx?.signal);
      },
    }),
    search_files: tool({
      description: "Find the lines that contain some text, in all files or under a path.",
      inputSchema: { type: "object", properties: { text: { ...text, minLength: 1 }, path: text }, required: ["text"] },
      ...reads,
      execute: ({ text, path = "." }, { signal }) => searchFiles(folder, path, text, signal),
    }),
  };
  const writes = { lock: folder.root, needsApproval, grant: { match: ["path"], scope: folder.root } };
  const writers = {
    write_file: tool({
      description: "Create a file, or replace all of its text.",
      inputSchema: { type: "object", properties: { path: text, text }, required: ["path", "text"] },
      effect: "idempotent",
      ...writes,
      preview: ({ path, text }) => preview(path, () => [textOf(folder, path), text]),
      async execute({ path, text }) {
        await refuseGitPath(folder.locate(path), path, folder.root);
        writeWhole(folder.locate(path), path, Buffer.from(text));
        return `Wrote ${path}.`;
      },
    }),
    edit_file: tool({
      description: "Replace one exact piece of a file's text with another.",
      inputSchema: {
        type: "object",
        properties: { path: text, old: { ...text, minLength: 1 }, new: text },
        required: ["path", "old", "new"],
      },
      effect: "write",
      incremental: true,
      ...writes,
      preview: (input) => preview(input.path, () => versionsOf(folder, input)),
      async execute(input) {
        await refuseGitPath(folder.locate(input.path), input.path, folder.root);
        // It reads and writes synchronously, so that no other run in this process can interleave.
        const { real, after, encode } = planEdit(folder, input);
        writeWhole(real, input.path, encode(after));
        return `Edited ${input.path}.`;
      },
    }),
  };
  const tools = Object.entries<Tool>(readOnly ? readers : { ...readers, ...writers });
  return Object.fromEntries(tools.map(([name, tool]) => [name, withRealPath(tool, folder)]));
}

/** Gives a file one name before any policy sees it, so that "./a" or a link cannot slip past a rule about "a". */
function withRealPath(tool: Tool, folder: Folder): Tool {
  const validator = validatorFor(tool.inputSchema ?? {}, "a file tool");
  async function validate(input: { path?: string }) {
    const { problems } = await validator.check(input);
    if (problems) return { success: false, error: problems.join("\n- ") };
    try {
      const path = input.path === undefined ? undefined : folder.nameOf(folder.locate(input.path)) || ".";
      return { success: true, value: { ...input, path } };
    } catch (error) {
      return { success: false, error };
    }
  }
  return { ...tool, inputSchema: { jsonSchema: tool.inputSchema, validate } };
}

function list(folder: Folder, path: string, from: number): string {
  const real = folder.find(path);
  if (!statSync(real).isDirectory()) throw new ToolError(`${path} is a file. Use read_file on it.`);
  const { entries, hasPrivate } = attempt(path, () => folder.read(real));
  if (entries.length === 0) return hasPrivate ? "The folder has only private files." : "The folder is empty.";
  if (from > entries.length) throw new ToolError(`${path} has entries 1 to ${entries.length}. Start within them.`);
  const last = Math.min(entries.length, from - 1 + MAX_ENTRIES);
  const lines = entries.slice(from - 1, last).map((entry) => folder.nameOf(entry.path) + (entry.isFolder ? "/" : ""));
  if (last < entries.length) lines.push(`(and ${entries.length - last} more; list on with from: ${last + 1})`);
  return lines.join("\n");
}

/** A file that is not text has no diff, and its approver sees the arguments. */
async function preview(path: string, read: () => [before: string | undefined, after: string]) {
  try {
    return await diffOf(path, ...read());
  } catch (error) {
    if (error instanceof ToolError) return undefined;
    throw error;
  }
}

function textOf(folder: Folder, path: string): string | undefined {
  const real = folder.locate(path);
  return existsSync(real) ? attempt(path, () => readText(real, path)).text : undefined;
}

type Edit = { path: string; old: string; new: string };

function versionsOf(folder: Folder, edit: Edit): [before: string, after: string] {
  try {
    const { before, after } = planEdit(folder, edit);
    return [before, after];
  } catch {
    // It may apply once an earlier call of its turn has run, so the two pieces are compared on their own.
    return [`${edit.old}\n`, `${edit.new}\n`];
  }
}

/** A file's text before and after an edit. */
function planEdit(folder: Folder, { path, old, new: replacement }: Edit) {
  const real = folder.find(path);
  const { text, encode, isSingleByte } = attempt(path, () => readText(real, path));
  // The model is shown lines that end in \n, whatever the file has, and UTF-8 as such even among other bytes.
  const endings = new Set([/\r\n|\r|\n/.exec(text)?.[0] ?? "\n", "\r\n", "\n", "\r"]);
  const forms = [...endings].map((ending) => (piece: string) => piece.replace(/\r\n|\r|\n/g, ending));
  forms.push((piece) => piece);
  if (isSingleByte) forms.push(...forms.map((form) => (piece: string) => fromWindows1252(Buffer.from(form(piece)))));
  const asFile = forms.find((form) => text.includes(form(old)));
  if (!asFile) throw new ToolError(`${path} does not contain that text. Read the file, and copy the text exactly.`);
  const target = asFile(old);
  const at = text.indexOf(target);
  if (text.includes(target, at + 1))
    throw new ToolError(`That text occurs more than once in ${path}. Include more of what is around it.`);
  if (asFile(replacement) === target)
    throw new ToolError(`The new text is the same as the old, so ${path} is unchanged.`);
  return {
    real,
    encode,
    before: text,
    after: text.slice(0, at) + asFile(replacement) + text.slice(at + target.length),
  };
}

/** A read that fails has changed nothing, which only a `ToolError` says. */
function attempt<T>(name: string, read: () => T): T {
  try {
    return read();
  } catch (error) {
    throw error instanceof ToolError ? error : unreadable(name, error);
  }
}
