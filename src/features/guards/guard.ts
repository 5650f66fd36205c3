import { ANSWER_TOOL, type Asking, textOf } from "../../extend.ts";
import { type Middleware, type Reply, StepwellError, type ToolError } from "../../index.ts";
import type { Failure } from "../../util/errors.ts";
import { invalidOption } from "../../util/errors.ts";
import { asText, isObject, parseJson } from "../../util/json.ts";
import { checkOptions } from "../../util/options.ts";
import { type Check, type Inspection, inspect, withTextFilesRead } from "./check.ts";

type Checks = Check | readonly Check[];

/** Where checks apply. */
export interface GuardOptions {
  /** Each message of the user, before any model reads it. A top-level agent checks it before it is stored. */
  input?: Checks;
  /** What the model writes, before it is stored or shown, and the answer of a workflow or a pattern. */
  output?: Checks;
  /** The arguments of each call, those of sub-agents and scripts included. */
  calls?: Checks;
  /** What tools return or throw, before it is stored. These checks can block or redact. */
  results?: Checks;
}

/** Middleware that blocks, redacts or asks a person about what goes into and out of an agent. */
export function guard(options: GuardOptions): Middleware {
  checkOptions(options, ["input", "output", "calls", "results"], "guard()");
  const [input = [], output = [], calls = [], results = []] = [
    options.input,
    options.output,
    options.calls,
    options.results,
  ].map((given) => [given ?? []].flat() as Check[]);
  if (![...input, ...output, ...calls, ...results].every((check) => typeof check === "function"))
    throw invalidOption("A guard's checks must be functions that take a text, such as secrets().");
  return {
    name: "guard",
    ...(input.length > 0 && onInput(input)),
    ...(output.length > 0 && onOutput(output)),
    ...(calls.length > 0 && onCalls(calls)),
    ...(results.length > 0 && onResults(results)),
  };
}

/** Asks a person to decide on a text that a check has flagged. They can edit the text. */
async function resolveAsk(
  { value: text, block, ask }: Inspection<string>,
  what: string,
  asking: Asking,
  memo?: object,
): Promise<Inspection<string>> {
  if (block !== undefined || ask === undefined) return { value: text, block };
  const answer = asking.answers.find((answer) => answer.memo?.ask === ask && answer.memo.text === text);
  const schema = { type: "object", properties: { text: { type: "string" } }, required: ["text"] };
  if (!answer)
    return asking.ask({
      question: `Allow this ${what}? ${ask}`,
      input: { text },
      schema,
      memo: { ...memo, ask, text },
    });
  return answer.approve
    ? { value: String(answer.input?.text ?? text) }
    : { value: text, block: answer.reason ?? "A person denied it." };
}

const onInput = (checks: Check[]): Partial<Middleware> => ({
  async onInput(text, ctx) {
    const checked = await inspect(checks, text, ctx);
    const asking: Asking = { answers: ctx.answers, ask: (request) => ctx.ask({ ...request, redacted: checked.value }) };
    const { value, block } = await resolveAsk(checked, "message", asking);
    return { text: value, block };
  },
});

const onOutput = (checks: Check[]): Partial<Middleware> => ({
  filterStream() {
    const filters = checks.map((check) => check.filterStream?.() ?? (() => ""));
    return (piece) =>
      filters.reduce((text, filter) => filter(text) + (piece === undefined ? filter(undefined) : ""), piece ?? "");
  },

  async onOutput({ text, output }, ctx) {
    // The text is often the output written out, and a person is to be asked only once.
    const isSame = output === undefined || asText(output) === text;
    const checked = await inspect(checks, isSame ? [output === undefined ? text : output] : [output, text], ctx);
    const shown = checked.value.map(asText).join("\n\n");
    const { value, block } = await resolveAsk({ ...checked, value: shown }, "answer", ctx);
    if (block !== undefined) throw new StepwellError("blocked", `The answer is not allowed. ${block}`);
    // An edit is text, and the output may still hold what the person has removed.
    if (value !== shown) {
      const edited = output === undefined || typeof output === "string" ? output && value : parseJson(value);
      if (edited !== undefined || output === undefined) return { text: value, output: edited };
      throw new StepwellError("blocked", "The answer is JSON, and the edit that a person has made is not.");
    }
    const [first, second = first] = checked.value;
    return { text: asText(second), output: output === undefined ? undefined : first };
  },

  async wrapModel(request, next, ctx) {
    if (ctx.purpose !== "turn") return next();
    // A reply that a person was asked about has been kept, and is not written again unless the user has spoken since.
    const messages = request.messages.length;
    const reply: Reply = ctx.answers.findLast(({ memo }) => memo?.messages === messages)?.memo.reply ?? (await next());
    async function pass(checked: Inspection<string>): Promise<string> {
      const { value, block } = await resolveAsk(checked, "reply", ctx, { messages, reply });
      if (block !== undefined) throw new StepwellError("blocked", `The reply is not allowed. ${block}`);
      return value;
    }

    const content: Reply["content"] = [];
    const original = textOf(reply.content);
    const allowed = original && (await pass(await inspect(checks, original, ctx)));
    for (const part of reply.content) {
      if (part.type === "text" && allowed !== original) {
        if (!content.some(({ type }) => type === "text")) content.push({ type: "text", text: allowed });
      } else if (part.type === "tool-call" && part.toolName === ANSWER_TOOL) {
        const checked = await inspect(checks, part.input, ctx);
        content.push({ ...part, input: JSON.parse(await pass({ ...checked, value: JSON.stringify(checked.value) })) });
      } else if (part.type === "reasoning" && !part.providerOptions) {
        const { value, block, ask } = await inspect(checks, part.text, ctx);
        if (block === undefined && ask === undefined) content.push({ ...part, text: value });
      } else content.push(part);
    }
    return { ...reply, content };
  },
});

const onCalls = (checks: Check[]): Partial<Middleware> => ({
  policy: {
    async check(
      { toolName, input },
      { runId, agent, agentPath, threadId, tenantId, userId, createdAt, data, deps, signal },
    ) {
      const ctx = { runId, agent, agentPath, threadId, tenantId, userId, createdAt, data, deps, signal, toolName };
      const { value, block, ask } = await inspect(checks, input, ctx);
      return { deny: block, ask, input: value === input ? undefined : value };
    },
  },
});

const onResults = (checks: Check[]): Partial<Middleware> => ({
  // The fields are named one by one, because a hook that passes on its whole context makes the thread's history load.
  async wrapTool(call, next, { runId, agent, agentPath, threadId, tenantId, userId, createdAt, data, deps, signal }) {
    const ctx = {
      runId,
      agent,
      agentPath,
      threadId,
      tenantId,
      userId,
      createdAt,
      data,
      deps,
      signal,
      toolName: call.toolName,
    };
    async function pass<T>(given: T): Promise<T | string> {
      // The tool has run, and cannot wait for a person, so what would be asked about is withheld.
      const { value, block, ask } = await inspect(checks, given, ctx, true);
      const reason = block ?? ask;
      return reason === undefined ? value : `The result is withheld. ${reason}`;
    }
    return next().then(
      async (result) => pass(await withTextFilesRead(result, call)),
      async (error) => {
        throw withMessage(error, await pass(String(rawMessage(error))));
      },
    );
  },
});

/** A thrown value's `message`, or the value itself if it has none. */
export const rawMessage = (error: unknown): unknown => (isObject(error) ? (error.message ?? error) : error);

/** A copy of an error with another message. */
export function withMessage(error: unknown, message: string): Error {
  const {
    name = "Error",
    code,
    nothingHappened,
    stopReason,
    failure,
  } = (error ?? {}) as Partial<ToolError> & { stopReason?: string; failure?: Failure };
  return Object.assign(new Error(message), {
    name,
    code,
    nothingHappened,
    stopReason,
    failure: failure && { ...failure, message },
  });
}
