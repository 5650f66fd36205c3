import { ANSWER_TOOL } from "../agent/answer.ts";
import { checkOptions } from "../agent/checks.ts";
import { type Middleware, type Reply, StepwellError } from "../index.ts";
import { invalidOption } from "../journal/errors.ts";
import { textOf } from "../model/messages.ts";
import type { Asking } from "../tool/tool.ts";
import { type Check, type Checked, inspect } from "./check.ts";

type Checks = Check | readonly Check[];

/** Where checks apply. */
export interface GuardOptions {
  /** Each message of the user, before any model reads it. */
  input?: Checks;
  /** What the model writes, before it is stored or shown. */
  output?: Checks;
  /** The arguments of each call, those of sub-agents and scripts included. */
  calls?: Checks;
  /** What tools return or throw, before it is stored. These can block and redact. */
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
    throw invalidOption("A guard takes checks: functions of a text, such as secrets().");
  return {
    name: "guard",
    ...(input.length > 0 && onInput(input)),
    ...(output.length > 0 && onOutput(output)),
    ...(calls.length > 0 && onCalls(calls)),
    ...(results.length > 0 && onResults(results)),
  };
}

/** Has a person settle what a check has asked about. They can edit the text. */
async function settle(
  { value: text, block, ask }: Checked<string>,
  what: string,
  asking: Asking,
  memo?: object,
): Promise<Checked<string>> {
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
    const { value, block } = await settle(await inspect(checks, text, ctx), "message", ctx);
    return { text: value, block };
  },
});

const onOutput = (checks: Check[]): Partial<Middleware> => ({
  filterStream() {
    const filters = checks.map((check) => check.filterStream?.() ?? (() => ""));
    return (piece) =>
      filters.reduce((text, filter) => filter(text) + (piece === undefined ? filter(undefined) : ""), piece ?? "");
  },

  async wrapModel(request, next, ctx) {
    if (ctx.purpose !== "turn") return next();
    // A reply that a person was asked about has been kept, and is not written again unless the user has spoken since.
    const messages = request.messages.length;
    const reply: Reply = ctx.answers.findLast(({ memo }) => memo?.messages === messages)?.memo.reply ?? (await next());
    async function pass(checked: Checked<string>): Promise<string> {
      const { value, block } = await settle(checked, "reply", ctx, { messages, reply });
      if (block !== undefined) throw new StepwellError("blocked", `The reply is not allowed. ${block}`);
      return value;
    }

    const content: Reply["content"] = [];
    const said = textOf(reply.content);
    const allowed = said && (await pass(await inspect(checks, said, ctx)));
    for (const part of reply.content) {
      if (part.type === "text" && allowed !== said) {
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
    async check({ toolName, input }, ctx) {
      const { value, block, ask } = await inspect(checks, input, { ...ctx, toolName });
      return { deny: block, ask, input: value === input ? undefined : value };
    },
  },
});

const onResults = (checks: Check[]): Partial<Middleware> => ({
  async wrapTool({ toolName }, next, ctx) {
    async function pass<T>(given: T): Promise<T | string> {
      // The tool has run, and cannot wait for a person, so what would be asked about is withheld.
      const { value, block, ask } = await inspect(checks, given, { ...ctx, toolName }, true);
      const reason = block ?? ask;
      return reason === undefined ? value : `The result is withheld. ${reason}`;
    }
    return next().then(pass, async (error) => {
      throw withMessage(error, await pass(String(Object(error).message ?? error)));
    });
  },
});

/** An error like another, with other words. */
export function withMessage(error: unknown, message: string): Error {
  const { name = "Error", code, nothingHappened, failure } = Object(error);
  return Object.assign(new Error(message), {
    name,
    code,
    nothingHappened,
    failure: failure && { ...failure, message },
  });
}
