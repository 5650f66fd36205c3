import { execFileSync } from "node:child_process";
import { existsSync, mkdirSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { ROOT } from "../support/project.ts";

const COMMIT = "16a6f11";

/** The folder of the previous release, with its own dependencies. It is built from the git history on first use. */
export function previousRelease() {
  const dir = join(tmpdir(), `stepwell-release-${COMMIT}`);
  if (existsSync(join(dir, "dist/index.js"))) return dir;
  rmSync(dir, { recursive: true, force: true });
  mkdirSync(dir, { recursive: true });
  execFileSync("tar", ["-x"], {
    cwd: dir,
    input: execFileSync("git", ["archive", COMMIT], { cwd: ROOT, maxBuffer: 1e9 }),
  });
  execFileSync("npm", ["ci", "--ignore-scripts", "--no-audit"], { cwd: dir });
  execFileSync("npx", ["--no", "--", "rolldown", "-c"], { cwd: dir });
  return dir;
}
