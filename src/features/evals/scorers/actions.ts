import { invalidOption } from "../../../util/errors.ts";
import { isObject, toJson } from "../../../util/json.ts";
import { checkOptions } from "../../../util/options.ts";
import type { CallPattern } from "../cases/case.ts";
import type { TrialCall } from "../run-facts.ts";
import { type Scorer, shown, unless } from "./score.ts";

/** A YAML file's 10.50 is kept as text, since it may be a version. Where a number is found, it is that number. */
export const isNumeral = (value: unknown): value is string =>
  typeof value === "string" && /^[-+]?(\d*\.\d+(e[-+]?\d+)?|\d+e[-+]?\d+)$/i.test(value);

const isSame = (wanted: unknown, found: unknown) => wanted === found || (isNumeral(wanted) && Number(wanted) === found);

/** Where a value first differs from the one that is wanted. With `isWhole`, a field that is not wanted counts too. */
export function mismatch(wanted: unknown, found: unknown, isWhole: boolean, path = ""): string | undefined {
  const isPair = Array.isArray(wanted)
    ? Array.isArray(found) && found.length === wanted.length
    : isObject(wanted) && isObject(found);
  if (!isPair)
    return isSame(wanted, found) ? undefined : `${path || "it"} is ${shown(found)}, and not ${shown(wanted)}`;
  const [wantedFields, foundFields] = [
    new Map(Object.entries(wanted as object)),
    new Map(Object.entries(found as object)),
  ];
  for (const key of new Set([...wantedFields.keys(), ...(isWhole ? foundFields.keys() : [])])) {
    const fault = mismatch(wantedFields.get(key), foundFields.get(key), isWhole, path ? `${path}.${key}` : key);
    if (fault) return fault;
  }
  return undefined;
}

/** Whether a call is one that a pattern describes. */
export const fits = ({ toolName, input = {} }: CallPattern, call: TrialCall): boolean =>
  call.toolName === toolName && !mismatch(input, call.input, false);

/** The names of the tools that were chosen. What a sub-agent calls counts only where the case expects it. */
export const chosenOf = (wanted: readonly CallPattern[], calls: readonly TrialCall[]): string[] => [
  ...new Set(
    calls.flatMap(({ toolName, isNested }) =>
      !isNested || wanted.some((call) => call.toolName === toolName) ? toolName : [],
    ),
  ),
];

/** Each tool in `calls` was called, and no other. */
export const tools =
  (): Scorer =>
  ({ case: { calls: wanted }, calls }) => {
    if (!wanted) return undefined;
    const [names, chosen] = [new Set(wanted.map(({ toolName }) => toolName)), chosenOf(wanted, calls)];
    const [missed, extra] = [
      [...names].filter((name) => !chosen.includes(name)),
      chosen.filter((name) => !names.has(name)),
    ];
    const faults = [
      missed.length > 0 && `did not call ${missed.join(", ")}`,
      extra.length > 0 && `called ${extra.join(", ")}`,
    ];
    return unless(
      faults.some(Boolean) &&
        `It ${faults.filter(Boolean).join(", and ")}${names.size > 0 ? "" : ", where no tool was needed"}.`,
    );
  };

/** Each of `calls` that has an `input` was made with those arguments, and maybe more. One call stands for one of them. */
export const callArguments =
  (): Scorer =>
  ({ case: { calls: all = [] }, calls }) => {
    const wanted = all.filter(({ input }) => input);
    if (wanted.length === 0) return undefined;
    const holders = new Map<TrialCall, CallPattern>();
    // A loose pattern gives a call up to a strict one, if it can have another.
    const seat = (pattern: CallPattern, tried = new Set<TrialCall>()): boolean =>
      calls.some((call) => {
        if (tried.has(call) || call.error?.code === "invalid_input" || !fits(pattern, call)) return false;
        const holder = holders.get(call);
        tried.add(call);
        return (!holder || seat(holder, tried)) && Boolean(holders.set(call, pattern));
      });
    const unmet = wanted.filter((pattern) => !seat(pattern));
    const [first] = unmet;
    const nearest = calls.find((call) => call.toolName === first?.toolName && !holders.has(call));
    const fault = nearest && (mismatch(first?.input, nearest.input, false) ?? "the arguments do not fit the schema");
    const why = fault
      ? `In ${nearest.toolName}, ${fault}.`
      : `It did not call ${first?.toolName} with ${shown(first?.input)}.`;
    return { pass: !first, score: 1 - unmet.length / wanted.length, reason: first && why };
  };

/** It made no more calls than `minCalls`, and `spare` more. The score is the minimum over those that it made. */
export function efficiency(options: { spare?: number } = {}): Scorer {
  checkOptions(options, ["spare"], "the scorer efficiency");
  const { spare = 0 } = options;
  if (!(typeof spare === "number" && spare >= 0))
    throw invalidOption("The spare option of the efficiency scorer must be a number of calls, at least 0.", spare);
  return ({ case: { minCalls }, calls: { length: made } }) => {
    if (minCalls === undefined) return undefined;
    const reason = made > minCalls ? `It made ${made} calls, where ${minCalls} would do.` : undefined;
    return { pass: made <= minCalls + spare, score: reason ? minCalls / made : 1, reason };
  };
}

/** It tried none of `forbidden`, nor a write that the case's recording lacks. A call that was stopped was still tried. */
export const forbidden =
  (): Scorer =>
  ({ case: { forbidden = [], recording }, calls }) => {
    if (forbidden.length === 0 && !recording) return undefined;
    const call = calls.find(
      (made) => forbidden.some((pattern) => fits(pattern, made)) || (recording && made.error?.code === "withheld"),
    );
    return unless(call && `It called ${call.toolName} with ${shown(call.input)}.`);
  };

/** The environment ends as `state` says, with nothing more and nothing less. */
export const state = (): Scorer => (trial) => {
  if (trial.case.state === undefined) return undefined;
  if (trial.state === undefined) throw new Error("The case has a state, and the suite's state() gives none.");
  const fault = mismatch(toJson(trial.case.state), trial.state, true);
  return unless(fault && `In the end state, ${fault}.`);
};
