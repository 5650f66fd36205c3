import { toMillis } from "../engine/duration.ts";
import { invalidOption } from "../journal/errors.ts";
import { isObject } from "../journal/json.ts";
import { plainName } from "../tool/suggest.ts";
import type { RateLimit } from "../tool/tool.ts";
import { checkOptions } from "./checks.ts";
import type { PolicyOptions } from "./policy.ts";
import type { Toolset } from "./toolset.ts";

const SETTINGS: Record<string, [test: (value: unknown) => boolean, wanted: string]> = {
  readOnly: [(value) => typeof value === "boolean", "true or false"],
  repeats: [(value) => value === "ask" || value === "allow", '"ask" or "allow"'],
  depth: [(value) => typeof value === "number" && value >= 0, "a number from 0"],
  check: [(value) => typeof value === "function", "a function"],
  taint: [
    (value) =>
      typeof value === "boolean" ||
      (isObject(value) &&
        Object.entries(value).every(([key, rules]) => key === "except" && [rules ?? []].flat().every(isRule))),
    "true, false or { except: [rules] }",
  ],
};

/** Refuses a policy that would quietly enforce nothing. */
export function checkPolicy(policy: PolicyOptions): void {
  for (const [name, rules] of Object.entries(policy)) {
    if (name === "rateLimit") checkRate(rules, "The policy");
    else if (Object.hasOwn(SETTINGS, name)) {
      const [test, wanted] = SETTINGS[name] as (typeof SETTINGS)[string];
      if (rules !== undefined && !test(rules)) throw invalidOption(`A policy's ${name} is ${wanted}.`, rules);
    } else if (
      !["allow", "deny", "ask"].includes(name) ||
      (rules !== undefined && !(Array.isArray(rules) && rules.every(isRule)))
    ) {
      const message = `A policy has "allow", "deny" and "ask", each a list of tool names or { tool, when }, and "rateLimit", "readOnly", "repeats", "depth", "taint" and "check". Check "${name}".`;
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
    const known = Object.keys(Object(Object(tools.get(tool)?.validator.json()).properties));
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

/** Refuses a rate limit that cannot be read. */
export function checkRate(rate: RateLimit | undefined, owner: string): void {
  if (rate === undefined) return;
  checkOptions(rate, ["calls", "per"], "a rateLimit");
  if (rate.per !== undefined) toMillis(rate.per, `${owner}'s rateLimit.per`);
  if (Number.isInteger(rate.calls) && rate.calls >= 0) return;
  throw invalidOption(`${owner}'s rateLimit is { calls, per? }, such as { calls: 5, per: "1m" }.`, rate);
}
