import { type AgentOptions, agent, type Runnable } from "../../index.ts";
import {
  checkCounts,
  DELEGATED,
  DELEGATED_ANY_OUTCOME,
  type OutputOf,
  partialResult,
  type WithOutputSchema,
} from "./pattern.ts";
import { askAll, type TeamOptions, team } from "./team.ts";

/** The options of a team of sources. Each member is a source, and its `description` says what it knows. */
export interface SubQuestionOptions extends TeamOptions, Pick<AgentOptions, "model" | "instructions" | "outputSchema"> {
  /** The maximum number of sub-questions. Default 6. */
  questions?: number;
}

/** Splits a question, sends the parts to their sources in parallel, and answers from what they say. */
export function subQuestions<const Out extends object | undefined = undefined>(
  options: WithOutputSchema<SubQuestionOptions, Out>,
): Runnable<unknown, OutputOf<Out>> {
  const { prompts, define, describe } = team("subQuestions", options, [
    "model",
    "instructions",
    "outputSchema",
    "questions",
  ]);
  const { model, instructions, outputSchema, questions = 6 } = options;
  const splitter = agent({ name: "splitter", model });
  const writer = agent({ name: "writer", model, instructions, outputSchema });

  return define(
    [splitter, writer],
    checkCounts("subQuestions", { questions }),
    async (task, { names, questions, ask }, ctx) => {
      const request = prompts.split(task, names.map(describe), questions);
      const split = await ctx.run("split", splitter, request, {
        ...DELEGATED,
        outputSchema: splitSchema(names, questions),
      });
      const { questions: parts } = split.output as unknown as { questions: { question: string; source: string }[] };
      const { done, stopReason } = await askAll(
        parts.map(async ({ question, source }, index) => {
          const { text } = await ask(source, `${index + 1}.${source}`, question);
          return { id: source, task: question, result: text };
        }),
      );
      const open = parts.filter(
        ({ question, source }) => !done.some(({ id, task }) => id === source && task === question),
      );
      try {
        const answer = await ctx.run(
          "answer",
          writer,
          prompts.conclude(
            task,
            done,
            open.map(({ question }) => question),
          ),
          DELEGATED_ANY_OUTCOME,
        );
        return { ...answer, stopReason: stopReason ?? answer.stopReason };
      } catch (error) {
        return partialResult(
          { text: done.map(({ result }) => result).join("\n\n"), output: undefined },
          "writer-failed",
          error,
        );
      }
    },
  ) as Runnable;
}

function splitSchema(sources: string[], most: number): object {
  const properties = { question: { type: "string", minLength: 1 }, source: { type: "string", enum: sources } };
  const items = { type: "object", properties, required: ["question", "source"] };
  return {
    type: "object",
    properties: { questions: { type: "array", items, minItems: 1, maxItems: most } },
    required: ["questions"],
  };
}
