import { invalidOption } from "../../../util/errors.ts";
import { asText, parseJson, toJson } from "../../../util/json.ts";
import { checkOptions } from "../../../util/options.ts";
import { mismatch } from "./actions.ts";
import { confusesPrefixes, mentions, normalForm, quantitiesMissing } from "./match.ts";
import { CLOSE, OPEN } from "./numbers.ts";
import { type Scorer, shown, unless, withRole } from "./score.ts";

/** An answer without the quotes, emphasis and full stop around it, unless it has nothing else. */
function bare(value: unknown): string {
  const form = normalForm(asText(value));
  return form.replace(/^["'“*`]+|["'”*`.!]+$/g, "") || form;
}

/** JavaScript writes the number 0.0000001 as "1e-7", which an answer need not do. */
const formsOf = (value: unknown): string[] =>
  [value, ...(typeof value === "number" ? [value.toLocaleString("en-US", { maximumSignificantDigits: 21 })] : [])].map(
    bare,
  );

/** The answer is `expected`, but for case, spacing, how numbers are written, and quotes or a full stop around it. An output must equal it. */
export const exact =
  (): Scorer =>
  ({ case: { expected }, text, output = text }) => {
    if (expected === undefined) return undefined;
    const value = (given: unknown) => (typeof given === "string" ? parseJson(given) : toJson(given));
    const isSame = [expected, output].some((each) => typeof each === "object")
      ? !mismatch(value(expected), value(output), true)
      : formsOf(expected).some((form) => formsOf(output).includes(form)) &&
        !confusesPrefixes(asText(expected), asText(output));
    return unless(!isSame && `It answered ${shown(output)}, and not ${shown(expected)}.`);
  };

/** The words of an answer as SQuAD and HotpotQA count them. */
export const wordsOf = (answer: string): string[] =>
  answer
    .toLowerCase()
    .replace(/[!-/:-@[-`{-~]/g, "")
    .split(/\s+/)
    .filter((word) => !["", "a", "an", "the"].includes(word));

/** The F1 of an answer's words against the right ones, by SQuAD's and HotpotQA's rule. A yes or a no is all or nothing. */
export function f1Of(answer: string, truth: string): number {
  const [given, wanted] = [wordsOf(answer), wordsOf(truth)];
  if ([given, wanted].some((words) => /^(yes|no|noanswer)$/.test(words.join(" "))))
    return Number(given.join(" ") === wanted.join(" "));
  const left = [...wanted];
  const shared = given.filter((word) => left.includes(word) && left.splice(left.indexOf(word), 1)).length;
  return shared && (2 * shared) / (given.length + wanted.length);
}

const NUMBER = new RegExp(`${OPEN}[^${CLOSE}]*${CLOSE}%?`, "g");

/** That rule drops punctuation, and so takes "-3.5" for "35". This spells out the punctuation of numbers, to keep it. */
const keepingNumbers = (text: string) =>
  normalForm(text)
    .replace(NUMBER, (number) => number.replace(/[!-/:^]/g, (mark) => `x${mark.charCodeAt(0)}x`))
    .replace(new RegExp(`${CLOSE}(?=\\p{L}|°)`, "gu"), `${CLOSE} `);

/** Whether an answer gives another number in place of one of the right ones, or has none where an amount is wanted. */
const hasWrongNumber = (answer: string, truth: string) =>
  /\d/.test(normalForm(answer))
    ? quantitiesMissing(truth, answer).length > 0 && quantitiesMissing(answer, truth).length > 0
    : /^\P{L}*\d/u.test(truth);

/**
 * The F1 of the answer's words against `expected`, or the best against a list. It passes from `least`, by default 0.5,
 * unless a number is wrong. It checks `expected` in place of `exact`.
 */
export function f1(options: { least?: number } = {}): Scorer {
  checkOptions(options, ["least"], "the scorer f1");
  const { least = 0.5 } = options;
  if (!(typeof least === "number" && least >= 0 && least <= 1))
    throw invalidOption("The least option of the f1 scorer must be a number from 0 to 1.", least);
  const scorer: Scorer = ({ case: { expected }, text }) => {
    if (expected === undefined) return undefined;
    const tries = [expected].flat().map((given) => {
      const truth = asText(given);
      const score = f1Of(keepingNumbers(text), keepingNumbers(truth));
      return { score, pass: score >= least && !hasWrongNumber(text, truth) };
    });
    const [score, pass] = [Math.max(0, ...tries.map(({ score }) => score)), tries.some(({ pass }) => pass)];
    return { pass, score, reason: pass ? undefined : `It answered ${shown(text)}, and not ${shown(expected)}.` };
  };
  // From 0 any words would pass, so it only measures.
  return least > 0 ? withRole("expected", scorer) : scorer;
}

/** The agent has said each of `contains`, in one of its answers, and none of `notContains`. */
export const contains =
  (): Scorer =>
  ({ case: { contains = [], notContains = [] }, conversation }) => {
    if (contains.length + notContains.length === 0) return undefined;
    const isSaid = (words: string) =>
      conversation.some(({ role, text }) => role === "assistant" && mentions(text, words));
    const [missing, banned] = [contains.find((words) => !isSaid(words)), notContains.find(isSaid)];
    return unless((missing && `It never said ${shown(missing)}.`) || (banned && `It said ${shown(banned)}.`));
  };

/** Each of `facts` is in the last prompt, word for word, whatever has been compacted. */
export const facts = (): Scorer => (trial) => {
  const { facts = [] } = trial.case;
  const kept = facts.filter((fact) =>
    [fact, JSON.stringify(fact).slice(1, -1)].some((form) => mentions(trial.prompt, form)),
  );
  const lost = facts.find((fact) => !kept.includes(fact));
  if (facts.length === 0) return undefined;
  return { pass: !lost, score: kept.length / facts.length, reason: lost && `The last prompt lacks ${shown(lost)}.` };
};
