import { stat } from "node:fs/promises";
import type { Llama, LlamaContextSequence, LlamaModel } from "node-llama-cpp";
import { StepwellError } from "../../../util/errors.ts";
import { usableCores } from "../host.ts";
import type { Source } from "../source.ts";
import type { LocalCallOptions } from "../types.ts";
import { ensureWeights } from "../weights/index.ts";
import { ENGINE, type Engine, importEngine } from "./install.ts";
import { KvCacheStore } from "./kv-cache.ts";
import { Queue } from "./queue.ts";
import { type Template, templateFor } from "./template.ts";

/** The model to run, and the size of its context window. */
export interface Target {
  source: Source;
  window: number;
}

/** A model in memory, with the KV cache of its last call. */
export interface Loaded {
  engine: Engine;
  model: LlamaModel;
  sequence: LlamaContextSequence;
  template: Template;
  kvCaches: KvCacheStore;
  /** The window that was asked for, or the model's own if that is smaller. */
  window: number;
}

/** More than the KV cache of a model that a CPU can run takes for one token. */
const BYTES_PER_TOKEN = 200_000;

// A model takes gigabytes and every core, so a process holds one, and calls take turns.
const queue = new Queue();
let llama: Llama | undefined;
let resident: (Omit<Loaded, "window"> & { path: string }) | undefined;

/** Runs `work` with the model to itself, fetching and loading it first if need be. */
export function withModel<T>(target: Target, call: LocalCallOptions, work: (loaded: Loaded) => Promise<T>): Promise<T> {
  if (queue.busy) call.onProgress?.({ phase: "queue" });
  return queue.run(call.abortSignal, async () => work(await load(target, call)));
}

async function load(target: Target, call: LocalCallOptions): Promise<Loaded> {
  const engine = resident?.engine ?? (await importEngine());
  const path = await ensureWeights(target.source, call.abortSignal);
  const windowOf = (model: LlamaModel) => Math.min(target.window, model.trainContextSize);
  if (resident?.path === path && resident.sequence.contextSize > windowOf(resident.model)) {
    return { ...resident, window: windowOf(resident.model) };
  }

  call.onProgress?.({ phase: "load" });
  const previous = resident;
  resident = undefined;
  await previous?.model.dispose();
  llama ??= await start(engine);
  let model: LlamaModel | undefined;
  try {
    const { size, mtimeMs } = await stat(path);
    // The engine checks memory by trial loads, which take seconds. They are skipped when there is clearly enough
    // memory.
    const hasSpareMemory = !llama.gpu && process.availableMemory() > 2 * size + target.window * BYTES_PER_TOKEN;
    const unchecked = hasSpareMemory ? { ignoreMemorySafetyChecks: true } : {};
    model = await llama.loadModel({
      modelPath: path,
      ...unchecked,
      gpuLayers: hasSpareMemory ? 0 : "auto",
      loadSignal: call.abortSignal,
      onLoadProgress: (share) => call.onProgress?.({ phase: "load", done: Math.round(share * 100), total: 100 }),
    });
    // The engine silently drops old tokens when its last slot fills, so it gets one spare slot.
    const context = await model.createContext({
      contextSize: windowOf(model) + 1,
      threads: llama.maxThreads,
      ...unchecked,
    });
    const sequence = context.getSequence();
    const kvCaches = new KvCacheStore(sequence, [path, size, mtimeMs, llama.llamaCppRelease.release, llama.gpu].join());
    resident = { path, engine, model, sequence, kvCaches, template: templateFor(engine, model) };
    return { ...resident, window: windowOf(model) };
  } catch (error) {
    await model?.dispose();
    call.abortSignal?.throwIfAborted();
    const advice = model
      ? "Free some memory or set a smaller window."
      : "If the file is damaged, delete it and download it again.";
    throw new StepwellError("model_load_failed", `Could not load ${path} (${firstLine(error)}). ${advice}`, {
      value: path,
      cause: error,
    });
  }
}

async function start(engine: Engine): Promise<Llama> {
  // The engine tries its binary in a fork, which takes this process's flags. Node runs no file with `--input-type`.
  const { execArgv } = process;
  process.execArgv = execArgv.filter(
    (arg, at) => !arg.startsWith("--input-type") && execArgv[at - 1] !== "--input-type",
  );
  try {
    const started = await engine.getLlama({
      build: "never",
      skipDownload: true,
      progressLogs: false,
      logLevel: engine.LlamaLogLevel.disabled,
    });
    started.maxThreads = Math.min(usableCores(), started.cpuMathCores);
    return started;
  } catch (error) {
    throw new StepwellError(
      "engine_failed",
      `${ENGINE.name} does not start on this machine (${firstLine(error)}). Install it with its optional dependencies, or use a model server such as Ollama.`,
      { cause: error },
    );
  } finally {
    process.execArgv = execArgv;
  }
}

const firstLine = (error: unknown) => (error instanceof Error ? error.message : String(error)).split("\n")[0];
