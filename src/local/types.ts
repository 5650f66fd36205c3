import type { LanguageModelV3CallOptions } from "@ai-sdk/provider";

/** What a call is waiting for. `done` of `total` are percent while loading, and new prompt tokens while reading. */
export interface LocalProgress {
  phase: "queue" | "load" | "read";
  done?: number;
  total?: number;
}

/** The standard call options, and one more. */
export type LocalCallOptions = LanguageModelV3CallOptions & { onProgress?: (progress: LocalProgress) => void };

/** One message of the prompt, as the model reads it. */
export interface Message {
  role: "system" | "user" | "assistant";
  text: string;
}

/** A tool call. `input` is JSON text. */
export interface Call {
  name: string;
  input: string;
}

/** What a tool call came to. */
export type Outcome = "result" | "nothing" | "error";

/** Writes a reply, partly by the model's choice and partly by ours. */
export interface Pen {
  /** Adds text that the model has no say in. It is read in one batch, which is far quicker than sampling it. */
  force(text: string): void;
  /** The model's next pieces of text, within a GBNF grammar if given, until it ends its turn or the caller stops. */
  sample(grammar?: string): AsyncIterable<string>;
  /** How likely the model is to go on with `text`. */
  chance(text: string): Promise<number>;
  /** Returns a function that takes back all that is written after this point. */
  mark(): () => void;
}

/** Thrown by a {@link Pen} when the reply has to stop before its end. */
export class CutShort extends Error {
  readonly reason: "output-limit" | "window" | "repetition";

  constructor(reason: CutShort["reason"]) {
    super(`The reply was cut short (${reason}).`);
    this.reason = reason;
  }
}
