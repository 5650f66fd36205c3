import { adopting, isIncomplete } from "../../extend.ts";
import { type AgentOptions, model, type Runnable, StepwellError, type WorkflowContext } from "../../index.ts";
import { codeOf, invalidOption, isDenial } from "../../util/errors.ts";
import { isObject } from "../../util/json.ts";
import {
  type AllowIncomplete,
  checkRunnable,
  DELEGATED,
  incompleteAllowed,
  missing,
  type PatternOptions,
  pattern,
  READ,
  type Result,
  recordSettings,
} from "./pattern.ts";
import type { Prompts } from "./prompts.ts";

/** The options of every team. */
export interface TeamOptions extends PatternOptions {
  /** By name, in order. Each has its own context and tools, and is given text. A member without a model uses the team's model. */
  members: Record<string, Runnable>;
  /**
   * Checks a member's result before anyone else sees it. Return a string that says what is wrong to give the member one
   * more try.
   */
  validate?(result: Result, about: { member: string }): true | string | PromiseLike<true | string>;
  /** The members whose incomplete result the others may build on, or `true` for all. By default it counts as a failure. */
  allowIncomplete?: AllowIncomplete;
}

type ChildOptions = Parameters<WorkflowContext["run"]>[3];

/** The members of a team in one run. */
export interface Team {
  /** The members' names when the run began. */
  names: string[];
  /** Those whose incomplete result the others may build on. */
  allowed?: string[];
  /** Gives a member some work. Throws if it fails, if it is incomplete and that is not allowed, or if its result does not pass `validate`. */
  ask(name: string, key: string, input: string, options?: ChildOptions): Promise<Result>;
}

/** Checks a team's options. Returns its prompts, its members, and `define`, which turns a function into the team's workflow. */
export function team(kind: string, options: TeamOptions & Pick<AgentOptions, "model">, own: readonly string[]) {
  // A supervisor's model decides what to do about an incomplete result.
  const shared = kind === "supervisor" ? ["members", "validate"] : ["members", "validate", "allowIncomplete"];
  const { prompts, define } = pattern(kind, options, [...own, ...shared]);
  const given = isObject(options.members) ? options.members : {};
  const members = new Map(Object.entries(adopting(given, options.model ? model(options.model) : undefined)));
  if (members.size === 0) throw invalidOption(`Give ${kind}() its members by name, as in members: { writer, editor }.`);
  for (const [name, member] of members) {
    if (!/^[A-Za-z][\w-]{0,39}$/.test(name))
      throw invalidOption(
        `A member's name must be a letter and up to 39 more letters, digits, _ and -, not "${name}".`,
        name,
      );
    checkRunnable(member, `The member "${name}"`);
  }

  const allowed = incompleteAllowed(kind, options.allowIncomplete, [...members.keys()]);

  return {
    prompts,
    members,
    /** A member's name, and what it is for. */
    describe: (name: string) => [name, members.get(name)?.description].filter(Boolean).join(": "),
    define: <Settings, Output>(
      uses: readonly unknown[],
      configured: Settings,
      body: (task: string, team: Team & Settings, ctx: WorkflowContext) => Promise<Result<Output>>,
    ) =>
      define([...members.values(), ...uses], async (task, ctx) => {
        const settings = await recordSettings(ctx, {
          ...configured,
          names: [...members.keys()],
          validates: Boolean(options.validate),
          allowed: allowed.length > 0 ? allowed : undefined,
        });
        let stopReason: string | undefined;
        const ask: Team["ask"] = async (name, key, input, more) => {
          const member = members.get(name) ?? missing(`member "${name}"`);
          const check = settings.validates
            ? (result: Result) => options.validate?.(result, { member: name }) ?? true
            : undefined;
          const isAllowed = settings.allowed?.includes(name);
          const result = await runMember(ctx, key, { member, name, check, prompts }, input, {
            allowIncomplete: isAllowed,
            ...more,
          });
          if (isAllowed && result.outcome === "incomplete" && !isHandoff(result)) stopReason ??= result.stopReason;
          return result;
        };
        const result = await body(task, { ...settings, ask }, ctx);
        return isIncomplete(result) ? result : { ...result, stopReason: stopReason ?? result.stopReason };
      }),
  };
}

/** What the `stopReason` of a member that hands over begins with. The next member's name follows, and then any reason why it is incomplete. */
export const HANDOFF = "handoff:";

/** Whether a member has ended by handing over. */
export const isHandoff = ({ stopReason }: Result): boolean => stopReason?.startsWith(HANDOFF) ?? false;

interface MemberCall {
  member: Runnable;
  name: string;
  check: ((result: Result) => unknown) | undefined;
  prompts: Prompts;
}

/** Runs a member, and once more if `check` rejects its result. */
export async function runMember(
  ctx: WorkflowContext,
  key: string,
  call: MemberCall,
  input: string,
  options?: ChildOptions,
): Promise<Result> {
  const { member, name, check, prompts } = call;
  for (let [attemptKey, request] = [key, input]; ; attemptKey = `${key} again`) {
    const others = (options?.sameTaskAs ?? []).flatMap((other) => [other, `${other} again`]);
    const sameTaskAs = attemptKey === key ? others : [...others, key];
    const result = await ctx.run(attemptKey, member, request, { ...DELEGATED, ...options, sameTaskAs });
    // A vote or a handoff is not the member's work.
    if (!check || options?.outputSchema || isHandoff(result)) return result;
    const verdict = await ctx.step(`${attemptKey} check`, () => check(result), READ);
    if (verdict === true) return result;
    const problem = String(verdict || "It was refused.");
    // A member with an inputSchema cannot be told in text what to fix.
    if (attemptKey !== key || member.inputSchema)
      throw new StepwellError("invalid_result", `The result of "${name}" is not valid: ${problem}`);
    request = prompts.revise(input, result.text, problem);
  }
}

/** The `stopReason` for a member's error. */
export function stopReasonOf(error: unknown): string {
  if (isDenial(error)) return "denied";
  return codeOf(error) === "invalid_result" ? "invalid-result" : "member-failed";
}

/** Gives several members work at once. `stopReason` is set if some failed, and it throws if all did. */
export async function askAll<T>(jobs: readonly Promise<T>[]): Promise<{ done: T[]; stopReason?: string }> {
  // A resume retries from the step of the thrown error, so the earliest error is thrown.
  const errors: unknown[] = [];
  const fail = (error: unknown) => void errors.push(error);
  const done = (await Promise.all(jobs.map((job) => job.catch(fail)))).filter((result) => result !== undefined);
  if (errors.length === 0) return { done };
  if (done.length === 0) throw errors[0];
  return { done, stopReason: stopReasonOf(errors[0]) };
}

/** The JSON Schema of an answer that picks one of some names. */
export const choiceSchema = (field: string, names: readonly string[]): object => ({
  type: "object",
  properties: { [field]: { type: "string", enum: names } },
  required: [field],
});
