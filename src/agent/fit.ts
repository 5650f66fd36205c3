import { lastTurns } from "../context/clear.ts";
import { tokensIn } from "../context/tokens.ts";
import { trim } from "../context/trim.ts";
import type { Scope } from "../engine/scope.ts";
import type { Activation } from "./activation.ts";
import { compact } from "./compact.ts";
import type { Breakdown, Gauge } from "./gauge.ts";
import { WRITE_NOTE } from "./own-tools.ts";
import { screenInput } from "./screen.ts";

/** The tokens of one result that a model is shown, unless the agent or the tool says otherwise. */
export const RESULT_TOKENS = 2000;
/** With less room than this for messages, compacting is of no use. */
const LEAST_ROOM = 200;

/** Takes in new messages and brings the prompt within its budget. Every change is journaled. */
export async function fit(self: Activation, scope: Scope): Promise<Breakdown> {
  const { transcript } = self;
  for (let compactions = 0; ; compactions++) {
    const { gauge } = await self.prepare();
    if (transcript.steers.length > 0) scope.note("model", "steer", transcript.steers.length);
    if (transcript.unscreened.length > 0) await screenInput(self);
    if (gauge.room >= LEAST_ROOM) bound(self, scope, gauge);
    if (gauge.used <= gauge.room) break;
    if (gauge.room < LEAST_ROOM || compactions > 1) throw gauge.overflow();
    await compact(self, scope, gauge);
  }
  // A cut or a compaction may have brought the tools that read what is stored.
  const { gauge, setup } = await self.prepare();
  if (setup.tools.some(({ name }) => name === WRITE_NOTE)) warnOfCompaction(self, scope, gauge);
  return gauge.breakdown();
}

/** Cuts what is too large before any model has seen it, which is no boundary. */
function bound({ agent, transcript }: Activation, scope: Scope, gauge: Gauge): void {
  const { room, scale } = gauge;
  const cuts = trim(transcript.prompt, {
    result(name) {
      const { resultTokens, pin } = agent.tools.get(name)?.tool ?? {};
      return (resultTokens ?? (pin ? Infinity : (agent.context.resultTokens ?? RESULT_TOKENS))) / Math.max(1, scale);
    },
    batch: gauge.batch,
    message: 0.9 * room,
  });
  if (cuts.length > 0) scope.note("model", "trim", cuts);
}

/** One more turn like the last would bring a compaction, so this is the agent's chance to save notes. */
function warnOfCompaction({ transcript, agent }: Activation, scope: Scope, { used, room }: Gauge): void {
  if (transcript.prompt.isWarned || used < room / 3 || transcript.turns.length === 0) return;
  const notice = agent.prompts.compactingSoon(WRITE_NOTE);
  const isNear =
    used + 1.2 * transcript.prompt.tokens(lastTurns(transcript, 0)) > room && used + tokensIn(notice) + 10 < room;
  if (isNear) scope.settle("soon", { kind: "notice", meta: { of: "compaction" } }, { value: notice });
}
