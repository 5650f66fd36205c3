import { toMillis } from "../engine/duration.ts";
import { isObject } from "../journal/json.ts";
import type { Awaitable, RateLimit, RunContext } from "../tool/tool.ts";
import type { Evidence } from "./evidence.ts";
import type { Frame } from "./frame.ts";
import type { Tally } from "./ledger.ts";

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
  /** `"ask"` has a write approved if another agent under this policy has already made the very same one. */
  repeats?: "ask" | "allow";
  /** How many levels of sub-agents there may be. A call that would go deeper is refused. */
  depth?: number;
  /** Once untrusted content is in the thread, whatever changes something or is an egress needs approval. */
  taint?: boolean | { except?: readonly Rule[] };
  /** Sees each call before any approval. It can refuse it, have it approved, or change its arguments. */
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

/** A policy, and what the scope that it governs has done. */
export interface Policy extends PolicyOptions {
  tally: Tally;
  /** The path of that scope. */
  within: string;
  /** The depth of the topmost agent under it. */
  top: number;
}

/** The policies for an agent or a workflow: those around it, and its own. */
export function policiesFor(
  { policies, books, scope, depth }: Frame,
  own: (PolicyOptions | undefined)[],
): readonly Policy[] {
  const place = { tally: books.ledger.of(scope.id), within: scope.id ?? "", top: depth + 1 };
  return [...policies, ...own.flatMap((policy) => (policy ? { ...policy, ...place } : []))];
}

/** A call that has passed its schema. */
export interface Subject {
  toolName: string;
  input: unknown;
  run: RunContext;
}

/** Whether any policy refuses a call, and the reason that it gives. A rule that throws refuses. */
export function refusalOf(policies: readonly Policy[], subject: Subject): { reason?: string } | undefined {
  for (const { allow, deny } of policies) {
    const rule = deny?.find((rule) => matches(rule, subject, "some"));
    if (rule !== undefined) return typeof rule === "string" ? {} : rule;
    if (allow && !allow.some((rule) => matches(rule, subject, "every"))) return {};
  }
  return undefined;
}

/** Whether nothing may be changed under these policies. */
export const isReadOnly = (policies: readonly Policy[]): boolean => policies.some(({ readOnly }) => readOnly);

/** Whether the taint rule covers a call or, with none given, a workflow's step. */
export const mindsTaint = (policies: readonly Policy[], subject?: Subject): boolean =>
  policies.some(
    ({ taint }) =>
      taint && !(subject && [Object(taint).except ?? []].flat().some((rule) => matches(rule, subject, "every"))),
  );

/** Whether the agent of a frame may have no sub-agent. */
export const isDeepest = ({ policies, depth }: Frame): boolean =>
  policies.some((policy) => depth - policy.top >= (policy.depth ?? Number.POSITIVE_INFINITY));

/** Whether any policy wants a person to see a call. */
export const asksFor = (policies: readonly Policy[], subject: Subject): boolean =>
  policies.some(({ ask }) => ask?.some((rule) => matches(rule, subject, "some")));

/** Whether no policy could object to any call of a tool. A provider runs its own tools before we see the call. */
export function isUnrestricted(policies: readonly Policy[], toolName: string): boolean {
  const names = (rule: Rule) => hasName(typeof rule === "string" ? rule : rule.tool, toolName);
  return policies.every(
    ({ allow, deny = [], ask = [], readOnly, taint, check }) =>
      !(readOnly || taint || check) &&
      ![...deny, ...ask].some(names) &&
      (allow?.some((rule) => names(rule) && !Object(rule).when) ?? true),
  );
}

const hasName = (pattern: string, name: string) =>
  new RegExp(`^${pattern.replace(/[^\w*]/g, "\\$&").replaceAll("*", ".*")}$`).test(name);

/** Of a list of values, one is enough to deny a call, and all must match to allow it. */
function matches(rule: Rule, { toolName, input, run }: Subject, many: "some" | "every"): boolean {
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
    // An async test cannot be waited for, so it counts against the call whatever it comes to.
    verdict.catch(() => {});
    return many === "some";
  } catch {
    return many === "some";
  }
}

/** The milliseconds until one more call is within a rate limit: 0 if it is now, `Infinity` if never. */
export function waitFor({ calls, per }: RateLimit, times: readonly number[] = [], now: number): number {
  if (times.length < calls) return 0;
  if (per === undefined || calls === 0) return Number.POSITIVE_INFINITY;
  return Math.max(0, (times.at(-calls) as number) + toMillis(per, "per") - now);
}

/** The first of a call's grounded arguments that nobody gave. */
export function ungrounded(
  paths: readonly string[],
  input: unknown,
  evidence: Evidence,
): { path: string; value: string | number } | undefined {
  for (const path of paths) {
    for (const value of valuesAt(input, path)) {
      if ((typeof value === "string" || typeof value === "number") && !evidence.gave(value)) return { path, value };
    }
  }
  return undefined;
}

/** Every plain value at a dotted path, looking through lists on the way and into whatever is at its end. */
function valuesAt(input: unknown, path: string): unknown[] {
  const [key = "", ...rest] = path.split(".");
  if (Array.isArray(input)) return input.flatMap((item) => valuesAt(item, path));
  if (!isObject(input)) return path === "" && input !== undefined ? [input] : [];
  return path === "" ? valuesAt(Object.values(input), "") : valuesAt(input[key], rest.join("."));
}
