import { randomInt } from "node:crypto";
import type { Token } from "node-llama-cpp";
import { CutShort, type LocalCallOptions, type Pen } from "../types.ts";
import type { Loaded } from "./load.ts";
import { isLooping } from "./repetition.ts";

/** Prompt tokens read between two looks at the abort signal. A GPU needs large batches, and is through them at once. */
const BATCH = { cpu: 64, gpu: 512 };
const MAX_CHARACTER_BYTES = 4;

/** A {@link Pen} on a loaded model. It keeps the KV cache for as far as that agrees with the text. */
export class ModelPen implements Pen {
  readonly #loaded: Loaded;
  readonly #call: LocalCallOptions;
  readonly #tokens: Token[];
  readonly #promptLength: number;
  #seed: number;
  /** The prompt tokens that were in the KV cache already. */
  readonly reused: number;

  constructor(loaded: Loaded, prompt: Token[], call: LocalCallOptions) {
    this.#loaded = loaded;
    this.#call = call;
    this.#tokens = [...prompt];
    this.#promptLength = prompt.length;
    this.#seed = call.seed ?? randomInt(2 ** 31);
    this.reused = this.#cached();
  }

  /** The length of the reply so far, in tokens. */
  get written(): number {
    return this.#tokens.length - this.#promptLength;
  }

  /** Reads the part of the prompt that is not in the KV cache, reporting progress. */
  async readPrompt(): Promise<void> {
    const { sequence, model } = this.#loaded;
    const unread = (await this.#unread()).slice(0, -1);
    const batch = model.llama.gpu ? BATCH.gpu : BATCH.cpu;
    for (let done = 0; done < unread.length; done += batch) {
      this.#call.onProgress?.({ phase: "read", done, total: unread.length });
      this.#call.abortSignal?.throwIfAborted();
      await sequence.evaluateWithoutGeneratingNewTokens(unread.slice(done, done + batch));
    }
    this.#call.onProgress?.({ phase: "read", done: unread.length, total: unread.length });
  }

  force(text: string): void {
    for (const token of this.#loaded.model.tokenize(text, false, "trimLeadingSpace")) this.#push(token);
  }

  async *sample(gbnf?: string): AsyncGenerator<string> {
    const { engine, model, sequence } = this.#loaded;
    const { temperature = 0, topK = 0, topP = 1 } = this.#call;
    const grammar = gbnf === undefined ? undefined : await model.llama.createGrammar({ grammar: gbnf });
    const grammarEvaluationState = grammar && new engine.LlamaGrammarEvaluationState({ model, grammar });
    // Each stretch starts a new generator of random numbers, and must not draw the same ones again.
    const options = { temperature, topK, topP, seed: this.#seed++ >>> 0, grammarEvaluationState };
    let shown = this.#tokens.length;
    for await (const token of sequence.evaluate(await this.#unread(), options)) {
      this.#push(token);
      if (isLooping(this.#tokens, this.written)) throw new CutShort("repetition");
      const fresh = this.#tokens.slice(shown);
      const piece = model.detokenize(fresh, true, this.#tokens.slice(Math.max(0, shown - MAX_CHARACTER_BYTES), shown));
      // A token may end in the middle of a character.
      if (piece.endsWith("\uFFFD") && fresh.length < 4 * MAX_CHARACTER_BYTES) continue;
      shown = this.#tokens.length;
      yield piece;
    }
  }

  async chance(text: string): Promise<number> {
    const { model, sequence } = this.#loaded;
    const [token] = model.tokenize(text, false, "trimLeadingSpace");
    const steps = sequence.evaluateWithMetadata(await this.#unread(), { probabilities: true }, { yieldEogToken: true });
    for await (const { probabilities } of steps) return probabilities.get(token as Token) ?? 0;
    return 0;
  }

  mark(): () => void {
    const { length } = this.#tokens;
    return () => {
      this.#tokens.length = length;
    };
  }

  #push(token: Token): void {
    this.#call.abortSignal?.throwIfAborted();
    if (this.written >= (this.#call.maxOutputTokens ?? Number.POSITIVE_INFINITY)) throw new CutShort("output-limit");
    if (this.#tokens.length >= this.#loaded.window) throw new CutShort("window");
    this.#tokens.push(token);
  }

  /** The last token never counts: only evaluating it gives the odds of the next. */
  #cached(): number {
    return this.#loaded.sequence.compareContextTokens(this.#tokens.slice(0, -1)).firstDifferentIndex;
  }

  /** Drops from the KV cache what no longer agrees with the text, and returns the tokens that it lacks. */
  async #unread(): Promise<Token[]> {
    const { sequence } = this.#loaded;
    await sequence.adaptStateToTokens(this.#tokens.slice(0, -1), false);
    return this.#tokens.slice(sequence.nextTokenIndex);
  }
}
