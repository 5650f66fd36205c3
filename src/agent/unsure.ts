import { isWithin, type JournalEvent } from "../journal/events.ts";
import { canonical, type Json } from "../journal/json.ts";
import { callsOf, type Reply } from "../model/messages.ts";

type Form = [tool: unknown, input: Json | undefined];

const signatureOf = (...[tool, input]: Form) => `${tool} ${canonical(input)}`;

/** The calls of a thread that may or may not have happened. The same call again needs approval. */
export class Unsure {
  readonly #signatures = new Set<string>();
  /** The arguments of the calls that have no result yet, by id. */
  readonly #inputs = new Map<unknown, Json>();
  /** The calls that have begun, by path: as the model wrote them, and as they were repaired or edited. */
  readonly #begun = new Map<string, Form[]>();
  /** The paths of the writes in flight. */
  readonly #writes = new Set<string>();

  has(tool: string, ...inputs: Json[]): boolean {
    return this.#signatures.size > 0 && inputs.some((input) => this.#signatures.has(signatureOf(tool, input)));
  }

  apply(event: JournalEvent): void {
    if (event.type === "run-created") {
      // A write that the last run left in the air casts doubt on every call around it, such as a workflow's.
      for (const [path, forms] of this.#begun)
        if ([...this.#writes].some((write) => isWithin(write, path))) this.#mark(forms, "add");
      for (const open of [this.#inputs, this.#begun, this.#writes]) open.clear();
    } else if (event.type === "started") {
      const { path, kind, effect, meta, input } = event;
      if (effect === "write") this.#writes.add(path);
      if (kind !== "call") return;
      const inputs = [this.#inputs.get(meta?.id), ...(input === undefined ? [] : [input])];
      this.#begun.set(
        path,
        inputs.map((input) => [meta?.tool, input]),
      );
    } else if (event.type === "abandoned") this.#writes.delete(event.path);
    else if (event.type === "ended") {
      const { path, kind, meta, value, error } = event;
      if (kind === "model" && !error)
        for (const { toolCallId, input } of callsOf((value as Reply).content)) this.#inputs.set(toolCallId, input);
      if (kind === "direct") this.#inputs.set(Object(value).toolCallId, Object(value).input);
      if (!error || error.unsure) this.#mark(this.#begun.get(path) ?? [], error ? "add" : "delete");
      this.#inputs.delete(meta?.id);
      this.#begun.delete(path);
      this.#writes.delete(path);
    }
  }

  #mark(forms: Form[], how: "add" | "delete"): void {
    if (how === "add" || this.#signatures.size > 0)
      for (const form of forms) this.#signatures[how](signatureOf(...form));
  }
}
