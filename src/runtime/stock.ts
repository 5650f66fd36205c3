import { feigned, type Planned } from "../engine/stand-in.ts";
import type { Question } from "../engine/waits.ts";
import { ToolError, toError } from "../journal/errors.ts";
import type { JournalEvent, Outcome, StoredDecision } from "../journal/events.ts";
import { canonical } from "../journal/json.ts";
import { callsOf, type Reply, type ToolCallPart } from "../model/messages.ts";

const signatureOf = (name: unknown, input: unknown) => `${name} ${canonical(input)}`;

const signatureOfRequest = ({ kind, tool, question, input }: Question) =>
  signatureOf(`${kind} ${tool ?? question}`, input);

/** What a run's calls, steps and requests came to, found by what was asked and not by when. */
export class Stock {
  readonly #outcomes = new Map<string, Outcome[]>();

  /** Only what ended at or after the position `from` is taken in. */
  constructor(events: readonly JournalEvent[], from = 0) {
    const [inputs, open] = [new Map<unknown, unknown>(), new Map<string, string>()];
    for (const [position, event] of events.entries()) {
      if (event.type === "started" && event.effect) {
        const { kind, meta, path, input } = event;
        open.set(
          path,
          kind === "call" ? signatureOf(meta?.tool, input ?? inputs.get(meta?.id)) : signatureOf(path, input),
        );
      } else if (event.type === "asked" && event.request.kind !== "in_doubt" && event.request.kind !== "limit")
        open.set(event.path, signatureOfRequest(event.request));
      if (event.type !== "ended" && event.type !== "decided") continue;
      const outcome = (event.type === "decided" ? { value: event.decision } : event) as Outcome;
      const signature = position >= from && open.get(event.path);
      if (signature) this.#outcomes.set(signature, [...(this.#outcomes.get(signature) ?? []), outcome]);
      if (event.type === "decided" || event.error) continue;
      const calls = event.kind === "model" ? callsOf((event.value as Reply).content) : [];
      for (const call of event.kind === "direct" ? [event.value as ToolCallPart] : calls)
        inputs.set(call.toolCallId, call.input);
    }
  }

  /** A step that gives what the same one gave. If there was none, it fails with `why`, and `onMissing` hears of that. */
  serve(path: string, planned: Planned, why: string, onMissing?: () => void): Planned {
    const { kind, meta, about, input } = planned.options;
    const found = this.#take(kind === "call" ? signatureOf(meta?.tool, about?.input) : signatureOf(path, input));
    return feigned(planned, () => {
      if (found?.error) throw toError({ ...found.error, path });
      // Nobody reads what these give.
      if (found || kind === "after" || kind === "undo") return found?.value;
      onMissing?.();
      throw new ToolError(why, { code: "withheld" });
    });
  }

  decision(question: Question): StoredDecision | undefined {
    return this.#take(signatureOfRequest(question))?.value as StoredDecision | undefined;
  }

  /** In the order in which they came, and then the last one again. */
  #take(signature: string): Outcome | undefined {
    const outcomes = this.#outcomes.get(signature) ?? [];
    return outcomes.length > 1 ? outcomes.shift() : outcomes[0];
  }
}
