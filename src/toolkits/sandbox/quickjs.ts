import { randomInt } from "node:crypto";
import { checkOptions } from "../../agent/checks.ts";
import { checkJob, readLimits, type Sandbox, type SandboxLimits, unavailable } from "./sandbox.ts";
import { resultOf, SCRIPT_LIMITS, ScriptRun } from "./script.ts";

/** JavaScript in WebAssembly, with no files, network, processes or timers. It works wherever Node does. */
export function quickjs(options: { limits?: SandboxLimits } = {}): Sandbox {
  checkOptions(options, ["limits"], "quickjs()");
  const limits = readLimits(options.limits ?? {}, SCRIPT_LIMITS, "quickjs()");
  const languages = ["javascript"];
  return {
    languages,
    reach: { network: false, files: false },
    description: "It has no modules, files or network. Use console.log, or return a value.",
    async run(job) {
      const { code, files = {}, signal } = job;
      checkJob({ languages }, job);
      if (Object.keys(files).length > 0)
        throw unavailable("QuickJS has no files. Put the data in the code, or use bubblewrap().");
      signal?.throwIfAborted();
      const script = new ScriptRun({ code, seed: randomInt(2 ** 31), at: Date.now(), hasTools: false, limits });
      const abort = () => script.close(signal?.reason);
      signal?.addEventListener("abort", abort);
      try {
        return resultOf(await script.start());
      } finally {
        signal?.removeEventListener("abort", abort);
        script.close();
      }
    },
  };
}
