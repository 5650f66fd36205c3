import type { Agent, ToolEntry, Toolset } from "../../extend.ts";
import type { Model } from "../../index.ts";
import { isCommon, termsOf } from "../../util/search/terms.ts";

import type { Finding } from "./finding.ts";

/** Words that could describe any tool. */
const FILLER = new Set(
  termsOf("tool function helper thing stuff data info information use useful handle process various get do"),
);
/** Two tools overlap if this share of their words is the same. */
const OVERLAP = 0.7;
const MAX_OVERLAPS = 10;
const ACTING =
  /^(create|delete|remove|update|write|send|pay|refund|charge|cancel|deploy|insert|drop|transfer)(?![a-z])/;
const STOPPING =
  /\b(stop|until|finish\w*|done|complete[ds]?|give up|at most|no more than|(once|when|as soon as) you|then (answer|reply|say|tell|report)|end (with|the|your|by))\b/i;

const warning = (code: string, message: string): Finding => ({ level: "warning", code, message });

const wordsOf = (text: string) => new Set(termsOf(text).filter((term) => !isCommon(term) && !FILLER.has(term)));

/** What makes tools hard to choose between, or unsafe to repeat. A tool that no model reads of needs no description. */
export function lintTools(tools: Toolset, areShown: boolean): Finding[] {
  const entries = tools.names
    .map((name) => tools.get(name) as ToolEntry)
    .filter(({ tool }) => !("id" in tool && tool.id));
  const described = entries.filter(({ tool }) => areShown && typeof tool.description !== "function");
  return [...described.flatMap(vagueness), ...overlaps(described), ...entries.flatMap(effects)];
}

function vagueness({ name, tool: { description = "" } }: ToolEntry): Finding[] {
  const [named, words] = [wordsOf(name), [...wordsOf(description)]];
  if (words.length >= 3 || words.filter((word) => !named.has(word)).length >= 2) return [];
  const fault = description.trim() ? `is described only as ${JSON.stringify(description)}` : "has no description";
  return [warning("vague_tool", `${name} ${fault}. Say what it does, and when to use it.`)];
}

function overlaps(entries: ToolEntry[]): Finding[] {
  const all = entries.map(({ name, tool }) => ({ name, words: wordsOf(tool.description ?? "") }));
  const found: Finding[] = [];
  for (const [index, a] of all.entries()) {
    for (const b of all.slice(index + 1)) {
      const shared = [...a.words].filter((word) => b.words.has(word)).length;
      if (shared / (a.words.size + b.words.size - shared) >= OVERLAP && found.length < MAX_OVERLAPS)
        found.push(
          warning("overlapping_tools", `${a.name} and ${b.name} have similar descriptions. Say when to use which.`),
        );
    }
  }
  return found;
}

function effects({ name, tool, isRunnable }: ToolEntry): Finding[] {
  if (isRunnable || !tool.execute) return [];
  if (tool.effect === undefined)
    return [
      warning(
        "undeclared_effect",
        `${name} declares no effect, so it counts as a write. Set effect to "read", "idempotent" or "write".`,
      ),
    ];
  const isDoubtful = tool.effect === "read" && ACTING.test(name) && !/^transfer_to/.test(name);
  return isDoubtful
    ? [
        warning(
          "doubtful_effect",
          `${name} is declared "read", so it is run again after a crash. Does it really change nothing?`,
        ),
      ]
    : [];
}

/** A model that can become another with no deploy. */
export function lintModel(model: Model | undefined): Finding[] {
  if (!model)
    return [warning("unpinned_model", "The agent names no model, so its model depends on the API keys that are set.")];
  const { name } = model;
  if (/latest/.test(name) || /^ollama\/[^:]*$/.test(name))
    return [
      warning(
        "unpinned_model",
        `${name} is an alias for the newest version, which can change. Name a specific version.`,
      ),
    ];
  const mayMove =
    /^(openai|anthropic|google|mistral|xai|deepseek)\b/.test(name) && !/\d{4}|\d\d-\d\d|-\d{3}$/.test(name);
  const message = `${name} has no date in its name. If its provider has dated snapshots of it, name one.`;
  return mayMove ? [{ level: "note", code: "unpinned_model", message }] : [];
}

/** An agent that can continue calling tools, and is nowhere told when not to. Only English is understood. */
export function lintStop({ tools, stopWhen, output }: Agent, instructions: string): Finding[] {
  if (tools.names.length === 0 || stopWhen.length > 0 || output || STOPPING.test(instructions)) return [];
  return [
    warning(
      "no_stop_condition",
      "The agent's instructions do not say when to stop. Say when the task is done, or set stopWhen.",
    ),
  ];
}
