import { type CallResult, givenBy } from "../context/results.ts";
import type { TurnRecord } from "../context/transcript.ts";
import { textOf } from "../model/messages.ts";
import type { Activation } from "./activation.ts";
import type { Turn } from "./options.ts";

/** An agent's latest turn, as users' code sees it. */
export function latestTurn({ transcript: { turns }, frame }: Activation): Turn {
  const turn = turns.at(-1) as TurnRecord;
  const { content, finishReason } = turn.reply;
  const { usage } = frame.scope.execution.journal.state;
  return { turn: turns.length, text: textOf(content), finishReason, toolCalls: describeCalls(turn), usage };
}

/** A turn's calls with their results, as users' code sees them. */
export function describeCalls({ calls, results }: TurnRecord): Turn["toolCalls"] {
  return calls.map(({ toolName, input }, index) => {
    const { value, error } = results[index] ?? {};
    return error
      ? { toolName, input, error: error.message }
      : { toolName, input, output: givenBy(value as CallResult) };
  });
}
