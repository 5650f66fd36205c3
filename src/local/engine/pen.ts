import { randomInt } from "node:crypto";
import type { ControlledEvaluateInputItem, Token } from "node-llama-cpp";
import { CutShort, type LocalCallOptions, type Pen } from "../types.ts";
import type { Loaded } from "./load.ts";
import { isLooping } from "./repetition.ts";

/** Prompt tokens read between two looks at the abort signal. A GPU needs large batches, and is through them at once. */
const BATCH = { cpu: 32, gpu: 512 };
const MAX_CHARACTER_BYTES = 4;
/** A shorter opening is read too quickly to be worth a file. */
const MIN_SAVED_TOKENS = 200;
/** Tokens that rank lower count as impossible, which spares copying out the whole vocabulary. */
const LIKELIEST = { temperature: 1, topK: 200, topP: 1 };

/** A {@link Pen} on a loaded model. It keeps the KV cache for as far as that agrees with the text. */
export class ModelPen implements Pen {
  readonly #loaded: Loaded;
  readonly #call: LocalCallOptions;
  readonly #tokens: Token[];
  readonly #promptLength: number;
  #seed: number;
  /** The prompt tokens that were in the KV cache already. */
  reused = 0;

  constructor(loaded: Loaded, prompt: Token[], call: LocalCallOptions) {
    this.#loaded = loaded;
    this.#call = call;
    this.#tokens = [...prompt];
    this.#promptLength = prompt.length;
    this.#seed = call.seed ?? randomInt(2 ** 31);
  }

  /** The length of the reply so far, in tokens. */
  get written(): number {
    return this.#tokens.length - this.#promptLength;
  }

  /**
   * Reads the part of the prompt that is not in the KV cache, reporting progress. `opening` is a prompt with the
   * system message alone: what the two share is the same in every run of an agent, and is kept on disk.
   */
  async readPrompt(opening: Token[]): Promise<void> {
    const { sequence, model, states } = this.#loaded;
    const differs = opening.findIndex((token, index) => token !== this.#tokens[index]);
    const shared = opening.slice(0, differs < MIN_SAVED_TOKENS ? 0 : differs);
    if (this.#cached() < shared.length) await states.restore(shared);
    const total = (await this.#unread()).length - 1;
    this.reused = sequence.nextTokenIndex;
    const batch = model.llama.gpu ? BATCH.gpu : BATCH.cpu;
    for (let from = this.reused; ; from = sequence.nextTokenIndex) {
      this.#call.onProgress?.({ phase: "read", done: from - this.reused, total });
      if (from === this.reused + total) return;
      this.#call.abortSignal?.throwIfAborted();
      const to = Math.min(from + batch, from < shared.length ? shared.length : this.reused + total);
      await sequence.evaluateWithoutGeneratingNewTokens(this.#tokens.slice(from, to));
      if (to === shared.length) await states.save(shared);
    }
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
    const { model, sequence, window } = this.#loaded;
    this.#call.abortSignal?.throwIfAborted();
    const wanted = model.tokenize(text, false, "trimLeadingSpace");
    if (this.#tokens.length + wanted.length > window) throw new CutShort("window");
    const input = [...(await this.#unread()), ...wanted.slice(0, -1)];
    const first = input.length - wanted.length;
    const ask = { generateNext: { probabilities: true, options: LIKELIEST } };
    const odds = await sequence.controlledEvaluate(
      input.map((token, index): ControlledEvaluateInputItem => (index < first ? token : [token, ask])),
    );
    return wanted.reduce((all, token, index) => all * (odds[first + index]?.next.probabilities?.get(token) ?? 0), 1);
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
