import { abridge } from "../../../extend.ts";
import { agent, type ModelSource } from "../../../index.ts";
import { invalidOption } from "../../../util/errors.ts";
import { asText } from "../../../util/json.ts";
import { checkOptions } from "../../../util/options.ts";
import { prompts } from "../prompts.ts";
import { HELPERS, type InternalTrial, type Scorer, withRole } from "./score.ts";

/** The reason comes first, so that the verdict can follow from it. */
const VERDICT = {
  type: "object",
  properties: { reason: { type: "string" }, pass: { type: "boolean" } },
  required: ["reason", "pass"],
} as const;

const RESULT_TOKENS = 200;

/** A model judges the conversation and its calls by a rubric: this one, or the case's. With neither, the answer must agree with `referenceAnswer`. */
export function judge(options: { rubric?: string; model?: ModelSource } = {}): Scorer {
  checkOptions(options, ["rubric", "model"], "the scorer judge");
  if (options.rubric !== undefined && !(typeof options.rubric === "string" && options.rubric.trim()))
    throw invalidOption("The rubric of the judge scorer must be a non-empty string.", options.rubric);
  return withRole("judge", async (trial) => {
    const { referenceAnswer, expected } = trial.case;
    const rubric =
      options.rubric ?? trial.case.rubric ?? (referenceAnswer === undefined ? undefined : prompts.agrees());
    if (rubric === undefined) return undefined;
    const { judge, runHelper } = (trial as InternalTrial)[HELPERS];
    const calls = trial.calls.map(({ toolName, input, output, error }) => ({
      toolName,
      input,
      result: abridge(error?.message ?? asText(output), RESULT_TOKENS),
    }));
    const evidence = { conversation: trial.conversation, calls, rightAnswer: referenceAnswer ?? expected };
    const model = options.model ?? judge;
    const helper = agent({ name: "judge", model, instructions: prompts.judge(rubric), outputSchema: VERDICT });
    return (await runHelper(helper, JSON.stringify(evidence))).output;
  });
}

/** A person decides, in the inbox: approving is a pass. The question is this one, or the case's rubric. */
export function person(options: { question?: string } = {}): Scorer {
  checkOptions(options, ["question"], "the scorer person");
  return (trial) => ({ ask: options.question ?? trial.case.rubric ?? "Is this a good answer?" });
}
