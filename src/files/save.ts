import { mkdirSync, renameSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";

/** Writes a file whole or not at all. Only its owner can read a private one, or the folders that are made for it. */
export function saveFile(file: string, text: string, { isPrivate = false } = {}): void {
  const draft = `${file}.${process.pid}`;
  mkdirSync(dirname(file), { recursive: true, mode: isPrivate ? 0o700 : 0o777 });
  writeFileSync(draft, text, { mode: isPrivate ? 0o600 : 0o666 });
  renameSync(draft, file);
}
