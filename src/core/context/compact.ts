import type { Outcome } from "../../util/errors.ts";
import { StepwellError, toError, toFailure } from "../../util/errors.ts";
import { clip } from "../../util/text.ts";
import type { Scope } from "../engine/scope.ts";
import type { ModelClient } from "../model/client.ts";
import type { Reply } from "../model/messages.ts";
import { callsOf, textOf } from "../model/messages.ts";
import type { Model } from "../model/model.ts";
import type { ThreadLoader } from "../thread/loader.ts";
import type { Prompt } from "../thread/prompt.ts";
import type { Steps } from "../thread/records.ts";
import { settle } from "../thread/records.ts";
import { lengthWithin, tokensIn } from "../thread/tokens.ts";
import type { Transcript } from "../thread/transcript.ts";
import type { Compaction, CompactionMeta, SummaryInput } from "../thread/values.ts";
import { lastTurns } from "./budget.ts";
import type { TokenEstimator } from "./estimator.ts";
import { promptRoom } from "./estimator.ts";
import { splitQuotes } from "./excerpts.ts";
import type { ContextOptions } from "./options.ts";
import { planClearing, planDropping } from "./plan.ts";

/** Clearing is enough if it leaves this share of the free room in use, or little more than the last turn, which stays anyway. */
const ENOUGH = 0.4;
/** Each attempt at a summary has the model's own retries. */
const ATTEMPTS = 2;

/** The agent whose prompt is compacted. */
export interface Compactor {
  transcript: Transcript;
  frame: { loader: ThreadLoader };
  agent: {
    context: ContextOptions;
    prompts: Record<"summaryHeading" | "dropped", (canSearch: boolean) => string> & {
      summarise(words: number): string;
    };
  };
  /** The model for a summary, and the client of the one that the runtime puts in its place. A second attempt goes to the agent's own. */
  summariser(isFirstAttempt: boolean): Promise<{ model: Model; client: ModelClient }>;
  /** Sends the request for a summary as a step, whose value is what `toValue` makes of the reply. */
  requestSummary(scope: Scope, key: string, plan: SummaryPlan): Promise<Outcome>;
}

/** A step that asks a model for a summary. */
export interface SummaryPlan {
  model: Model;
  meta: CompactionMeta;
  input: SummaryInput;
  toValue(reply: Reply): Steps["compaction"]["value"];
}

/** Makes room in one large step: by clearing old results or, if that is not enough, by summarising old turns. */
export async function compact(
  self: Compactor,
  scope: Scope,
  estimator: TokenEstimator,
  canSearch: boolean,
): Promise<void> {
  const { agent, transcript } = self;
  const { prompt } = transcript;
  const { excess, used, scale, caution, room: whole } = estimator.measure();
  const room = Math.max(whole - caution, whole * Math.min(1, scale));
  const isDropping = agent.context.compaction === "drop";
  const nextKey = () => `compact/${outcomesOf(scope).length + 1}`;
  const failures = () => outcomesOf(scope).flatMap(({ error }) => error ?? []);
  const before = Math.round(used * scale);
  const record = (how: "clear" | "drop", compaction: Compaction) =>
    settle(scope, nextKey(), { kind: "compaction", meta: { how, before } }, { ...compaction, scale });

  const clearing = planClearing(transcript, room);
  const [free, lastTurn] = [prompt.free(room), prompt.tokens(lastTurns(transcript, 0))];
  const enough = Math.min(Math.max(ENOUGH * free, lastTurn + free / 5), 0.6 * free);
  if (!isDropping && clearing.size + excess <= room - free + enough) return record("clear", clearing.compaction);

  await self.frame.loader.originals();
  const plan = planDropping(transcript, room, { isDropping, dropsFiles: excess > room / 10 });
  if (!plan) throw estimator.overflow("The pinned facts fill the context budget. Pin less, or raise context.budget.");
  const { compaction, summary: allowed, excerptsWith } = plan;
  const [heading, gap] = [agent.prompts.summaryHeading(canSearch), agent.prompts.dropped(canSearch)];
  const size = allowed - tokensIn(heading);
  const dropped = prompt.slots
    .slice(0, compaction.from)
    .some(({ source }) => source === "model" || source === "summary");
  if (isDropping || !dropped || size < 20)
    return record("drop", withoutSummary(prompt, compaction, allowed, dropped ? gap : undefined));

  while (failures().length < ATTEMPTS) {
    const failed = failures().length;
    const { model, client } = await self.summariser(failed === 0);
    const instructions = agent.prompts.summarise(Math.round(0.6 * size));
    // The second attempt has half as much to read.
    const tokens = Math.floor(Math.min(room, 0.8 * promptRoom(client) - tokensIn(instructions)) / 2 ** failed);
    const { error } = await self.requestSummary(scope, nextKey(), {
      model,
      meta: { how: "summary", before, model: client.model.name },
      input: { instructions, end: compaction.from, tokens, results: Math.floor(tokens / 8) },
      toValue({ content, finishReason }) {
        const reply = textOf(content).trim();
        if (!reply || finishReason === "refusal" || callsOf(content).length > 0)
          throw new StepwellError("empty_answer", `${client.model.name} wrote no summary.`);
        const { summary: text, quotes } = splitQuotes(reply);
        const excerpts = quotes.length > 0 ? excerptsWith(quotes) : compaction.excerpts;
        if (!text) return { ...withoutSummary(prompt, compaction, allowed, gap), excerpts, scale };
        const summary = `${heading}\n${clip(text, Math.max(1, lengthWithin(text, size)))}`;
        return { ...compaction, excerpts, summary, scale };
      },
    });
    if (!error) return;
  }
  // A failed summary replaces nothing. Old turns are dropped without one only if a whole run has already failed for it.
  if (clearing.size + excess <= 0.95 * room) return record("clear", clearing.compaction);
  if (transcript.isStuck) return record("drop", withoutSummary(prompt, compaction, allowed, gap));
  const { message } = estimator.overflow(`The conversation could not be summarized: ${failures().at(-1)?.message}`);
  throw toError({ ...toFailure(new StepwellError("summary_failed", message)), path: failures()[0]?.path });
}

/** The compactions that this turn has made or attempted, over all restarts. */
function outcomesOf(scope: Scope, count = 1): Outcome[] {
  const outcome = scope.lookUp(`compact/${count}`)?.outcome;
  return outcome ? [outcome, ...outcomesOf(scope, count + 1)] : [];
}

/** Any earlier summary stays if it fits, as it is all that is left of what it covers. */
function withoutSummary(
  prompt: Prompt,
  compaction: Compaction & { from: number },
  allowed: number,
  gap: string | undefined,
): Compaction {
  const earlier = prompt.slots.findIndex(({ source }, position) => source === "summary" && position < compaction.from);
  const text = textOf(prompt.messages[earlier]?.content ?? []);
  return { ...compaction, summary: text && tokensIn(text) <= allowed ? text : gap };
}
