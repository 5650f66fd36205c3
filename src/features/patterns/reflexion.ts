import { type AgentOptions, agent, type Runnable, type WorkflowContext } from "../../index.ts";
import { invalidOption, isDenial, messageOf } from "../../util/errors.ts";
import { clip } from "../../util/text.ts";
import type { Memory } from "../memory/index.ts";
import { type Critic, judgeAttempt, withUndoneCalls } from "./critic.ts";
import {
  checkCounts,
  checkRunnable,
  DELEGATED_ANY_OUTCOME,
  isOutage,
  nthAttempt,
  type PatternOptions,
  partialResult,
  pattern,
  READ,
  type Result,
  recordSettings,
} from "./pattern.ts";

/** The options of an agent that learns from its failures. */
export interface ReflexionOptions<Output> extends PatternOptions {
  // biome-ignore lint/suspicious/noExplicitAny: it is given text, whatever else it takes
  actor: Runnable<any, Output>;
  /** Judges each attempt. By default an agent with `model`. */
  critic?: Critic<Result<Output>>;
  /** The model that writes the lessons. */
  model?: AgentOptions["model"];
  /** Default 3. */
  attempts?: number;
  /** Keeps the lessons for later runs of the same user or, with no user, of the same thread. */
  memory?: Memory;
}

const LESSON_PREFIX = "Lesson from the task ";
const MAX_RECALLED = 3;

/** Retries a task after each failure, with the lessons from earlier attempts. */
export function reflexion<Output>(options: ReflexionOptions<Output>): Runnable<unknown, Output> {
  const { prompts, define } = pattern("reflexion", options, ["actor", "critic", "model", "attempts", "memory"]);
  const { actor, model, critic = agent({ name: "critic", model }), attempts = 3, memory } = options;
  checkRunnable(actor, "The actor of reflexion()");
  checkRunnable(critic, "The critic of reflexion()", true);
  if (memory !== undefined && typeof memory?.recall !== "function")
    throw invalidOption("The memory of reflexion() must be the result of await openMemory().");
  const configured = checkCounts("reflexion", { attempts });
  const onDelete = memory?.middleware().onDelete;
  const reflector = agent({ name: "reflector", model, middleware: [{ name: "lessons", onDelete }] });
  // A lesson quotes its task, and two threads with no user may be those of two people.
  const ownerOf = ({ tenantId, userId, threadId }: WorkflowContext) => ({
    tenantId: tenantId ?? null,
    userId: userId ?? `reflexion:thread:${threadId}`,
  });

  async function recall(ctx: WorkflowContext, task: string) {
    const found = (await memory?.recall({ ...ownerOf(ctx), query: task, kind: "episodic", limit: 50 })) ?? [];
    return found
      .flatMap(({ text, untrusted }) => (text.startsWith(LESSON_PREFIX) ? { text, untrusted } : []))
      .slice(0, MAX_RECALLED);
  }

  async function learn(ctx: WorkflowContext, attempt: number, task: string, answer: string, reason: string) {
    const { text: lesson } = await ctx.run(
      `lesson-${attempt}`,
      reflector,
      prompts.lesson(task, answer, reason),
      DELEGATED_ANY_OUTCOME,
    );
    const text = `${LESSON_PREFIX}"${clip(task, 300)}": ${clip(lesson, 1000)}`;
    const entry = { ...ownerOf(ctx), kind: "episodic", text, at: ctx.createdAt, threadId: ctx.threadId } as const;
    // The lesson serves this run even if it cannot be kept, and the journal holds the error.
    if (memory)
      await ctx
        .step(
          `remember-${attempt}`,
          async ({ tainted, signal }) => void (await memory.remember({ ...entry, untrusted: tainted, signal })),
          { effect: "idempotent", undoneByRewind: true },
        )
        .catch(() => {});
    return lesson;
  }

  return define([actor, critic, reflector], async (task, ctx) => {
    const { attempts } = await recordSettings(ctx, configured);
    const recalled = await ctx.step("recall", () => recall(ctx, task), READ);
    if (recalled.some(({ untrusted }) => untrusted)) await ctx.step("memory", () => {}, { ...READ, untrusted: true });
    const lessons = recalled.map(({ text }) => text);
    let best: { result: Result<Output>; score: number } | undefined;
    let failure: unknown;
    let wasIncomplete = false;
    for (let attempt = 1; attempt <= attempts; attempt++) {
      const result = await ctx
        .run(`attempt-${attempt}`, actor, prompts.attempt(task, lessons), nthAttempt("attempt", attempt))
        .then((result): Result<Output> | Promise<Result<Output>> =>
          wasIncomplete ? withUndoneCalls(ctx, `calls-${attempt}`, result) : result,
        )
        .catch((error) => {
          failure = error;
        });
      wasIncomplete ||= result?.outcome === "incomplete";
      // Another attempt would only ask for the same action again.
      if (result?.stopReason === "denied") return result;
      if (!result && isDenial(failure)) return partialResult(best?.result, "denied", failure);
      // An outage teaches no lesson.
      if (!result && isOutage(failure)) return partialResult(best?.result, "actor-failed", failure);
      try {
        const question = prompts.critique(task, result?.text ?? "");
        const verdict = result && (await judgeAttempt(ctx, `critique-${attempt}`, critic, result, { task, question }));
        if (result && verdict?.pass) return result;
        if (result && verdict && (!best || verdict.score >= best.score)) best = { result, score: verdict.score };
        const reason = verdict ? verdict.reason : messageOf(failure);
        if (attempt < attempts || memory) lessons.push(await learn(ctx, attempt, task, result?.text ?? "", reason));
      } catch (error) {
        return partialResult(best?.result ?? result ?? undefined, "critic-failed", failure ?? error);
      }
    }
    return partialResult(best?.result, "attempts", failure);
  });
}
