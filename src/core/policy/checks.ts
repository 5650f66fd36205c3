// The checks that decide whether a tool call or a workflow's step may run. To add one, add it to `CHECKS`.
// They do not see a workflow's read steps, the loop's own tools, or tools that a provider runs (see `isUnrestricted`).

import type { Json } from "../../util/json.ts";
import { toJson } from "../../util/json.ts";
import { checkOptions } from "../../util/options.ts";
import type { Scope } from "../engine/scope.ts";
import type { ApprovalRule, Place } from "../journal/events.ts";
import { isWithin } from "../journal/events.ts";
import { type SharedRule, writeFingerprint } from "../thread/effects.ts";
import type { Tally } from "../thread/ledger.ts";
import type { ThreadLoader } from "../thread/loader.ts";
import type { ThreadState } from "../thread/state.ts";
import type { CallMeta } from "../thread/values.ts";
import type { Input } from "../tool/input.ts";
import { checkInput } from "../tool/input.ts";
import type { Awaitable, RunContext, ToolContext } from "../tool/tool.ts";
import type { ToolEntry } from "../tool/toolset.ts";
import { namesOf, SAFEGUARDS } from "../tool/toolset.ts";
import { approvalFor } from "./approval-rule.ts";
import type { PolicyOptions, RuleSubject } from "./rules.ts";
import { matchesRule, POLICY_OPTIONS, valuesAt } from "./rules.ts";
import { withSharedRules } from "./taint-rule.ts";

/** A call or a step that is about to run. */
export interface Action {
  place: Place;
  input: Input;
  frame: { policies: Policies; thread: ThreadState; loader: ThreadLoader; run: RunContext; depth: number };
  /** The words of a refusal. */
  prompts: RefusalPrompts;
  /** Absent for a workflow's step. Such a step is only checked if its effect is not "read". */
  call?: {
    entry: ToolEntry;
    /** The arguments as the model wrote them. */
    written: Json;
    /** What will be stored with the call. */
    meta: CallMeta;
    context(): ToolContext;
    /** Whether its `once` key has been used without a tenant, and not yet by its own. */
    isUsedWithoutTenant(input: Input): Promise<boolean>;
  };
}

/** What the model is told of a call that a check denies. */
export interface RefusalPrompts {
  forbidden(reason: string | undefined): string;
  ungrounded(name: string, value: string): string;
  readOnly(): string;
  tooDeep(): string;
  spoilt(): string;
}

type Denial = { type: "deny"; code: string; message: string };

/** What one check says. `undefined` means that it has no objection. `reason` and `again` are told to the person who is asked. */
type Finding =
  Denial | { type: "ask"; reason?: string; again?: string; rule?: ApprovalRule; isGrantable?: true } | undefined;

/**
 * The result of all checks. `input` is the arguments after any change by a policy's `check`. `isGrantable` is true only
 * if every check that asks lets a grant answer for the person.
 */
export type Verdict =
  | Denial
  | { type: "allow"; input: Input }
  | { type: "ask"; input: Input; reasons: string[]; again?: string; rule?: ApprovalRule; isGrantable?: boolean };

/**
 * How far a call has come. It is "asked" while its request is open, when no verdict counts. It is "approved" once a
 * person has said yes or it has started before, when only a denial counts.
 */
export type Stage = "new" | "asked" | "approved";

interface Check {
  /** Truthy if the check could ever object to this tool. `entry` is undefined for a workflow's step. Checks that do not apply are left out. It may read only `TOOL_OPTIONS` of a tool. */
  applies(entry: ToolEntry | undefined, policies: readonly PolicyOptions[]): unknown;
  /** Every check runs for a new action. These are the later stages at which it runs again. */
  rerun?: readonly Stage[];
  /** It is skipped if a person is going to be asked anyway, whatever grants there are. */
  unlessAsking?: true;
  run(action: Action): Awaitable<Finding>;
}

const ASK = { type: "ask" } as const;
const ASK_UNLESS_GRANTED = { type: "ask", isGrantable: true } as const;
const forbid = ({ prompts }: Action, reason?: string): Denial => ({
  type: "deny",
  code: "forbidden",
  message: prompts.forbidden(reason),
});
const subjectOf = ({ call, input, frame }: Action): RuleSubject => ({
  toolName: call?.entry.name ?? "",
  input: input.value,
  run: frame.run,
});
/** What a sub-agent does is checked where it does it. */
const changesSomething = (entry: ToolEntry | undefined) =>
  !entry || (entry.tool.execute && entry.tool.effect !== "read");

/** The `allow` and `deny` rules. A rule that throws denies. */
const rules: Check = {
  rerun: ["approved"],
  applies: (entry, policies) => entry && policies.some(({ allow, deny }) => allow || deny),
  run(action) {
    const subject = subjectOf(action);
    for (const { allow, deny } of action.frame.policies.list) {
      const rule = deny?.find((rule) => matchesRule(rule, subject, "some"));
      if (rule !== undefined) return forbid(action, typeof rule === "string" ? undefined : rule.reason);
      if (allow && !allow.some((rule) => matchesRule(rule, subject, "every"))) return forbid(action);
    }
    return undefined;
  },
};

const readOnly: Check = {
  rerun: ["approved"],
  applies: (entry, policies) => changesSomething(entry) && policies.some(({ readOnly }) => readOnly),
  run: (action) => forbid(action, action.prompts.readOnly()),
};

const depth: Check = {
  rerun: ["approved"],
  applies: (entry, policies) => entry?.isRunnable && policies.some(({ depth }) => depth !== undefined),
  run(action) {
    const { policies, depth } = action.frame;
    const isDeepest = policies.list.some((policy) => depth - policy.top >= (policy.depth ?? Number.POSITIVE_INFINITY));
    return isDeepest ? forbid(action, action.prompts.tooDeep()) : undefined;
  },
};

/** The policies' own `check` functions. Arguments that one of them changes pass the schema and the rules again. */
const custom: Check = {
  rerun: ["approved"],
  applies: (entry, policies) => entry && policies.some(({ check }) => check),
  async run(action) {
    const { entry, context } = action.call as NonNullable<Action["call"]>;
    let reason: string | undefined;
    for (const { check } of action.frame.policies.list) {
      const input = toJson(action.input.json);
      const ruling = await check?.({ toolName: entry.name, input }, context());
      // A denial under another name must not let the call pass.
      if (ruling) checkOptions(ruling, ["deny", "ask", "input"], "what a policy's check returns");
      if (ruling?.deny !== undefined) return forbid(action, ruling.deny);
      if (ruling?.ask !== undefined) reason ??= ruling.ask || "A policy's check asks for approval.";
      if (ruling?.input === undefined) continue;
      const changed = await checkInput(entry.validator, toJson(ruling.input) ?? null);
      if ("problems" in changed) return forbid(action, action.prompts.spoilt());
      action.input = { ...changed, repaired: true };
      const denial = await rules.run(action);
      if (denial) return denial;
    }
    return reason === undefined ? undefined : { type: "ask", reason };
  },
};

/** A write that another agent of the run has made. From here on this call counts as made too. */
const repeats: Check = {
  rerun: ["asked", "approved"],
  applies: (entry, policies) =>
    entry?.tool.execute &&
    !entry.tool.once &&
    (entry.tool.effect ?? "write") === "write" &&
    policies.some(asksAboutRepeats),
  run({ call, input, place, frame: { policies, thread } }) {
    const { entry, meta } = call as NonNullable<Action["call"]>;
    const { writes } = thread;
    meta.print = writeFingerprint(entry.name, input.json);
    writes.add(meta.print, entry.name, place);
    const asking = policies.list.filter(asksAboutRepeats);
    const askAgain = (again: string): Finding => {
      meta.isRepeat = true;
      return { type: "ask", again };
    };
    if (writes.isRepeat(meta.print, place, (path) => asking.some((policy) => compares(policy, path, place.path))))
      return askAgain("Another agent of this run has made the same call.");
    if (entry.tool.incremental || policies.sameTask.length === 0) return undefined;
    // A model that has another try at a task may word the same write otherwise.
    const isSameTask = (path: string) => policies.sameTask.some((scope) => isWithin(path, scope));
    return namesOf(entry).some((name) => writes.isRepeat(name, place, isSameTask))
      ? askAgain("Another attempt at this task has already called it.")
      : undefined;
  },
};

const asksAboutRepeats = ({ repeats }: PolicyOptions) => repeats === "ask" || repeats === "across-steps";

/** Whether, under a policy, the call at `path` can be a repeat of the call at `other`. */
function compares({ repeats, within }: ScopedPolicy, other: string, path: string): boolean {
  const stepOf = (path: string) => path.slice(within ? within.length + 1 : 0).split("/", 1)[0];
  return isWithin(other, within) && (repeats === "ask" || stepOf(other) !== stepOf(path));
}

/** What the approver is told of a call that may repeat another. */
export const MAY_REPEAT = "An earlier attempt may have taken effect.";

/** A call of a tool whose earlier call may or may not have happened, or has made a write in a run that a rewind has dropped. */
const mayRepeat: Check = {
  rerun: ["approved"],
  applies: (entry) => entry,
  run({ call, input, frame: { thread } }) {
    if (!call) return undefined;
    const names = namesOf(call.entry);
    const again = thread.writes.isInDoubt(names, call.written, input.json) ? MAY_REPEAT : undefined;
    const reason = thread.droppedWrites.reasonForCall(names);
    return again || reason ? { type: "ask", again, reason } : undefined;
  },
};

/** What the approver is told of a tenant's call or step whose `once` key was used before there were tenants. */
export const USED_WITHOUT_TENANT = "Its once key has been used without a tenant, so this may have been done already.";

const usedWithoutTenant: Check = {
  rerun: ["approved"],
  applies: (entry) => entry?.tool.once,
  run: async ({ call, input, frame }) =>
    frame.run.tenantId !== undefined && (await call?.isUsedWithoutTenant(input))
      ? { type: "ask", reason: USED_WITHOUT_TENANT }
      : undefined,
};

/** Arguments that must come from the user, the application or a tool. */
const grounded: Check = {
  applies: (entry) => entry?.tool.grounded,
  async run({ call, input, frame, prompts }) {
    for (const path of call?.entry.tool.grounded ?? []) {
      const values = valuesAt(input.json, path).filter(
        (value) => typeof value === "string" || typeof value === "number",
      );
      const invented = values.length > 0 ? await frame.loader.findInvented(values) : undefined;
      if (invented !== undefined)
        return { type: "deny", code: "ungrounded", message: prompts.ungrounded(path, JSON.stringify(invented)) };
    }
    return undefined;
  },
};

/** A change or an egress after untrusted content has come into the thread. */
const taint: Check = {
  applies: (entry, policies) => (entry?.tool.egress || changesSomething(entry)) && policies.some(({ taint }) => taint),
  run(action) {
    const source = action.frame.thread.taint.at(action.place.path);
    const covers = ({ taint }: PolicyOptions) => {
      const exceptions = action.call && typeof taint === "object" ? [taint.except ?? []].flat() : [];
      return taint && !exceptions.some((rule) => matchesRule(rule, subjectOf(action), "every"));
    };
    const { policies, thread } = action.frame;
    if (source === undefined || !withSharedRules(policies.list, thread.taint.sharedRules).some(covers))
      return undefined;
    return { type: "ask", reason: `Untrusted content from ${source} is in this conversation.` };
  },
};

const risk: Check = {
  applies: (entry) => entry?.tool.risk === "high" || entry?.tool.risk === "critical",
  run: ({ call }) => (call?.entry.tool.risk === "critical" ? ASK : ASK_UNLESS_GRANTED),
};

const askRules: Check = {
  unlessAsking: true,
  applies: (entry, policies) => entry && policies.some(({ ask }) => ask),
  run: (action) =>
    action.frame.policies.list.some(({ ask }) => ask?.some((rule) => matchesRule(rule, subjectOf(action), "some")))
      ? ASK
      : undefined,
};

/** It runs even if a person is asked anyway, since it may say who that has to be. */
const needsApproval: Check = {
  applies: (entry) => entry?.tool.needsApproval,
  async run({ call, input }) {
    const { entry, context } = call as NonNullable<Action["call"]>;
    const needed = await approvalFor(entry.tool, input.value, context);
    return typeof needed === "object" ? { type: "ask", rule: needed } : needed ? ASK_UNLESS_GRANTED : undefined;
  },
};

/** Every check, in order. The first denial decides. Otherwise a person is asked if any check wants that. */
const CHECKS: readonly Check[] = [
  rules,
  readOnly,
  depth,
  custom,
  repeats,
  mayRepeat,
  usedWithoutTenant,
  grounded,
  taint,
  risk,
  askRules,
  needsApproval,
];

/** Runs the checks that apply to an action. */
export async function evaluate(action: Action, stage: Stage): Promise<Verdict> {
  const reasons: string[] = [];
  let [isAsking, again]: [boolean, string | undefined] = [false, undefined];
  let rule: ApprovalRule | undefined;
  let isGrantable = true;
  for (const check of action.frame.policies.checksFor(action.call?.entry, action.frame.thread.taint.sharedRules)) {
    if ((stage !== "new" && !check.rerun?.includes(stage)) || (!isGrantable && check.unlessAsking)) continue;
    const finding = await check.run(action);
    if (finding?.type === "deny") return finding;
    if (finding?.reason) reasons.push(finding.reason);
    isAsking ||= finding !== undefined;
    if (finding && !finding.isGrantable) isGrantable = false;
    again = finding?.again ?? again;
    rule ??= finding?.rule;
  }
  return isAsking
    ? { type: "ask", input: action.input, reasons, again, rule, isGrantable }
    : { type: "allow", input: action.input };
}

/** A policy, and the scope that it governs. */
export interface ScopedPolicy extends PolicyOptions {
  /** What that scope has used. */
  tally: Tally;
  /** Its path. */
  within: string;
  /** The depth of the topmost agent under it. */
  top: number;
  /** The name of the agent or workflow that has it. */
  owner: string;
}

const TOOL_OPTIONS = [...SAFEGUARDS, "execute"] as const;
const STEP = {};

/**
 * The checks of each agent's tool, and the options for which they were chosen. They serve all of the agent's runs, and
 * are chosen again only if the tool comes under other policies, or a program changes one of those options.
 */
const composed = new WeakMap<object, { options: unknown[]; checks: readonly Check[] }>();

/** The policies that hold at one place in a run, the outermost first. */
export class Policies {
  readonly list: readonly ScopedPolicy[];
  /** The paths of the scopes that are other attempts at the task of this place. */
  readonly sameTask: readonly string[];
  constructor(list: readonly ScopedPolicy[] = [], sameTask: readonly string[] = []) {
    this.list = list;
    this.sameTask = sameTask;
  }

  /** These policies, for a child that has the same task as some scopes. The nearest `repeats` setting can allow that. */
  withSameTask(paths: readonly string[]): Policies {
    if (paths.length === 0 || this.list.findLast(({ repeats }) => repeats)?.repeats === "allow") return this;
    return new Policies(this.list, [...this.sameTask, ...paths]);
  }

  /** These policies, and those of an agent or a workflow that starts in a scope. */
  with(
    own: (PolicyOptions | undefined)[],
    at: { scope: Scope; thread: ThreadState; depth: number },
    owner: string,
  ): Policies {
    const given = own.filter((policy) => policy !== undefined);
    if (given.length === 0) return this;
    const place = { tally: at.thread.ledger.of(at.scope.id), within: at.scope.id ?? "", top: at.depth + 1, owner };
    return new Policies([...this.list, ...given.map((policy) => ({ ...policy, ...place }))], this.sameTask);
  }

  /** The checks that apply to a tool or, with none given, to a workflow's step. */
  checksFor(entry: ToolEntry | undefined, sharedRules: readonly SharedRule[] = []): readonly Check[] {
    const options: unknown[] = [sharedRules.length > 0];
    if (entry) for (const name of TOOL_OPTIONS) options.push(entry.tool[name]);
    for (const policy of this.list) for (const name of POLICY_OPTIONS) options.push(policy[name]);
    const known = composed.get(entry ?? STEP);
    if (known?.options.length === options.length && known.options.every((value, index) => value === options[index]))
      return known.checks;
    const checks = CHECKS.filter((check) => check.applies(entry, withSharedRules(this.list, sharedRules)));
    composed.set(entry ?? STEP, { options, checks });
    return checks;
  }
}
