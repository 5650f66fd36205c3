import type { JournalEvent } from "../journal/events.ts";
import type { Json } from "../journal/json.ts";
import { clip } from "../journal/text.ts";
import { without } from "../journal/turnover.ts";
import { Transcript } from "./transcript.ts";

/** A later agent of the thread sees this many characters of a workflow's JSON input, which may be a whole table. */
const MOST_INPUT = 200_000;

const inWords = (input: Json) => clip(JSON.stringify(input), MOST_INPUT).toWellFormed();

/** The transcripts of a thread: one that all of its runs continue, and one for each unfinished sub-agent of the latest run. */
export class Conversation {
  readonly root = new Transcript();
  #nested = new Map<string, Transcript>();
  #kind = "";

  /** The transcript of the agent in a scope, which is absent for the run's own. */
  of(scope: string | undefined): Transcript {
    if (scope === undefined) return this.root;
    let transcript = this.#nested.get(scope);
    if (!transcript) {
      transcript = new Transcript();
      this.#nested.set(scope, transcript);
    }
    return transcript;
  }

  /** Takes the events of a thread's runs, in order. */
  apply(event: JournalEvent): void {
    switch (event.type) {
      case "run-created": {
        const { kind, input } = event;
        this.#kind = kind;
        this.#nested.clear();
        // A workflow's input is any JSON, which must not be taken for a list of messages.
        this.root.begin(kind === "workflow" && typeof input === "object" ? inWords(input) : input);
        break;
      }
      case "run-ended":
        if (this.#kind === "workflow" && event.text)
          this.root.add({ role: "assistant", content: [{ type: "text", text: event.text }] });
        break;
      case "steered":
        this.root.apply(event);
        break;
      case "noted":
        this.of(event.scope).apply(event);
        break;
      case "started":
      case "spent":
      case "ended":
      case "abandoned":
        (event.scope === undefined ? this.root : this.#nested.get(event.scope))?.apply(event);
        if (event.type === "ended" && !event.error) this.#nested = without(this.#nested, event.path);
        break;
    }
  }
}
