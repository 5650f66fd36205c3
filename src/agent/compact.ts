import { lastTurns } from "../context/clear.ts";
import { planClearing, planDropping } from "../context/plan.ts";
import type { Compaction } from "../context/prompt.ts";
import { type Brief, summaryRequest } from "../context/summary.ts";
import { lengthWithin, tokensIn } from "../context/tokens.ts";
import type { Transcript } from "../context/transcript.ts";
import type { Scope } from "../engine/scope.ts";
import type { Attempt } from "../engine/step.ts";
import { StepwellError, toError, toFailure } from "../journal/errors.ts";
import type { Outcome } from "../journal/events.ts";
import { clip } from "../journal/text.ts";
import { callsOf, textOf } from "../model/messages.ts";
import type { Activation } from "./activation.ts";
import { type Gauge, promptRoom } from "./gauge.ts";
import { send } from "./send.ts";

/** Clearing is enough if it leaves this share of the free room in use, or little more than the last turn, which stays anyway. */
const ENOUGH = 0.4;
/** Each attempt at a summary has the model's own retries. */
const ATTEMPTS = 2;

/** Makes room in one large step: by clearing old results or, if that is not enough, by summarising old turns. */
export async function compact(self: Activation, scope: Scope, gauge: Gauge): Promise<void> {
  const { agent, transcript } = self;
  const { excess, used, scale, caution } = gauge;
  const room = Math.max(gauge.room - caution, gauge.room * Math.min(1, scale));
  const isDropping = agent.context.compaction === "drop";
  const nextKey = () => `compact/${outcomesOf(scope).length + 1}`;
  const failures = () => outcomesOf(scope).flatMap(({ error }) => error ?? []);
  const label = (how: string) => ({ kind: "compaction", meta: { how, before: Math.round(used * scale) } });
  const settle = (how: string, compaction: Compaction) =>
    void scope.settle(nextKey(), label(how), { value: { ...compaction, scale } });

  const { takesTools } = await self.offer();
  const clearing = planClearing(transcript, room);
  const [free, lastTurn] = [transcript.prompt.free(room), transcript.prompt.tokens(lastTurns(transcript, 0))];
  const enough = Math.min(Math.max(ENOUGH * free, lastTurn + free / 5), 0.6 * free);
  if (!isDropping && clearing.size + excess <= room - free + enough) return settle("clear", clearing.compaction);
  const plan = planDropping(transcript, room, { isDropping, dropsFiles: excess > room / 10 });
  if (!plan) throw gauge.overflow("The pinned facts leave no room. Pin less, or raise context.budget.");
  const { compaction, summary: allowed } = plan;
  const heading = agent.prompts.summaryHeading(takesTools);
  const gap = agent.prompts.dropped(takesTools);
  const size = allowed - tokensIn(heading);
  const dropped = transcript.prompt.slots
    .slice(0, compaction.from)
    .some(({ source }) => source === "model" || source === "summary");
  if (isDropping || !dropped || size < 20)
    return settle("drop", withoutSummary(transcript, compaction, allowed, dropped ? gap : undefined));

  while (failures().length < ATTEMPTS) {
    const key = nextKey();
    const { model, brief } = await briefFor(self, compaction.from, room, size, failures().length);
    const summarise = async ({ signal }: Attempt) => {
      const request = { ...summaryRequest(transcript.prompt, brief), model };
      const { content, finishReason } = await send(self, scope, key, request, { signal, purpose: "summary" });
      const text = textOf(content).trim();
      if (!text || finishReason === "refusal" || callsOf(content).length > 0)
        throw new StepwellError("empty_answer", `${model.name} wrote no summary.`);
      return { ...compaction, summary: `${heading}\n${clip(text, Math.max(1, lengthWithin(text, size)))}`, scale };
    };
    const { kind, meta } = label("summary");
    const options = { kind, meta: { ...meta, model: model.name }, effect: "read", input: brief, lazy: true } as const;
    if (!(await self.frame.budget.step(scope, key, summarise, options)).error) return;
  }

  // A failed summary replaces nothing. Only if a whole run has already failed for it do old turns go without one.
  if (clearing.size + excess <= 0.95 * room) return settle("clear", clearing.compaction);
  if (transcript.isStuck) return settle("drop", withoutSummary(transcript, compaction, allowed, gap));
  const { message } = gauge.overflow(`No summary could be had: ${failures().at(-1)?.message}`);
  throw toError({ ...toFailure(new StepwellError("summary_failed", message)), path: failures()[0]?.path });
}

/** The compactions that this turn has made or attempted, over all restarts. */
function outcomesOf(scope: Scope, count = 1): Outcome[] {
  const outcome = scope.entry(`compact/${count}`)?.outcome;
  return outcome ? [outcome, ...outcomesOf(scope, count + 1)] : [];
}

/** The second attempt goes to the agent's own model, with half as much to read. */
async function briefFor(self: Activation, end: number, room: number, size: number, failed: number) {
  const { agent, frame } = self;
  // Nothing will extend this request, so caching it would only cost.
  const model = ((failed === 0 && !frame.model && agent.context.summaryModel) || self.model).with({ cache: false });
  const instructions = agent.prompts.summarise(Math.round(0.6 * size));
  const client = await self.hold(self.client(model));
  const tokens = Math.floor(Math.min(room, 0.8 * promptRoom(client) - tokensIn(instructions)) / 2 ** failed);
  return { model, brief: { instructions, end, tokens, results: Math.floor(tokens / 8) } satisfies Brief };
}

/** Any earlier summary stays if it fits, as it is all that is left of what it covers. */
function withoutSummary(
  { prompt }: Transcript,
  compaction: Compaction & { from: number },
  allowed: number,
  gap: string | undefined,
): Compaction {
  const earlier = prompt.slots.findIndex(({ source }, position) => source === "summary" && position < compaction.from);
  const text = textOf(prompt.messages[earlier]?.content ?? []);
  return { ...compaction, summary: text && tokensIn(text) <= allowed ? text : gap };
}
