import { checkOptions } from "../agent/checks.ts";
import { invalidOption } from "../journal/errors.ts";
import type { Check } from "./check.ts";

/** What to look for. With a group named `hit`, only that much is hidden. */
export type Detector = RegExp | { pattern: RegExp; test(hit: string): boolean };

/** What a check of patterns does. */
export interface PatternOptions {
  /** Default `"redact"`, which puts the kind's name in brackets in its place. */
  action?: "redact" | "block" | "ask";
  /** Kinds to leave alone. */
  except?: readonly string[];
  /** More kinds, by name. To be found in a stream, a match with spaces in it has at most 64 characters. */
  patterns?: Record<string, RegExp>;
}

/** `from` is where the match begins, and `start` where the hidden part does. */
type Span = { kind: string; from: number; start: number; end: number };

/** How much of a stream is held back, because it may be the start of a match. */
const HELD = 64;

/** A check that finds some kinds of text, also across the pieces of a stream. */
export function detecting(owner: string, known: Record<string, Detector>, options: PatternOptions): Check {
  checkOptions(options, ["action", "except", "patterns"], owner);
  const { action = "redact", except = [], patterns = {} } = options;
  if (!["redact", "block", "ask"].includes(action))
    throw invalidOption(`The action of ${owner} is "redact", "block" or "ask".`, action);
  checkOptions(Object.fromEntries(except.map((kind) => [kind, true])), Object.keys(known), `the except of ${owner}`);
  const detectors = Object.entries({ ...known, ...patterns })
    .filter(([kind]) => !except.includes(kind))
    .map(([kind, given]) => {
      const { pattern, test } = given instanceof RegExp ? { pattern: given, test: undefined } : given;
      if (!(pattern instanceof RegExp))
        throw invalidOption(`The pattern "${kind}" of ${owner} is a regular expression.`, given);
      return { kind, test, pattern: new RegExp(pattern, `${pattern.flags.replace(/[gdy]/g, "")}gd`) };
    });

  function spansIn(text: string): Span[] {
    const spans = detectors.flatMap(({ kind, pattern, test }) =>
      [...text.matchAll(pattern)].flatMap(({ index: from, indices }) => {
        const [start, end] = indices?.groups?.hit ?? indices?.[0] ?? [0, 0];
        return end > start && (test?.(text.slice(start, end)) ?? true) ? { kind, from, start, end } : [];
      }),
    );
    return spans.sort((a, b) => a.start - b.start || b.end - a.end);
  }

  const check: Check = (text) => {
    const spans = spansIn(text);
    if (spans.length === 0) return undefined;
    const reason = `It holds: ${[...new Set(spans.map(({ kind }) => kind))].join(", ")}.`;
    return action === "redact"
      ? { redact: hide(text, spans) }
      : action === "block"
        ? { block: reason }
        : { ask: reason };
  };
  // After a person's decision, the reply is shown whole.
  if (action === "ask") return check;

  check.filterStream = () => {
    let [held, isBlocked] = ["", false];
    return (piece) => {
      held += piece ?? "";
      let cut = piece === undefined ? held.length : lastBreak(held, held.length - HELD, piece.length);
      if (cut === 0 || isBlocked) return "";
      const spans = spansIn(held);
      for (const { from, end } of spans.toSorted((a, b) => b.from - a.from)) if (from < cut && end > cut) cut = from;
      const settled = spans.filter(({ end }) => end <= cut);
      isBlocked = action === "block" && settled.length > 0;
      const shown = isBlocked ? "" : hide(held.slice(0, cut), settled);
      held = held.slice(cut);
      return shown;
    };
  };
  return check;
}

/** The position after the last space or ideograph before `end`, looking back only over what is new there. */
function lastBreak(text: string, end: number, fresh: number): number {
  for (let at = end; at > Math.max(0, end - fresh); at--) if (/[\s\u3000-\u9fff]/.test(text[at - 1] ?? "")) return at;
  return 0;
}

function hide(text: string, spans: Span[]): string {
  let [shown, done] = ["", 0];
  for (const { kind, start, end } of spans) {
    if (start >= done) shown += `${text.slice(done, start)}[${kind}]`;
    done = Math.max(done, end);
  }
  return shown + text.slice(done);
}
