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
  /** The writes that nobody has asked for yet. */
  readonly #writes = new Map<Outcome, { path: string; signature: string }>();

  /** Only what ended at or after the position `from` is taken in. */
  constructor(events: readonly JournalEvent[], from = 0) {
    const [inputs, open] = [new Map<unknown, unknown>(), new Map<string, string>()];
    const writes = new Set<string>();
    for (const [position, event] of events.entries()) {
      if (event.type === "started" && event.effect) {
        const { kind, meta, path, input, effect } = event;
        if (effect !== "read" && (kind === "call" || kind === "step")) writes.add(path);
        open.set(
          path,
          kind === "call" ? signatureOf(meta?.tool, input ?? inputs.get(meta?.id)) : signatureOf(path, input),
        );
      } else if (event.type === "asked" && event.request.kind !== "in_doubt" && event.request.kind !== "limit")
        open.set(event.path, signatureOfRequest(event.request));
      if (event.type !== "ended" && event.type !== "decided") continue;
      const outcome = (event.type === "decided" ? { value: event.decision } : event) as Outcome;
      // A call that got an earlier one's result by its `once` key has never started.
      const { kind, meta, path } = Object(event);
      const repeated = kind === "call" && Object(outcome.value).repeat && signatureOf(meta.tool, inputs.get(meta.id));
      const signature = position >= from && (open.get(path) ?? repeated);
      if (signature) this.#outcomes.set(signature, [...(this.#outcomes.get(signature) ?? []), outcome]);
      if (signature && writes.has(path) && !outcome.error) this.#writes.set(outcome, { path, signature });
      if (event.type === "decided" || event.error) continue;
      const calls = event.kind === "model" ? callsOf((event.value as Reply).content) : [];
      for (const call of event.kind === "direct" ? [event.value as ToolCallPart] : calls)
        inputs.set(call.toolCallId, call.input);
    }
  }

  /** The first write that the run made, and that has not been asked for again. */
  get skipped(): { path: string; signature: string } | undefined {
    return this.#writes.values().next().value;
  }

  /** A step that gives what the same one gave. If there was none, it fails with `why`, and `onMissing` hears of that. */
  serve(path: string, planned: Planned, why: string, onMissing?: () => void): Planned {
    const { kind, meta, about, input, effect, once } = planned.options;
    const signature = kind === "call" ? signatureOf(meta?.tool, about?.input) : signatureOf(path, input);
    return feigned(planned, () => {
      const found = this.#take(signature, effect !== "write" || once !== undefined);
      if (found?.error) throw toError({ ...found.error, path });
      // Nobody reads what these give.
      if (found || kind === "after" || kind === "undo") return found?.value;
      onMissing?.();
      throw new ToolError(why, { code: effect === "read" ? "unrecorded" : "withheld" });
    });
  }

  decision(question: Question): StoredDecision | undefined {
    return this.#take(signatureOfRequest(question), true)?.value as StoredDecision | undefined;
  }

  /** In the order in which they came. The last is given again only for what can be repeated. */
  #take(signature: string, isRepeatable: boolean): Outcome | undefined {
    const outcomes = this.#outcomes.get(signature) ?? [];
    const found = outcomes.length > 1 || !isRepeatable ? outcomes.shift() : outcomes[0];
    if (found) this.#writes.delete(found);
    return found;
  }
}
