// How long an empty job takes in each sandbox, from the call to its result.
import assert from "node:assert/strict";
import { bubblewrap, quickjs } from "stepwell/toolkits";
import { median, report } from "../support.js";

for (const [name, sandbox, language, code] of [
  ["QuickJS", quickjs(), "javascript", "return 1"],
  ["bubblewrap", await bubblewrap(), "shell", "echo 1"],
]) {
  const times = [];
  for (let round = 0; round < 21; round++) {
    const start = performance.now();
    assert.equal((await sandbox.run({ language, code })).stdout, "1\n");
    times.push(performance.now() - start);
  }
  report(`${name}: a job`, median(times), "ms", 50);
  report(`${name}: a process's first`, times[0], "ms");
}
