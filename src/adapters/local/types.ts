import type { LanguageModelV3CallOptions } from "@ai-sdk/provider";

/** What a call is waiting for. `done` of `total` are percent while loading, and new prompt tokens while reading. */
export interface LocalProgress {
  phase: "queue" | "load" | "read";
  done?: number;
  total?: number;
}

/** The standard call options, and those that only a model in this process gets. */
export type LocalCallOptions = LanguageModelV3CallOptions & {
  onProgress?: (progress: LocalProgress) => void;
  /** The system message may be about one user. It is not saved on disk, where no deletion would reach it. */
  isPersonal?: boolean;
  /** The effect of each tool, by name. A tool that has none counts as a write. */
  effects?: Record<string, "read" | "idempotent" | "write">;
};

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

/** The outcome of a tool call. */
export type Outcome = "result" | "nothing" | "error" | "pending";

/** Constrained decoding: builds a reply from forced text and sampled text. */
export interface Decoder {
  /** Appends text without sampling. It is evaluated in one batch, which is much faster. */
  force(text: string): void;
  /** The model's next pieces of text, within a GBNF grammar if given, until it ends its turn or the caller stops. */
  sample(grammar?: string): AsyncIterable<string>;
  /** The probability that the model continues with `text`. */
  probability(text: string): Promise<number>;
  /** Returns a function that rolls back everything written after this point. */
  checkpoint(): () => void;
}

/** Thrown by a {@link Decoder} when the reply has to stop before its end. */
export class Truncated extends Error {
  readonly reason: "output-limit" | "window" | "repetition";

  constructor(reason: Truncated["reason"]) {
    super(`The reply was cut short (${reason}).`);
    this.reason = reason;
  }
}
