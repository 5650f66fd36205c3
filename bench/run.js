// Runs each case in a fresh process. Usage: npm run bench -- [case] [part]
import { spawnSync } from "node:child_process";
import { readdirSync } from "node:fs";
import { cpus } from "node:os";
import { fileURLToPath } from "node:url";

const folder = fileURLToPath(new URL("cases/", import.meta.url));
console.log(`Node ${process.versions.node}, ${cpus().length} cores of ${cpus()[0]?.model}`);
for (const name of readdirSync(folder).filter((name) => name.startsWith(process.argv[2] ?? ""))) {
  console.log(`\n${name.replace(".js", "")}`);
  const { status } = spawnSync(process.execPath, ["--expose-gc", folder + name, ...process.argv.slice(3)], {
    stdio: "inherit",
  });
  if (status !== 0) process.exitCode = 1;
}
