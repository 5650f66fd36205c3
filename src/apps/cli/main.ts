#!/usr/bin/env node
import module from "node:module";
import { messageOf } from "../../util/errors.ts";
import { loadEnvFile } from "./env-file.ts";

// A reader that closes the pipe early, such as `head`, is not an error.
for (const stream of [process.stdout, process.stderr]) {
  stream.on("error", (error: NodeJS.ErrnoException) => {
    if (error.code !== "EPIPE") throw error;
  });
}

// The next command then starts without compiling again. Before Node 22 there is no such cache.
// It comes before .env, whose TMPDIR could otherwise name a folder with compiled code of its own.
(module as { enableCompileCache?(): unknown }).enableCompileCache?.();

try {
  Object.assign(process.env, loadEnvFile());
} catch (error) {
  // Going on could put runs in the wrong store.
  console.error(`error: ${messageOf(error)}`);
  process.exit(1);
}

// Modules read variables as they load, so they come after .env.
const { main } = await import("./program.ts");
const status = await main(process.argv.slice(2));
// An agent file may have left a connection open, which must not keep the command from ending.
await Promise.all(
  [process.stdout, process.stderr].map((stream) => new Promise((flushed) => stream.write("", flushed))),
);
process.exit(status);
