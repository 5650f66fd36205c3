import { dirname, join } from "node:path";
import { StepwellError } from "../../../util/errors.ts";
import { cacheFolder } from "../host.ts";
import { withLock } from "../lock.ts";
import { say } from "../progress.ts";
import type { Source } from "../source.ts";
import { explainDiskError, sizeOf } from "./disk.ts";
import { download } from "./download.ts";
import { Hub, type HubFile } from "./hub.ts";
import { importModel } from "./import.ts";

/** The default model: a ready file, and the publisher's own weights for where that is refused. */
export const DEFAULT_WEIGHTS = {
  ready: {
    repo: "ggml-org/SmolLM3-3B-GGUF",
    revision: "4965cb60b150737b68a0408c36aeefb65078f894",
    name: "SmolLM3-Q4_K_M.gguf",
    size: 1_915_305_312,
    sha256: "8334b850b7bd46238c16b0c550df2138f0889bf433809008cc17a8b05761863e",
  },
  original: { repo: "HuggingFaceTB/SmolLM3-3B", revision: "fcdab600285a1a9288ed2b08a38e2499bb9cca79" },
};

/** Quantisations, the best for a CPU first. */
const PREFERRED = ["Q4_K_M", "Q4_0", "Q4_K", "Q5_K", "Q6_K", "Q8_0"];

/** The path of a model's GGUF file, fetched first if need be. Once it is there, the network is not touched. */
export async function ensureWeights(source: Source, signal?: AbortSignal, pinned = DEFAULT_WEIGHTS): Promise<string> {
  signal?.throwIfAborted();
  if (source.kind === "file") {
    if (await sizeOf(source.path)) return source.path;
    throw new StepwellError("model_not_found", `There is no model at ${source.path}. Check the path.`, {
      value: source.path,
    });
  }
  const hub = new Hub(signal);
  if (source.kind === "hub") {
    const path = cachePath(source.repo, source.file);
    return fetchOnce([path], signal, () => fetchNamed(hub, source.repo, source.file, path));
  }
  const { ready, original } = pinned;
  const [downloaded, imported] = [cachePath(ready.repo, ready.name), cachePath(original.repo)];
  return fetchOnce([downloaded, imported], signal, async () => {
    try {
      await download(hub, ready, downloaded);
    } catch (error) {
      const status = error instanceof StepwellError && error.code === "download_refused" && error.value;
      if (status !== 403 && status !== 404) throw error;
      say(
        `The download of the prebuilt file ${ready.name} was refused (HTTP ${status}); importing the publisher's weights instead.`,
      );
      await fetchOnce([imported], signal, async () => {
        await importModel(hub, original.repo, await hub.list(original.repo, original.revision), imported);
      });
    }
  });
}

/** The first of `paths` that exists, after running `fetch` if none did. */
async function fetchOnce(
  paths: [string, ...string[]],
  signal: AbortSignal | undefined,
  fetch: () => Promise<void>,
): Promise<string> {
  const find = async () => {
    for (const path of paths) if (await sizeOf(path)) return path;
    return undefined;
  };
  try {
    if (!(await find())) await withLock(paths[0], signal, async () => (await find()) ?? fetch());
  } catch (error) {
    signal?.throwIfAborted();
    throw explainDiskError(error, dirname(paths[0]));
  }
  return (await find()) ?? paths[0];
}

async function fetchNamed(hub: Hub, repo: string, name: string | undefined, path: string): Promise<void> {
  const files = await hub.list(repo);
  const ready = files.filter((file) => /\.gguf$/i.test(file.name) && !/mmproj|-\d+-of-\d+\./i.test(file.name));
  if (!name && ready.length === 0) return importModel(hub, repo, files, path);
  const file = name ? ready.find((candidate) => candidate.name === name) : best(ready);
  if (file) return download(hub, file, path);
  const choices = ready.map((candidate) => candidate.name).join(", ");
  const advice = choices ? `Choose one of ${choices}.` : `Try local/hf:${repo}, which imports its safetensors.`;
  throw new StepwellError("model_not_found", `${repo} has no single-file model ${name}. ${advice}`, { value: name });
}

function best(files: HubFile[]): HubFile | undefined {
  const bySize = files.toSorted((a, b) => a.size - b.size);
  return PREFERRED.flatMap((tag) => bySize.filter(({ name }) => name.toUpperCase().includes(tag)))[0] ?? bySize[0];
}

function cachePath(repo: string, file?: string): string {
  return join(cacheFolder(), "models", file ? join(repo, file) : `${repo}.gguf`);
}
