// A taint rule on one member of a team would be no use if the member could hand what it has read to another. So once
// that member has run, its rule holds for the whole thread, unless the run's own agent or workflow has one.

import { hash } from "../../util/hash.ts";
import type { Scope } from "../engine/scope.ts";
import type { SharedRule } from "../thread/effects.ts";
import { note } from "../thread/records.ts";
import type { ThreadState } from "../thread/state.ts";
import type { PolicyOptions, Rule } from "./rules.ts";

type Scoped = PolicyOptions & { within: string };

const exceptionsOf = ({ taint }: PolicyOptions): Rule[] =>
  typeof taint === "object" ? [taint.except ?? []].flat() : [];

/** Equal for rules with the same exceptions, tests of arguments included. */
const idOf = (policy: PolicyOptions): string =>
  hash(
    JSON.stringify(exceptionsOf(policy), (_, value) =>
      typeof value === "function" || value instanceof RegExp ? String(value) : value,
    ),
    8,
  );

/** Journals the taint rule of a sub-agent or a child workflow as it starts. */
export function shareTaintRule({
  scope,
  thread,
  policies,
}: {
  scope: Scope;
  thread: ThreadState;
  policies: { list: readonly Scoped[] };
}): void {
  const outermost = policies.list.find(({ taint }) => taint);
  if (!outermost || outermost.within !== scope.id || thread.taint.isSealed(scope.path)) return;
  const id = idOf(outermost);
  // An exception with a test of the arguments cannot be stored, so it holds only where the rule itself does.
  const except = exceptionsOf(outermost).filter((rule) => typeof rule === "string");
  if (!thread.taint.sharedRules.some((rule) => rule.id === id)) note(scope, "taint-rule", "taint-rule", { id, except });
}

/** Some policies, and those of the thread's shared rules that they do not have already. */
export function withSharedRules(policies: readonly Scoped[], shared: readonly SharedRule[]): readonly PolicyOptions[] {
  const own = shared.length > 0 ? policies.filter(({ taint }) => taint) : [];
  if (shared.length === 0 || own[0]?.within === "") return policies;
  const others = shared.filter(({ id }) => !own.some((policy) => idOf(policy) === id));
  return [...policies, ...others.map(({ except }) => ({ taint: { except } }))];
}
