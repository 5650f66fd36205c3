import { readFileSync } from "node:fs";
import { invalidOption, messageOf, StepwellError } from "../journal/errors.ts";
import { decodeText } from "../journal/text.ts";
import type { RunContext } from "../tool/tool.ts";
import type { Instructions } from "./options.ts";

/** Instructions whose file, if any, has been read. */
export type Loaded = string | ((ctx: RunContext) => string | PromiseLike<string>);

/** Reads a file now, so that a missing one is met when the program starts. */
export function loadInstructions(instructions: Instructions | undefined, owner: string): Loaded {
  if (instructions === undefined) return "";
  if (typeof instructions === "string" || typeof instructions === "function") return instructions;
  const file = instructions instanceof URL ? instructions : Object(instructions).file;
  if (file === undefined) {
    throw invalidOption(`The instructions of ${owner} must be text, a function or { file }.`, instructions);
  }
  try {
    return decodeText(readFileSync(file)).trim();
  } catch (cause) {
    const message = `The instructions of ${owner} cannot be read from ${file} (${messageOf(cause)}). Check the path, and save the file as UTF-8.`;
    throw new StepwellError("instructions_unreadable", message, { value: file, cause });
  }
}

/** The text of all parts, for one run. */
export async function render(parts: readonly Loaded[], ctx: RunContext): Promise<string> {
  const texts = await Promise.all(parts.map((part) => (typeof part === "string" ? part : part(ctx))));
  return texts.filter(Boolean).join("\n\n").toWellFormed();
}
