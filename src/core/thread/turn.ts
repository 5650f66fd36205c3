import type { Outcome } from "../../util/errors.ts";
import { hash } from "../../util/hash.ts";
import type { Json } from "../../util/json.ts";
import { canonical } from "../../util/json.ts";
import type { FilePart, Reply, TextPart, ToolCallPart } from "../model/messages.ts";
import { fileHash } from "./files.ts";
import { resultValue } from "./results.ts";
import type { CallResult } from "./values.ts";

/** One model reply and what became of its calls. */
export interface TurnRecord {
  reply: Reply;
  calls: ToolCallPart[];
  /** By the position of the call. */
  results: (Outcome<CallResult> | undefined)[];
  /** The code of the fault that the model was asked to correct. */
  corrected?: string;
  /** A hash of its calls and results, once something has asked for it. */
  fingerprint?: string;
}

/** A call with its result, as users' code sees it. */
export type DescribedCall = { toolName: string; input: Json; output?: Json; error?: string };

/** A turn's calls with their results. */
export function describeCalls({ calls, results }: TurnRecord): DescribedCall[] {
  return calls.map(({ toolName, input }, index) => {
    const { value, error } = results[index] ?? {};
    return error ? { toolName, input, error: error.message } : { toolName, input, output: resultValue(value) };
  });
}

/** Equal for two turns that made the same calls and got the same results, whether or not their files are loaded. */
export function fingerprintOf(turn: TurnRecord): string {
  if (turn.fingerprint) return turn.fingerprint;
  const hashed = (part: TextPart | FilePart) => (part.type === "file" ? { ...part, data: fileHash(part) } : part);
  const results = turn.results.map((result) => {
    const { output, shown } = result?.value ?? {};
    return output === undefined && shown?.type === "content"
      ? { value: { output: shown.value.map(hashed) as never } }
      : result;
  });
  turn.fingerprint = hash(canonical(describeCalls({ ...turn, results })), 32);
  return turn.fingerprint;
}
