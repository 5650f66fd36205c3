import { type AgentOptions, agent, type Runnable, type WorkflowContext } from "../index.ts";
import type { Memory } from "../memory/index.ts";
import { type Critic, judge } from "./critic.ts";
import {
  asBegun,
  checkRunnable,
  counts,
  type PatternOptions,
  pattern,
  READ,
  RELAYED,
  type Result,
  salvage,
} from "./pattern.ts";
import { clip, invalidOption } from "./support.ts";

/** What an agent that learns from its failures is made of. */
export interface ReflexionOptions<Output> extends PatternOptions {
  // biome-ignore lint/suspicious/noExplicitAny: it is given text, whatever else it takes
  actor: Runnable<any, Output>;
  /** By default an agent of `model`. */
  critic?: Critic<Result<Output>>;
  /** Draws the lessons. */
  model?: AgentOptions["model"];
  /** Default 3. */
  attempts?: number;
  /** Keeps the lessons for later runs of the same user. */
  memory?: Memory;
}

const MARK = "Lesson from the task ";
const RECALLED = 3;

/** Tries a task afresh after each failure, with the lessons of those before. */
export function reflexion<Output>(options: ReflexionOptions<Output>): Runnable<unknown, Output> {
  const { prompts, define } = pattern("reflexion", options, ["actor", "critic", "model", "attempts", "memory"]);
  const { actor, model, critic = agent({ name: "critic", model }), attempts = 3, memory } = options;
  checkRunnable(actor, "The actor of reflexion()");
  checkRunnable(critic, "The critic of reflexion()", true);
  if (memory !== undefined && typeof memory?.recall !== "function")
    throw invalidOption("The memory of reflexion() is that of await openMemory().");
  const today = counts("reflexion", { attempts });
  const onDelete = memory?.middleware().onDelete;
  const reflector = agent({ name: "reflector", model, middleware: [{ name: "lessons", onDelete }] });
  const ownerOf = ({ userId }: WorkflowContext) => userId ?? `reflexion:${options.name ?? ""}`;

  async function recall(ctx: WorkflowContext, task: string) {
    const found = (await memory?.recall({ userId: ownerOf(ctx), query: task, kind: "episodic", limit: 50 })) ?? [];
    return found
      .flatMap(({ text, untrusted }) => (text.startsWith(MARK) ? { text, untrusted } : []))
      .slice(0, RECALLED);
  }

  async function learn(ctx: WorkflowContext, attempt: number, task: string, answer: string, reason: string) {
    const { text: lesson } = await ctx.run(
      `lesson-${attempt}`,
      reflector,
      prompts.lesson(task, answer, reason),
      RELAYED,
    );
    const text = `${MARK}"${clip(task, 300)}": ${clip(lesson, 1000)}`;
    const memo = { userId: ownerOf(ctx), kind: "episodic", text, at: ctx.createdAt, threadId: ctx.threadId } as const;
    // The lesson serves this run even if it cannot be kept, and the journal holds the error.
    if (memory)
      await ctx
        .step(
          `remember-${attempt}`,
          async ({ tainted }) => void (await memory.remember({ ...memo, untrusted: tainted })),
          {
            effect: "idempotent",
          },
        )
        .catch(() => {});
    return lesson;
  }

  return define([actor, critic, reflector], async (task, ctx) => {
    const { attempts } = await asBegun(ctx, today);
    const recalled = await ctx.step("recall", () => recall(ctx, task), READ);
    if (recalled.some(({ untrusted }) => untrusted)) await ctx.step("memory", () => {}, { ...READ, untrusted: true });
    const lessons = recalled.map(({ text }) => text);
    let best: { result: Result<Output>; score: number } | undefined;
    let failure: unknown;
    for (let attempt = 1; attempt <= attempts; attempt++) {
      const result = await ctx
        .run(`attempt-${attempt}`, actor, prompts.attempt(task, lessons), RELAYED)
        .catch((error) => {
          failure = error;
        });
      // Nothing is to be learnt from an outage.
      if (!result && Object(failure).isOutage) return salvage(best?.result, "actor-failed", failure);
      try {
        const question = prompts.critique(task, result?.text ?? "");
        const verdict =
          result && (await judge(ctx, `critique-${attempt}`, critic, { subject: result, task, question }));
        if (result && verdict?.pass) return result;
        if (result && verdict && (!best || verdict.score >= best.score)) best = { result, score: verdict.score };
        const reason = verdict ? verdict.reason : String(Object(failure).message);
        if (attempt < attempts || memory) lessons.push(await learn(ctx, attempt, task, result?.text ?? "", reason));
      } catch (error) {
        return salvage(best?.result ?? result ?? undefined, "critic-failed", failure ?? error);
      }
    }
    return salvage(best?.result, "attempts", failure);
  });
}
