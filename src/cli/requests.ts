import { createRuntime, type Decision, type Request } from "../index.ts";
import { messageOf, type StepwellError } from "../journal/errors.ts";
import { parseJson } from "../journal/json.ts";
import { findRequest } from "../journal/look-up.ts";
import { NO_RETRY } from "../runtime/start.ts";
import { decisionOf, record, whoAmI } from "./decisions.ts";
import { EXIT, type Flags, nextCommand, usage } from "./flags.ts";
import { complete, withExistingStore } from "./launch.ts";
import { proceed } from "./run.ts";
import { oneLine, printJson, say } from "./terminal.ts";

/** What keeps a decided run from being continued here and now. */
const NOT_HERE = /^(agent_file_missing|agent_file_invalid|deps_missing|eval_run|key_missing|engine_missing)$/;

/** `stepwell approve`. */
export function approve([prefix = ""]: string[], flags: Flags): Promise<number> {
  const input = flags.input === undefined ? undefined : parseJson(flags.input);
  if (flags.input !== undefined && input === undefined)
    throw usage(`--input takes JSON, as in --input '{"amount": 20}'.`);
  return settle(prefix, flags, (request) => {
    if (request.kind === "question" || request.kind === "in_doubt") throw needsAnswer(request, flags);
    return { approve: true, input };
  });
}

/** `stepwell deny`. */
export function deny([prefix = ""]: string[], flags: Flags): Promise<number> {
  return settle(prefix, flags, (request) => {
    if (request.kind === "in_doubt") throw needsAnswer(request, flags);
    return { approve: false, reason: flags.reason };
  });
}

/** `stepwell answer`. */
export function answer([prefix = "", ...words]: string[], flags: Flags): Promise<number> {
  return settle(prefix, flags, (request) => decisionOf(request, words.join(" ")));
}

function needsAnswer({ id, kind, question }: Request, flags: Flags): StepwellError {
  return usage(
    `That request asks: ${question} Use: ${nextCommand(`answer ${id} ${kind === "in_doubt" ? "<yes or no>" : "<answer>"}`, flags)}`,
  );
}

/** The decision is recorded first, so that it stands even if the run's code cannot be loaded here. */
function settle(prefix: string, flags: Flags, decide: (request: Request) => Decision): Promise<number> {
  return withExistingStore(flags, async (store) => {
    const request = (await findRequest(store, await complete(store, "request", prefix))) as Request;
    const runtime = await createRuntime({ store });
    await record(runtime, request, { ...decide(request), by: flags.by ?? whoAmI() });
    try {
      return await proceed(store, request.runId, flags, NO_RETRY);
    } catch (error) {
      if (!NOT_HERE.test(Object(error).code)) throw error;
      if (flags.json) printJson(await runtime.get(request.runId));
      if (Object(error).code === "eval_run") {
        say(`The score is recorded. ${messageOf(error)}`);
        return EXIT.done;
      }
      say(`The decision is recorded, but the run cannot go on from here. ${oneLine(messageOf(error), 1000)}`);
      if (Object(error).code === "deps_missing") return EXIT.paused;
      const hasFile = !/^agent_file/.test(Object(error).code);
      say(
        `A worker will take it up. Or: ${nextCommand(`resume ${request.runId}${hasFile ? "" : " --agent <file>"}`, flags)}`,
      );
      return EXIT.paused;
    }
  });
}
