import { createRuntime } from "../../index.ts";
import { parseJson } from "../../util/json.ts";
import { EXIT, type Flags, usage } from "./flags.ts";
import { withStoreThatExists } from "./launch.ts";
import { resumeIfAble } from "./requests.ts";
import { printJson, say } from "./terminal.ts";

/** `stepwell signal`. */
export async function sendSignal([name = "", text]: string[], flags: Flags): Promise<number> {
  const json = text === undefined ? null : parseJson(text);
  if (json === undefined && /^\s*[[{]/.test(String(text)))
    throw usage("The payload looks like JSON, but is not valid JSON.");
  // A signal in a new store would be kept where no run looks for it.
  return withStoreThatExists(flags, async (store) => {
    const runtime = await createRuntime({ store });
    const options = {
      key: flags.key,
      keepFor: flags.keepFor,
      tenantId: flags.tenant,
      userId: flags.user,
      threadId: flags.thread,
    };
    const result = await runtime.signal(name, json === undefined ? text : json, options);
    if (result.status === "delivered") return resumeIfAble(store, String(result.runId), flags, "signal");
    if (flags.json) printJson(result);
    say(
      result.status === "repeat"
        ? "A signal with that name and key was already received. Nothing was changed."
        : `No run is waiting for that signal. The signal is kept for ${flags.keepFor ?? "7 days"}.`,
    );
    return EXIT.done;
  });
}
