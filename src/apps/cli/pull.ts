import { engineInstalled, pull as pullModel } from "../../adapters/local/index.ts";
import { StepwellError } from "../../util/errors.ts";
import { DEFAULT_STORE, EXIT, nextCommand, quote, usage } from "./flags.ts";
import { Prompt } from "./prompt.ts";
import { isInteractive, print } from "./terminal.ts";

/** `stepwell pull`. */
export async function pull([name = "local"]: string[]): Promise<number> {
  if (!/^local(\/|$)/.test(name))
    throw usage(`Only a local model can be pulled: "local", or "local/hf:<owner>/<repo>". Not "${name}".`);
  print((await pullModel(name)).path);
  return EXIT.done;
}

/** Makes sure that the local engine is there, and asks before installing it. */
export async function offerEngine(name: string): Promise<void> {
  if (await engineInstalled()) return;
  const reply =
    isInteractive() &&
    (await new Prompt("The local model needs an engine and about 2 GB of weights. Fetch them now? [Y/n] ").answer);
  if (typeof reply === "string" && /^(y|yes|)$/i.test(reply)) return void (await pullModel(name));
  const command = nextCommand(name === "local" ? "pull" : `pull ${quote(name)}`, { store: DEFAULT_STORE });
  throw new StepwellError(
    "engine_missing",
    `The local model's engine is not installed. Run "${command}", or set an API key such as ANTHROPIC_API_KEY.`,
  );
}
