import { type Failure, isDenial } from "../../util/errors.ts";
import { hash } from "../../util/hash.ts";
import { canonical } from "../../util/json.ts";
import type { TurnRecord } from "./turn.ts";

/** What has become of a run's calls of one tool. */
export interface ToolRecord {
  /** The latest turn in which a call has worked. */
  workedIn?: number;
  /** The latest error, apart from denials, and its turn. */
  error?: Pick<Failure, "name" | "code"> & { turn: number };
  /** Hashes of the arguments that were denied, and that no later call has worked with. */
  denied?: string[];
}

/** Adds a finished turn to an agent's records. `repeats` are the positions of calls that were denied as repeats, and `deferred` of those that have only a receipt. */
export function recordTurn(
  tools: Map<string, ToolRecord>,
  { calls, results }: Pick<TurnRecord, "calls" | "results">,
  turn: number,
  repeats: ReadonlySet<number>,
  deferred: ReadonlySet<number>,
): void {
  for (const [position, { toolName, input }] of calls.entries()) {
    if (deferred.has(position)) continue;
    const record = tools.get(toolName) ?? {};
    const error = repeats.has(position) ? undefined : results[position]?.error;
    const isDenied = isDenial(error);
    tools.set(toolName, record);
    if (!error) record.workedIn = turn;
    else if (!isDenied) record.error = { name: error.name, code: error.code, turn };
    if (!isDenied && (error || !record.denied)) continue;
    const key = hash(canonical(input), 8);
    record.denied = [...(record.denied ?? []).filter((other) => other !== key), ...(isDenied ? [key] : [])];
  }
}
