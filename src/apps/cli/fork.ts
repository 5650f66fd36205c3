import { statSync } from "node:fs";
import { readHeader } from "../../core/journal/store.ts";
import { readText } from "../../util/files/records.ts";
import { parseJson } from "../../util/json.ts";
import { type Flags, usage } from "./flags.ts";
import { follow, statusOf } from "./follow.ts";
import { resolveId, withAgentsOf, withExistingStore } from "./launch.ts";
import { inputOf } from "./run.ts";
import { paint, say } from "./terminal.ts";

/** `stepwell fork`. */
export function fork([prefix = "", message]: string[], flags: Flags): Promise<number> {
  const { turn, liveWrites } = flags;
  const instructions = flags.instructions === undefined ? undefined : instructionsOf(flags.instructions);
  const results = flags.result && Object.fromEntries(flags.result.map(resultOf));
  return withExistingStore(flags, async (store) => {
    const runId = await resolveId(store, "run", prefix);
    const header = await readHeader(store, runId);
    return withAgentsOf(header, store, flags, async (loaded) => {
      const { runtime, agent, launch } = loaded;
      if (!liveWrites) say(paint("dim", "A fork does not execute writes. Add --live-writes to execute them."));
      const input = message === undefined ? undefined : inputOf(agent, message);
      const options = { turn, instructions, results, input, liveWrites, launch };
      return statusOf(await follow(loaded, flags, (signal) => runtime.forkStream(runId, { ...options, signal })));
    });
  });
}

/** The instructions, given either as text or as the name of a file. */
function instructionsOf(given: string): string {
  if (!/^\S{1,250}\.(md|txt)$/i.test(given)) return given;
  if (!statSync(given, { throwIfNoEntry: false })) throw usage(`There is no file ${given}.`);
  return readText(given).trim();
}

function resultOf(given: string): [string, unknown] {
  const [, name, value] = /^([\w-]+)=(.*)$/s.exec(given) ?? [];
  if (name === undefined || value === undefined)
    throw usage(`--result takes a tool's name and its result, as in --result 'lookup={"total": 5}'.`);
  const parsed = parseJson(value);
  if (parsed === undefined && /^\s*[[{]/.test(value)) throw usage(`The result for ${name} is not valid JSON.`);
  return [name, parsed === undefined ? value : parsed];
}
