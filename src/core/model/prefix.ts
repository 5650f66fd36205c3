import { hash } from "../../util/hash.ts";
import type { ReplyPart } from "./messages.ts";

/**
 * A hash of the prompt so far. Claude refuses a thinking block if anything before it has changed, as it has after some
 * edits by middleware. So each block is stored with the hash of its prompt, and goes back only where that is the same.
 */
export class PromptPrefix {
  hash = "";
  #start = "";
  #instructions: string | undefined;
  #tools: readonly object[] | undefined;

  /** Takes a request's instructions and tools. Returns whether they differ from those of the last one. */
  begin(instructions: string, tools: readonly object[]): boolean {
    if (instructions === this.#instructions && tools === this.#tools) return false;
    const before = this.#start;
    [this.#instructions, this.#tools, this.#start] = [instructions, tools, hashOf([instructions, tools])];
    return this.#start !== before;
  }

  /** Goes back to before the first message. */
  reset(): void {
    this.hash = this.#start;
  }

  add(role: string, content: object[]): void {
    this.hash = hashOf([this.hash, role, content]);
  }

  /** The parts of the next message, less any thinking that was written for another prompt. */
  withValidThinking(parts: readonly ReplyPart[]): ReplyPart[] {
    return parts.flatMap((part) => {
      if (part.type !== "reasoning" || !part.providerOptions) return part;
      const { stepwell, ...providerOptions } = part.providerOptions;
      return stepwell && stepwell.prefix !== this.hash ? [] : { ...part, providerOptions };
    });
  }
}

/** A reply's parts, with the hash of their prompt on the signed thinking. */
export const withPrefix = (parts: ReplyPart[], prefix: string): ReplyPart[] =>
  parts.map((part) =>
    part.type === "reasoning" && part.providerOptions
      ? { ...part, providerOptions: { ...part.providerOptions, stepwell: { prefix } } }
      : part,
  );

const hashOf = (value: unknown) => hash(JSON.stringify(value, significant), 16);

/** Cache marks may move. A file is known well enough by its length and its end. */
function significant(this: { type?: unknown }, key: string, value: unknown): unknown {
  if (key === "providerOptions" && this.type !== "reasoning") return undefined;
  return key === "data" && typeof value === "string" && value.length > 10_000
    ? [value.length, value.slice(-200)]
    : value;
}
