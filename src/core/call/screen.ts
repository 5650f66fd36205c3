// Runs the hook `onInput` on a message: before it is stored or, for one that is stored already, inside a step.

import { StepwellError } from "../../util/errors.ts";
import type { Json } from "../../util/json.ts";
import { asText, isObject, parseJson, toJson } from "../../util/json.ts";
import { checkOptions } from "../../util/options.ts";
import { never } from "../engine/execution.ts";
import type { InputQuestion, Screening } from "../journal/events.ts";
import type { Message } from "../model/messages.ts";
import { messagesOf, textsOf, withheldMessage, withTexts } from "../thread/input.ts";
import type { ScreenedInput } from "../thread/values.ts";
import { validatorFor } from "../tool/schema.ts";
import type { Asking } from "../tool/tool.ts";
import type { Screened, ScreeningContext } from "./definition.ts";
import type { Hook, InputContext } from "./middleware.ts";

type Verdict = { text: string; block?: string };
type Asked = Parameters<InputContext["ask"]>[0];

async function verdictOf({ middleware }: Hook, text: string, ctx: InputContext): Promise<Verdict> {
  const verdict = await middleware.onInput?.(text, ctx);
  if (verdict) checkOptions(verdict, ["text", "block"], `what onInput of "${middleware.name}" returns`);
  const block = verdict?.block === undefined ? undefined : String(verdict.block);
  return { text: verdict?.text ?? text, block };
}

/** An input as it may be stored: without what the hooks have redacted or blocked. Throws what a hook throws. */
export async function screenInput(hooks: readonly Hook[], input: Json, ctx: ScreeningContext): Promise<Screened> {
  const given = messagesOf(input);
  const results: [Message, Screening][] = [];
  for (const message of given)
    results.push(message.role === "user" ? await screenMessage(hooks, message, ctx) : [message, {}]);
  const [messages, screened] = [results.map(([message]) => message), results.map(([, screening]) => screening)];
  if (messages.every((message, index) => message === given[index])) return { input, screened };
  if (Array.isArray(input)) return { input: toJson(messages) as Json, screened };
  const text = messages.flatMap(textsOf).join("");
  // A typed input stays an object, as long as the model would read the same text.
  const value = isObject(input) ? parseJson(text) : undefined;
  return { input: isObject(value) && asText(value) === text ? (value as Json) : text, screened };
}

async function screenMessage(
  hooks: readonly Hook[],
  message: Message,
  ctx: ScreeningContext,
): Promise<[Message, Screening]> {
  const given = textsOf(message);
  const texts = [...given];
  const open: { hook: Hook; part: number; text: string; asked: Asked }[] = [];
  for (const hook of hooks) {
    for (const [part, text] of texts.entries()) {
      ctx.signal.throwIfAborted();
      // A question does not hold up the hooks after it, since what they redact must not be stored either.
      const verdict = await new Promise<Verdict>((resolve, reject) => {
        const ask = (asked: Asked) => {
          open.push({ hook, part, text, asked });
          resolve({ text: asked.redacted ?? text });
          return never();
        };
        verdictOf(hook, text, { ...ctx, answers: [], ask }).then(resolve, reject);
      });
      if (verdict.block !== undefined) return [withheldMessage(), { block: verdict.block.toWellFormed() }];
      if (typeof verdict.text !== "string")
        throw new StepwellError(
          "invalid_option",
          `The text that onInput of "${hook.middleware.name}" returns must be a string.`,
        );
      texts[part] = verdict.text;
    }
  }
  const kept = texts.map((text, part) => (text === given[part] ? text : text.toWellFormed()));
  const questions = await Promise.all(
    open.map(async ({ hook, part, text, asked }): Promise<InputQuestion> => {
      const { question, input, memo, schema, redacted = text } = asked;
      const stored = kept[part] as string;
      const earlier = [text, redacted].filter(Boolean).sort((a, b) => b.length - a.length);
      const quoting = toJson({ question: String(question), input, memo }) as Json;
      return {
        ...(replaceQuotes(quoting, earlier, stored) as Pick<InputQuestion, "question" | "input" | "memo">),
        schema: schema && (await validatorFor(schema, "a question").json()),
        hook: hook.key,
        part,
        isRedacted: stored !== text || undefined,
      };
    }),
  );
  const isChanged = kept.some((text, part) => text !== given[part]);
  return [isChanged ? withTexts(message, kept) : message, questions.length > 0 ? { questions } : {}];
}

/** Some JSON with the stored text of a message wherever it quotes an earlier form of that text. The longest form comes first. */
function replaceQuotes(value: Json, earlier: readonly string[], stored: string): Json {
  if (typeof value === "string") {
    const [quoted, ...rest] = earlier;
    if (quoted === undefined) return value;
    return value
      .split(quoted)
      .map((piece) => replaceQuotes(piece, rest, stored))
      .join(stored);
  }
  if (typeof value !== "object" || value === null) return value;
  const inner = (item: Json | undefined) => replaceQuotes(item ?? null, earlier, stored);
  if (Array.isArray(value)) return value.map(inner);
  return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, inner(item)]));
}

/** The work of the step that screens a stored message. With `questions` or `block` the hooks have seen it, and only that is left. */
export async function screenStored(
  hooks: readonly Hook[],
  { message, questions, block }: Screening & { message: Message },
  ctx: InputContext,
): Promise<ScreenedInput> {
  // The text is gone already. The step's result is what warns the run's readers.
  if (block !== undefined) return { block };
  const given = textsOf(message);
  const texts = [...given];
  // If a deploy has renamed the hook that asked, every hook runs, so that the message does not pass unasked.
  const open = questions?.every((question) => hooks.some(({ key }) => key === question.hook)) ? questions : undefined;
  for (const hook of hooks) {
    for (const [part, text] of texts.entries()) {
      const question = open?.find((each) => each.hook === hook.key && each.part === part);
      // The later hooks have not seen a text that a person has edited.
      const isSeen = open !== undefined && text === given[part];
      if (isSeen && !question) continue;
      const own = open ? { ...ctx, ...askingOf(ctx, hook, part) } : ctx;
      const verdict = await (isSeen && question ? askAndResume(hook, text, question, own) : verdictOf(hook, text, own));
      if (verdict.block !== undefined) return { block: verdict.block };
      texts[part] = verdict.text;
    }
  }
  return texts.some((text, part) => text !== given[part]) ? { texts } : {};
}

/** A step's questions and answers, as far as they are those of one hook about one text. */
function askingOf({ ask, answers }: Asking, { key }: Hook, part: number): Asking {
  return {
    ask: (request) => ask({ ...request, memo: { hook: key, part, memo: request.memo } }),
    answers: answers
      .filter(({ memo }) => memo?.hook === key && memo.part === part)
      .map((answer) => ({ ...answer, memo: answer.memo.memo })),
  };
}

/** Puts a stored question to a person, and then starts its hook over with the answer. */
async function askAndResume(hook: Hook, text: string, stored: InputQuestion, ctx: InputContext): Promise<Verdict> {
  const { question, input, schema, memo, isRedacted } = stored;
  const [answer] = ctx.answers;
  if (!answer) return ctx.ask({ question, input, schema, memo });
  if (!isRedacted || input === undefined) return verdictOf(hook, text, ctx);
  // What made the hook ask may have been redacted since. It would then let the text pass, whatever the person has decided.
  if (!answer.approve) return { text, block: answer.reason ?? "A person denied it." };
  const verdict = await verdictOf(hook, text, ctx);
  const edited: unknown = answer.input?.text;
  return verdict.text === text && typeof edited === "string" ? { ...verdict, text: edited } : verdict;
}
