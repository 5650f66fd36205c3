import { invalidOption } from "../../util/errors.ts";
import { checkOptions } from "../../util/options.ts";
import type { EmbeddingModel } from "../../util/search/embedder.ts";
import type { Model } from "../model/model.ts";
import type { RunContext } from "../tool/tool.ts";
import { checkTokens } from "../tool/toolset.ts";

/** How an agent's prompt is kept small. All sizes are tokens. */
export interface ContextOptions<Deps = unknown, ModelGiven = Model, EmbedderGiven = EmbeddingModel> {
  /**
   * The maximum size of a prompt. Default 60,000, or what the model's window allows. `Infinity` turns compaction off.
   */
  budget?: number;
  /** The maximum size of each part of the prompt. `results` applies to all tool results of one turn together. */
  caps?: { instructions?: number; tools?: number; memory?: number; history?: number; results?: number };
  /**
   * The maximum size of a tool result in the prompt. A longer result is stored in full, and the model gets its start,
   * its end and a handle to read the rest. Default 2,000.
   */
  resultTokens?: number;
  /** `"drop"` drops old turns without a summary. */
  compaction?: "summary" | "drop";
  /** A cheaper model for summaries. */
  summaryModel?: ModelGiven;
  /** Facts that stay in the prompt word for word. */
  pinned?: readonly string[] | ((ctx: RunContext<Deps>) => readonly string[] | PromiseLike<readonly string[]>);
  /**
   * Whether the agent can keep a scratchpad and notes. By default an agent with tools can, unless its model is local.
   */
  notes?: boolean;
  /** Whether the agent can keep a to-do list. Default false. */
  todos?: boolean;
  /**
   * With more than `over` tools (default 40), the model searches for them, with semantic search if there is an
   * `embedder`.
   */
  toolSearch?: { over?: number; embedder?: EmbedderGiven };
}

const NAMES = [
  "budget",
  "caps",
  "resultTokens",
  "compaction",
  "summaryModel",
  "pinned",
  "notes",
  "todos",
  "toolSearch",
];

/** Refuses what would only fail in the middle of a long run. */
export function checkContext(context: ContextOptions, owner: string): void {
  checkOptions(context, NAMES, `the context of ${owner}`);
  const { budget, resultTokens, caps = {}, compaction, toolSearch = {}, pinned = [] } = context;
  checkOptions(caps, ["instructions", "tools", "memory", "history", "results"], `the context.caps of ${owner}`);
  checkOptions(toolSearch, ["over", "embedder"], `the context.toolSearch of ${owner}`);
  for (const [name, value] of Object.entries({ budget, resultTokens, ...caps }))
    checkTokens(value, `${name} in the context of ${owner}`);
  if (!((toolSearch.over ?? 0) >= 0))
    throw invalidOption(`The toolSearch.over of ${owner} must be a number of tools.`, toolSearch.over);
  if (!["summary", "drop", undefined].includes(compaction))
    throw invalidOption(`The compaction of ${owner} must be "summary" or "drop".`, compaction);
  if (typeof pinned !== "function" && !(Array.isArray(pinned) && pinned.every((fact) => typeof fact === "string")))
    throw invalidOption(
      `The pinned facts of ${owner} must be a list of strings, or a function that returns one.`,
      pinned,
    );
}
