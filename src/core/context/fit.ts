import type { Scope } from "../engine/scope.ts";
import type { Prompt } from "../thread/prompt.ts";
import { note, settle } from "../thread/records.ts";
import { tokensIn } from "../thread/tokens.ts";
import type { Breakdown, Cut, Setup } from "../thread/values.ts";
import type { Toolset } from "../tool/toolset.ts";
import { cutsWithin, lastTurns } from "./budget.ts";
import type { Compactor } from "./compact.ts";
import { compact } from "./compact.ts";
import type { PromptSize, TokenEstimator } from "./estimator.ts";

/** The tokens of one result that a model is shown, unless the agent or the tool says otherwise. */
export const RESULT_TOKENS = 2000;
/** With less room than this for messages, compacting is of no use. */
const MIN_ROOM = 200;
/** About the tokens before the result in the report of a background call. */
const REPORT_HEADING = 50;

/** What every request of an agent carries, and the estimator of a prompt with that setup. */
export interface Prepared {
  setup: Setup;
  estimator: TokenEstimator;
  /** Whether the model has tools of ours, and so can be given those that read what is stored. */
  takesTools: boolean;
  /** Whether it has the tool for notes. */
  takesNotes: boolean;
}

/** The agent whose prompt is fitted. */
export interface PromptOwner extends Compactor {
  agent: Compactor["agent"] & { tools: Toolset; prompts: { compactingSoon(tool: string): string } };

  /** This can change after a cut or a compaction, which brings the tools that read what is stored. */
  prepare(): Promise<Prepared>;
}

/** The name of the tool with which an agent saves notes. */
export const WRITE_NOTE = "write_note";

/**
 * Brings an agent's prompt within its budget, and journals every change. This is the only way into compaction.
 * `takeInput` adds the user's new messages, which may arrive during a summary too.
 */
export async function fitPrompt(
  self: PromptOwner,
  scope: Scope,
  takeInput: () => Promise<void> | undefined,
): Promise<Breakdown> {
  const { transcript, agent } = self;
  for (let compactions = 0; ; compactions++) {
    const { estimator, takesTools } = await self.prepare();
    const screening = takeInput();
    if (screening) await screening;
    let size = estimator.measure();
    // What is too large is cut before any model has seen it, which leaves the provider's cache intact.
    const cuts = size.room >= MIN_ROOM ? trim(transcript.prompt, size, agent) : [];
    if (cuts.length > 0) {
      note(scope, "model", "trim", cuts);
      size = estimator.measure();
    }
    if (size.used <= size.room) {
      const fitted = await self.prepare();
      if (fitted.estimator !== estimator) size = fitted.estimator.measure();
      const isWarned = fitted.takesNotes && warnOfCompaction(self, scope, size);
      return fitted.estimator.breakdown(isWarned ? fitted.estimator.measure() : size);
    }
    if (size.room < MIN_ROOM || compactions > 1) throw estimator.overflow();

    await compact(self, scope, estimator, takesTools);
  }
}

/** The cuts that bring the messages which no model has seen yet within bounds. */
function trim(
  prompt: Prompt,
  { room, batch, scale, forFiles }: PromptSize,
  { tools, context }: PromptOwner["agent"],
): Cut[] {
  const cuts: Cut[] = [];
  for (let position = prompt.accepted; position < prompt.messages.length; position++) {
    const message = prompt.messages[position];
    const size = prompt.tokens(position, position + 1);
    if (message?.role === "tool") {
      const most = message.content.map(({ toolName }) => {
        const { resultTokens, pin } = tools.get(toolName)?.tool ?? {};
        return (resultTokens ?? (pin ? Infinity : (context.resultTokens ?? RESULT_TOKENS))) / Math.max(1, scale);
      });
      if (size > Math.min(batch, ...most)) cuts.push(...cutsWithin(prompt, position, batch, most));
    } else if (prompt.slots[position]?.source === "report") {
      // The reports that a turn reads share the room of one turn's results.
      const share = batch / prompt.slots.slice(prompt.accepted).filter(({ source }) => source === "report").length;
      const { resultTokens = context.resultTokens ?? RESULT_TOKENS } =
        tools.get(prompt.slots[position]?.tool ?? "")?.tool ?? {};
      const most = resultTokens / Math.max(1, scale) + REPORT_HEADING;
      if (size > Math.min(share, most)) cuts.push(...cutsWithin(prompt, position, share, [most]));
    } else if (prompt.slots[position]?.source === "user" && size > 0.9 * room + 0.1 * forFiles.guessed) {
      // The work on a message needs room too.
      cuts.push(...cutsWithin(prompt, position, (0.9 * room) / 2));
    }
  }
  return cuts;
}

/** If one more turn like the last would bring a compaction, this is the agent's chance to save notes. True if it is told so. */
function warnOfCompaction({ transcript, agent }: PromptOwner, scope: Scope, { used, room }: PromptSize): boolean {
  if (transcript.prompt.isWarned || used < room / 3 || transcript.turnCount === 0) return false;
  const notice = agent.prompts.compactingSoon(WRITE_NOTE);
  const isNear =
    used + 1.2 * transcript.prompt.tokens(lastTurns(transcript, 0)) > room && used + tokensIn(notice) + 10 < room;
  if (isNear) settle(scope, "soon", { kind: "notice", meta: { of: "compaction" } }, notice);
  return isNear;
}
