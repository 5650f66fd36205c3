import { existsSync, statSync } from "node:fs";
import { requireDefinition } from "../../core/call/definition.ts";
import type { RunHeader } from "../../core/journal/events.ts";
import type { Store } from "../../core/journal/store.ts";
import { RunView } from "../../core/thread/view.ts";
import {
  headerOf,
  pathsWithin,
  type Recording,
  readRecording,
  record,
  subjectOf,
  toFile,
} from "../../features/replay/recording.ts";
import { replayed } from "../../features/replay/replay.ts";
import { saveFile } from "../../util/files/save.ts";
import { counted, describeTime } from "../../util/format.ts";
import { checkOverwrite, EXIT, type Flags, nextCommand, quote } from "./flags.ts";
import { type Launch, resolveId, withAgentsOf, withExistingStore } from "./launch.ts";
import { oneLine, paint, print, printDiff, printJson, say } from "./terminal.ts";

/** `stepwell show --export`. Without a file's name it prints, unless that would go to the screen. */
export async function exportRun(store: Store, runId: string, flags: Flags): Promise<number> {
  const text = toFile(await record(store, runId));
  const file = typeof flags.export === "string" ? flags.export : process.stdout.isTTY ? `run-${runId}.json` : undefined;
  if (file === undefined) process.stdout.write(text);
  else {
    checkOverwrite(file, "recording");
    saveFile(file, text);
    say(`The run is in ${file}. Values that look like secrets were removed. Read the file before you share it.`);
    say(`To replay it: ${nextCommand(`replay ${quote(file)}`, flags)}`);
  }
  return EXIT.done;
}

/** `stepwell replay`. */
export function replay([target = ""]: string[], flags: Flags): Promise<number> {
  const isFile = statSync(target, { throwIfNoEntry: false })?.isFile() || /[./\\]/.test(target);
  return withExistingStore(flags, async (store) => {
    const recording = isFile ? await readRecording(target) : await record(store, await resolveId(store, "run", target));
    const header = {
      ...headerOf(recording),
      hasDeps: undefined,
      needs: undefined,
      launch: launchOf(recording, isFile),
    };
    return withAgentsOf(
      header as RunHeader,
      store,
      { ...flags, isOffline: !flags.model && !flags.baseUrl },
      async (loaded) => {
        const start = performance.now();
        const { run, divergence } = await replayed(recording, requireDefinition(loaded.agent), { model: loaded.model });
        const view = new RunView(subjectOf(recording));
        if (flags.json) printJson({ run, divergence: divergence ?? null });
        else if (divergence) {
          print(`${paint("bold", oneLine(divergence.path, 300), process.stdout)}: ${divergence.what}`);
          printDiff(divergence.diff);
        } else if (loaded.model) print(oneLine(run.text, 10_000));
        const turns = view.ended("model").length;
        const verdict = divergence ? paint("red", "diverged") : paint("green", loaded.model ? run.status : "the same");
        say(
          `${verdict}${paint("dim", ` · run ${oneLine(view.id, 40)} · ${counted(turns, "recorded turn")} · ${describeTime(performance.now() - start)}`)}`,
        );
        return divergence ? EXIT.failed : EXIT.done;
      },
    );
  });
}

/** Where the code is. A file may come from anyone, so it can only name code in this folder. No model is taken from it. */
function launchOf(recording: Recording, isFile: boolean): Launch | undefined {
  const recorded = headerOf(recording).launch as Launch | undefined;
  if (!recorded) return undefined;
  const { model: _model, baseUrl: _url, price: _price, ...launch } = recorded;
  if (!isFile) return launch;
  const paths = pathsWithin(process.cwd(), launch);
  if (launch.file && !(paths.file && existsSync(paths.file))) return undefined;
  return { ...paths, allowWrites: launch.allowWrites === true, cwd: process.cwd() };
}
