import { tokensIn } from "../context/tokens.ts";
import type { Setup, Transcript } from "../context/transcript.ts";
import { StepwellError } from "../journal/errors.ts";
import type { ModelClient } from "../model/client.ts";
import type { ContextOptions } from "./context-options.ts";

/** The estimated tokens of each part of a prompt, and its budget, which is absent if there is none. */
export type Breakdown = Record<"instructions" | "tools" | "memory" | "history" | "newest", number> & {
  budget?: number;
};

const DEFAULT_BUDGET = 60_000;
/** Taken for a model that nobody knows the window of. */
const CAUTIOUS_WINDOW = 32_768;
/** The share of the budget that is filled. The rest is for the estimate's error. */
const FILL = 0.96;
/** A report outside these multiples of the estimate says nothing of how dense the text is. */
const SCALE = { least: 0.5, most: 2.5 };

/** What a model's window leaves for the prompt, once there is room for the reply. */
export function promptRoom({ window = CAUTIOUS_WINDOW, model }: ModelClient): number {
  return Math.floor(window - Math.min(model.settings.maxOutputTokens ?? Math.min(8192, window / 4), window / 2));
}

/** Weighs an agent's prompt against its budget. Sizes are estimated tokens, corrected by what the provider last reported. */
export class Gauge {
  /** In real tokens. */
  readonly budget: number;
  readonly #transcript: Transcript;
  readonly #caps: NonNullable<ContextOptions["caps"]>;
  readonly #instructions: number;
  readonly #tools: number;
  /** Kept free for the tools that read what is stored, if they are yet to be offered. */
  readonly #spare: number;

  constructor(transcript: Transcript, setup: Setup, client: ModelClient, options: ContextOptions, spare: number) {
    const { budget = DEFAULT_BUDGET, caps = {} } = options;
    // A budget that was given is believed over a window that is only assumed.
    const isFree = budget === Infinity || (options.budget !== undefined && client.window === undefined);
    this.budget = isFree ? budget : Math.min(budget, promptRoom(client));
    this.#transcript = transcript;
    this.#caps = caps;
    this.#instructions = tokensIn(setup.instructions);
    this.#tools = setup.tools.length > 0 ? Math.ceil(0.85 * tokensIn(JSON.stringify(setup.tools))) : 0;
    this.#spare = spare;
    for (const [part, size] of [
      ["instructions", this.#instructions],
      ["tools", this.#tools],
    ] as const) {
      const advice = part === "tools" ? "Lower context.toolSearch.over" : "Shorten them";
      if (size > (caps[part] ?? Infinity))
        throw new StepwellError(
          "context_overflow",
          `The ${part} take about ${size} tokens, and their cap is ${caps[part]}. ${advice}, or raise the cap.`,
        );
    }
  }

  /** The size of the last request as it was reported, against our estimate of it. */
  get report(): { reported: number; estimated: number; isOpaque: boolean } | undefined {
    const { measured, prompt, turns } = this.#transcript;
    // A provider that runs tools itself reads the prompt several times, and reports the sum.
    const isSummed = turns.at(-1)?.reply.content.some((part) => part.type === "tool-result");
    if (measured?.messages === undefined || isSummed) return undefined;
    const { all, opaque } = prompt.totals(measured.messages);
    return { reported: measured.inputTokens, estimated: this.#instructions + this.#tools + all, isOpaque: opaque > 0 };
  }

  /** Real tokens for each estimated one. */
  get scale(): number {
    if (this.#transcript.isReportStuck) return 1;
    const { reported = 0, estimated = 1, isOpaque } = this.report ?? {};
    const ratio = reported / estimated;
    // In a short prompt, the provider's own preamble would pass for density.
    if (estimated < 500 || ratio < SCALE.least || (isOpaque && ratio > 1.25)) return this.#transcript.scale;
    return ratio > SCALE.most ? this.#transcript.scale : ratio;
  }

  /** What files and encrypted reasoning have turned out to cost beyond our guess. */
  get excess(): number {
    const { reported = 0, estimated = 0, isOpaque } = this.report ?? {};
    return isOpaque && !this.#transcript.isReportStuck ? Math.max(0, reported / this.scale - estimated) : 0;
  }

  /** New text is never taken for lighter than estimated, whatever the rest has turned out to be. This is the difference. */
  get caution(): number {
    const { prompt } = this.#transcript;
    return Math.max(0, 1 / this.scale - 1) * prompt.tokens(prompt.accepted);
  }

  /** What the messages take. */
  get used(): number {
    return this.#transcript.prompt.tokens() + this.excess + this.caution;
  }

  /** What the messages may take. */
  get room(): number {
    if (this.budget === Infinity) return Infinity;
    const { scale } = this;
    const left = (FILL * this.budget) / scale - this.#instructions - this.#tools - this.#spare;
    return Math.min(left, this.cap("history", Infinity), this.#transcript.ceiling);
  }

  /** What the results of one turn may take together. More would call for a compaction at every turn. */
  get batch(): number {
    return this.cap("results", this.#transcript.prompt.free(this.room) / 3);
  }

  /** The cap on a part, or else `fallback`. */
  cap(part: "memory" | "history" | "results", fallback: number): number {
    const given = this.#caps[part];
    return given === undefined ? fallback : given / Math.max(1, this.scale);
  }

  breakdown(): Breakdown {
    const { prompt } = this.#transcript;
    const { scale, excess, budget } = this;
    const { all, memory } = prompt.totals();
    const newest =
      prompt.messages[prompt.accepted]?.role === "tool" ? prompt.tokens(prompt.accepted, prompt.accepted + 1) : 0;
    const real = (size: number) => Math.round(size * scale);
    return {
      instructions: real(this.#instructions),
      tools: real(this.#tools),
      memory: real(memory),
      history: real(all - memory - newest + excess),
      newest: real(newest),
      ...(budget < Infinity && { budget }),
    };
  }

  /** The error for a prompt that cannot be made to fit. */
  overflow(why = ""): StepwellError {
    const { instructions, tools, memory, history, newest } = this.breakdown();
    const parts = `instructions ${instructions}, tools ${tools}, messages ${memory + history + newest}`;
    const advice = "Raise context.budget or the model's window, or shorten the largest part.";
    return new StepwellError(
      "context_overflow",
      `The prompt (${parts}) does not fit the budget of ${this.budget} tokens. ${why || advice}`,
    );
  }
}
