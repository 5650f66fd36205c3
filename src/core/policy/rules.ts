import { invalidOption } from "../../util/errors.ts";
import { isObject } from "../../util/json.ts";
import { plainName } from "../../util/suggest.ts";
import type { Awaitable, RateLimit, RunContext } from "../tool/tool.ts";
import type { Toolset } from "../tool/toolset.ts";
import { checkRate } from "../tool/toolset.ts";

/** Picks out calls: by the tool's name, in which `*` stands for anything, and optionally by their arguments. */
export type Rule =
  | string
  | {
      tool: string;
      /** A test of the arguments, or the value or pattern that each named one must match. */
      // biome-ignore lint/suspicious/noExplicitAny: one rule can cover tools with different inputs
      when?: ((input: any, ctx: RunContext) => boolean) | Record<string, string | number | boolean | RegExp>;
      /** Told to the model when the rule refuses a call. */
      reason?: string;
    };

/** What an agent or a workflow may do, with every sub-agent below it. */
export interface PolicyOptions {
  /** If given, any other call is refused. */
  allow?: readonly Rule[];
  /** Refused, even if allowed or approved. */
  deny?: readonly Rule[];
  /** Need approval, whatever the tool says. */
  ask?: readonly Rule[];
  /** For all tool calls together. */
  rateLimit?: RateLimit;
  /** Refuses every tool and step whose effect is not `"read"`. */
  readOnly?: boolean;
  /**
   * `"ask"` asks a person about a write if another agent under this policy has already made the very same one.
   * `"across-steps"` asks only if that was under another of the workflow's own keys.
   */
  repeats?: "ask" | "across-steps" | "allow";
  /** How many levels of sub-agents there may be. A call that would go deeper is refused. */
  depth?: number;
  /** Once untrusted content is in the thread, whatever changes something or is an egress needs approval. */
  taint?: boolean | { except?: readonly Rule[] };
  /** Sees each call before any approval. It can refuse it, ask a person, or change its arguments. */
  check?(
    call: { toolName: string; input: unknown },
    ctx: RunContext & { signal: AbortSignal },
  ): Awaitable<Ruling | undefined>;
}

/** What a policy's `check` makes of a call. `deny` is told to the model, and `ask` to the person. */
export interface Ruling {
  deny?: string;
  ask?: string;
  input?: unknown;
}

/** A call that has passed its schema. */
export interface RuleSubject {
  toolName: string;
  input: unknown;
  run: RunContext;
}

/** Whether no policy could object to any call of a tool. A provider runs its own tools before we see the call. */
export function isUnrestricted(policies: readonly PolicyOptions[], toolName: string): boolean {
  const names = (rule: Rule) => hasName(typeof rule === "string" ? rule : rule.tool, toolName);
  return policies.every(
    ({ allow, deny = [], ask = [], readOnly, taint, check }) =>
      !(readOnly || taint || check) &&
      ![...deny, ...ask].some(names) &&
      (allow?.some((rule) => names(rule) && (typeof rule === "string" || !rule.when)) ?? true),
  );
}

const hasName = (pattern: string, name: string) =>
  new RegExp(`^${pattern.replace(/[^\w*]/g, "\\$&").replaceAll("*", ".*")}$`).test(name);

/** Of a list of values, one is enough to deny a call, and all must match to allow it. */
export function matchesRule(rule: Rule, { toolName, input, run }: RuleSubject, many: "some" | "every"): boolean {
  const { tool, when } = typeof rule === "string" ? { tool: rule, when: undefined } : rule;
  if (!hasName(tool, toolName)) return false;
  if (typeof when !== "function") {
    return Object.entries(when ?? {}).every(([path, wanted]) => {
      const values = valuesAt(input, path);
      return (
        values.length > 0 &&
        values[many]((value) => (wanted instanceof RegExp ? String(value).search(wanted) >= 0 : value === wanted))
      );
    });
  }
  try {
    const verdict: unknown = when(input, run);
    if (!(verdict instanceof Promise)) return Boolean(verdict);
    // An async test cannot be waited for, so it counts against the call whatever its result.
    verdict.catch(() => {});
    return many === "some";
  } catch {
    return many === "some";
  }
}

/** Every plain value at a dotted path, looking through lists on the way and into whatever is at its end. */
export function valuesAt(input: unknown, path: string): unknown[] {
  const [key = "", ...rest] = path.split(".");
  if (Array.isArray(input)) return input.flatMap((item) => valuesAt(item, path));
  if (!isObject(input)) return path === "" && input !== undefined ? [input] : [];
  return path === "" ? valuesAt(Object.values(input), "") : valuesAt(input[key], rest.join("."));
}

const SETTINGS: Record<string, [test: (value: unknown) => boolean, wanted: string]> = {
  readOnly: [(value) => typeof value === "boolean", "true or false"],
  repeats: [
    (value) => value === "ask" || value === "across-steps" || value === "allow",
    '"ask", "across-steps" or "allow"',
  ],
  depth: [(value) => typeof value === "number" && value >= 0, "a number of at least 0"],
  check: [(value) => typeof value === "function", "a function"],
  taint: [
    (value) =>
      typeof value === "boolean" ||
      (isObject(value) &&
        Object.entries(value).every(([key, rules]) => key === "except" && [rules ?? []].flat().every(isRule))),
    "true, false or { except: [rules] }",
  ],
};

/** The names of a policy's options. */
export const POLICY_OPTIONS = [
  "allow",
  "deny",
  "ask",
  "rateLimit",
  ...Object.keys(SETTINGS),
] as (keyof PolicyOptions)[];

/** Refuses a policy that would quietly enforce nothing. */
export function checkPolicy(policy: PolicyOptions): void {
  for (const [name, rules] of Object.entries(policy)) {
    if (name === "rateLimit") checkRate(rules, "The policy");
    else if (Object.hasOwn(SETTINGS, name)) {
      const [test, wanted] = SETTINGS[name] as (typeof SETTINGS)[string];
      if (rules !== undefined && !test(rules)) throw invalidOption(`A policy's ${name} must be ${wanted}.`, rules);
    } else if (
      !["allow", "deny", "ask"].includes(name) ||
      (rules !== undefined && !(Array.isArray(rules) && rules.every(isRule)))
    ) {
      const message = `Check "${name}" in the policy. "allow", "deny" and "ask" are lists of tool names or of { tool, when }. The other options are "rateLimit", "readOnly", "repeats", "depth", "taint" and "check".`;
      throw invalidOption(message, rules);
    }
  }
}

/** Refuses a rule that was meant for one of an agent's own tools, and could never match it. */
export function checkRules({ allow = [], deny = [], ask = [] }: PolicyOptions, tools: Toolset): void {
  for (const rule of [...allow, ...deny, ...ask]) {
    const { tool, when } = typeof rule === "string" ? { tool: rule, when: undefined } : rule;
    const meant = !tools.names.includes(tool) && tools.names.find((name) => plainName(name) === plainName(tool));
    if (meant) throw invalidOption(`The policy names the tool "${tool}". Did you mean "${meant}"?`, tool);
    const schema = tools.get(tool)?.validator.json();
    const known = schema instanceof Promise ? [] : Object.keys(schema?.properties ?? {});
    const wrong = Object.keys(isObject(when) ? when : {}).find((path) => !known.includes(path.split(".")[0] ?? ""));
    if (wrong && known.length > 0)
      throw invalidOption(
        `The policy tests the argument "${wrong}", and "${tool}" has only ${known.join(", ")}.`,
        wrong,
      );
  }
}

const isRule = (rule: unknown) =>
  typeof rule === "string" ||
  (isObject(rule) &&
    typeof rule.tool === "string" &&
    Object.keys(rule).every((key) => ["tool", "when", "reason"].includes(key)));
