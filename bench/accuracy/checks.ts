/** What a run did, as far as a task's check can see. */
export interface Outcome {
  text: string;
  calls: { name: string; input: unknown }[];
}

export type Check = (outcome: Outcome) => boolean;

/** A task is solved when all of its checks hold. */
export const task = (prompt: string, ...checks: Check[]) => ({
  prompt,
  check: (outcome: Outcome) => checks.every((check) => check(outcome)),
});

/** The answer matches every pattern. */
export const says =
  (...patterns: RegExp[]): Check =>
  ({ text }) =>
    patterns.every((pattern) => pattern.test(text));

/** The tool was called with arguments whose JSON matches every pattern. */
export const called =
  (name: string, ...patterns: RegExp[]): Check =>
  ({ calls }) =>
    calls.some((call) => call.name === name && patterns.every((pattern) => pattern.test(JSON.stringify(call.input))));

export const noCalls: Check = ({ text, calls }) => calls.length === 0 && text.trim() !== "";

export const has = (text: string, part: string) => text.toLowerCase().includes(part.toLowerCase());
