// The agent of `stepwell chat` when no file is given: the file tools, a shell, and what the project says about itself.

import { lstatSync, realpathSync, statSync } from "node:fs";
import { join, relative } from "node:path";
import { Folder } from "../../features/toolkits/folder.ts";
import { calculator, shell, skills, workspace } from "../../features/toolkits/index.ts";
import { isInside, lineage } from "../../features/toolkits/paths.ts";
import { shownRootOf } from "../../features/toolkits/sandbox/shell/project-mounts.ts";
import { readText } from "../../features/toolkits/text-file.ts";
import { agent, type Middleware, type Runnable } from "../../index.ts";
import { codeOf, messageOf } from "../../util/errors.ts";
import { oneLine, paint } from "./terminal.ts";

/** What the command line lets the shell do. */
export interface ShellFlags {
  allowCommands?: boolean;
  allowNetwork?: boolean;
  mount?: string[];
}

type Warn = (message: string) => void;

const INSTRUCTIONS = `You are an assistant that works in the user's current folder, which is often a software project.
Read the files that matter before you answer or change anything. If you do not know which files, list or search them.
Change files only when the task needs it. Use edit_file or write_file for that, so that the user can review a diff.
If you have a shell, check your work with the project's own tests. Use the calculator for arithmetic.
If the user denies a call, do not try to get the same result in another way.
Answer briefly in Markdown, from what the tools returned. Say what you changed, and what you did not check.`;

const SKILL_FOLDERS = [".agents/skills", ".claude/skills", "skills"];
/** How many characters of one AGENTS.md the model gets. */
const MAX_GUIDE = 32_000;
/** Work on code takes many more turns than a question does. */
const MAX_TURNS = 200;

/** Builds the assistant for the current folder. `report` gets the lines that say what it has found there. */
export async function chatAssistant(
  flags: ShellFlags & { allowWrites?: boolean },
  report: (line: string) => void,
): Promise<Runnable> {
  const warn = (message: string) => report(paint("yellow", `! ${oneLine(message, 800)}`));
  const here = realpathSync(".");
  const root = shownRootOf(here);
  const folders = lineage(here).filter((folder) => isInside(folder, root));
  const guides = readGuides(folders, warn).map(({ name }) => name);
  if (guides.length > 0) report(paint("dim", oneLine(`Instructions: ${guides.join(", ")}`, 500)));
  const found = await findSkills(folders, warn);
  if (found?.names.length) report(paint("dim", oneLine(`Skills: ${found.names.join(", ")}`, 500)));
  const sandboxed = await shellIfAvailable(flags, warn);
  if (sandboxed) {
    const approval = flags.allowCommands ? "commands run without asking" : "each command needs approval";
    report(paint("dim", `Shell: sandboxed, network ${flags.allowNetwork ? "on" : "off"}, ${approval}`));
  }
  return agent({
    name: "assistant",
    // They are read for each message, so that an edit takes effect without a restart.
    instructions: () =>
      [
        INSTRUCTIONS,
        ...readGuides(folders, () => {}).map(
          ({ name, text }) => `The project's instructions, from ${name}:\n\n${text}`,
        ),
      ].join("\n\n"),
    tools: { ...workspace({ needsApproval: !flags.allowWrites }), calculate: calculator },
    middleware: [sandboxed ?? [], found ?? []].flat(),
    limits: { turns: MAX_TURNS },
  });
}

/** The shell, or else nothing and a line that says why. There is no shell without the sandbox. */
export async function shellIfAvailable(flags: ShellFlags, warn: Warn): Promise<Middleware | undefined> {
  try {
    return await shell({ needsApproval: !flags.allowCommands, network: flags.allowNetwork, mounts: flags.mount });
  } catch (error) {
    if (codeOf(error) !== "sandbox_unavailable") throw error;
    return void warn(`No shell: ${messageOf(error)}`);
  }
}

/** The `AGENTS.md` of some folders, which are given from the current one up. The nearest file comes last. */
function readGuides(folders: string[], onProblem: Warn): { name: string; text: string }[] {
  const [here = "", root = ""] = [folders[0], folders.at(-1)];
  return folders.toReversed().flatMap((folder) => {
    const file = join(folder, "AGENTS.md");
    if (!lstatSync(file, { throwIfNoEntry: false })) return [];
    const name = relative(here, file);
    try {
      // A link to a secret, or to a file outside the project, must not reach the model.
      const { text } = readText(new Folder(root).find(relative(root, file)), name);
      if (text.length > MAX_GUIDE) onProblem(`Only the first ${MAX_GUIDE} characters of ${name} are used.`);
      return text.trim() ? { name, text: text.slice(0, MAX_GUIDE).trim().toWellFormed() } : [];
    } catch (error) {
      onProblem(`${name} is not used. ${messageOf(error)}`);
      return [];
    }
  });
}

async function findSkills(folders: string[], warn: Warn) {
  const paths = folders.flatMap((folder) => SKILL_FOLDERS.map((name) => join(folder, name)));
  const folder = [...new Set(paths.filter(isFolder).map((path) => realpathSync(path)))];
  try {
    return await skills({ folder, onError: ({ message }) => warn(message) });
  } catch (error) {
    // An error without a cause only says that there are no skills, as in a folder of source code with that name.
    if (codeOf(error) !== "skill_invalid" || (error as Error).cause) warn(messageOf(error));
    return undefined;
  }
}

function isFolder(path: string): boolean {
  try {
    return statSync(path).isDirectory();
  } catch {
    return false;
  }
}
