// A tool that runs on the user's client. It is an ordinary step whose work is to ask, so policy and middleware apply first.

import { toMillis } from "../../util/duration.ts";
import { StepwellError, ToolError } from "../../util/errors.ts";
import { toJson } from "../../util/json.ts";
import { clip } from "../../util/text.ts";
import { prompts } from "./prompts.ts";
import { validatorFor } from "./schema.ts";
import type { Asking, Tool, ToolContext } from "./tool.ts";

/** What a step asks. With `clientTimeout`, in milliseconds, it is put to the user's client and not to a person. */
export type Asked = Parameters<Asking["ask"]>[0] & { clientTimeout?: number };

/** Tells the client's reply from the replies to middleware. */
const MEMO = "stepwell:client";

/** A closed tab never answers, and its run must not stay unfinished for ever. */
const DEFAULT_TIMEOUT = "1d";

/** A tool with `runsOn`, as the rest of the core runs it. */
export function clientTool(name: string, tool: Tool): Tool {
  const invalid = (problem: string) => new StepwellError("tool_invalid", `Tool "${name}" ${problem}`, { value: name });
  if (tool.runsOn !== "client") throw invalid(`has runsOn "${tool.runsOn}". Give "client", or leave it out.`);
  for (const field of ["execute", "once", "reconcile", "retries"] as const)
    if (tool[field] !== undefined) throw invalid(`runs on the client, so it cannot have ${field}.`);
  const validator = tool.outputSchema && validatorFor(tool.outputSchema, `the output of tool "${name}"`);
  const clientTimeout = toMillis(tool.timeout ?? tool.expiry?.timeout ?? DEFAULT_TIMEOUT, "timeout");

  async function execute(input: unknown, { ask, answers }: ToolContext): Promise<unknown> {
    const reply = answers.find(({ memo }) => memo === MEMO);
    if (!reply) {
      const question = `Run ${name} on the client.`;
      const asked: Asked = {
        question,
        input: toJson(input) as object,
        schema: tool.outputSchema,
        memo: MEMO,
        clientTimeout,
      };
      return ask(asked);
    }
    if (reply.answer === undefined) {
      if (reply.reason === undefined) throw new ToolError(prompts.clientSilent(), { code: "unanswered" });
      throw new ToolError(prompts.clientFailed(clip(reply.reason, 4000)), { code: "client_failed" });
    }
    const checked = validator
      ? await validator.check(toJson(reply.answer))
      : { value: reply.answer, problems: undefined };
    // The problems are left out, since they may quote the result.
    if (checked.problems) throw new ToolError(prompts.clientInvalid(), { code: "invalid_output" });
    return checked.value;
  }
  return { ...tool, execute, untrusted: true, timeout: undefined };
}
