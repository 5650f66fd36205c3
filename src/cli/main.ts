#!/usr/bin/env node
import { main } from "./program.ts";

// A reader that has had enough, such as `head`, is no error.
for (const stream of [process.stdout, process.stderr]) {
  stream.on("error", (error: NodeJS.ErrnoException) => {
    if (error.code !== "EPIPE") throw error;
  });
}

const status = await main(process.argv.slice(2));
// An agent file may have left a connection open, which must not keep the command from ending.
await Promise.all(
  [process.stdout, process.stderr].map((stream) => new Promise((flushed) => stream.write("", flushed))),
);
process.exit(status);
