import { type Runnable, StepwellError, type WorkflowContext } from "../../index.ts";
import { invalidOption } from "../../util/errors.ts";
import { isObject } from "../../util/json.ts";
import { checkCounts, checkRunnable, DELEGATED, isRunnable, partialResult, READ, type Result } from "./pattern.ts";
import type { MemberMessage } from "./prompts.ts";
import { choiceSchema, stopReasonOf, type TeamOptions, team } from "./team.ts";

/** The options of a group chat. */
export interface GroupChatOptions extends TeamOptions {
  /**
   * Chooses who speaks next. A function returns a member's name, or nothing to end the chat. By default the members
   * take turns.
   */
  moderator?: Runnable | ((chat: MemberMessage[]) => string | undefined | PromiseLike<string | undefined>);
  /** The maximum number of messages. Default 8. */
  messages?: number;
}

const DONE = "DONE";
/** The word, with any emphasis, after the end of a sentence or on a line of its own. */
const LAST_SENTENCE = /(?:^|(?<=[.!?。！？]["'”’)*_]{0,3}\s|[。！？\n]))[*_`"[]{0,3}DONE[*_`"\]]{0,3}[.!]?[*_]{0,3}$/;
/** Full stops that end no sentence: an ellipsis, an abbreviation, or the number of a list's item. */
const UNFINISHED = /(?:\.\.|\b(?:e\.g|i\.e|vs)\.|(?:^|\n) *\d+\.(?= +$)|\b(?:not|yet))\s*$/i;

/** What a member has said, and whether it has ended the chat: by `done: true` in a typed output, or by a last sentence. */
function readMessage({ text, output }: Result): { text: string; isLast: boolean } {
  if (isObject(output) && typeof output.done === "boolean")
    return { text: typeof output.text === "string" ? output.text : text, isLast: output.done };
  const said = text.trim().replace(/ +(?=\S*DONE\S*$)/, " ");
  const before = said.replace(LAST_SENTENCE, "");
  // A number alone is an answer, as in "42. DONE".
  const isLast = before !== said && (/^\d+\. $/.test(before) || !UNFINISHED.test(before.slice(-100)));
  return { text: isLast ? before.trim() : text.trim(), isLast };
}

/** Members speak in one shared conversation, until one says that the task is done. The output is all that was said. */
export function groupChat(options: GroupChatOptions): Runnable<unknown, MemberMessage[]> {
  const { prompts, define, describe } = team("groupChat", options, ["moderator", "messages"]);
  const { moderator, messages = 8 } = options;
  if (moderator !== undefined) checkRunnable(moderator, "The moderator of groupChat()", true);
  if (DONE in options.members) throw invalidOption(`No member of a group chat can be named "${DONE}".`);

  async function nextSpeaker(
    ctx: WorkflowContext,
    task: string,
    names: string[],
    chat: MemberMessage[],
  ): Promise<string> {
    const key = `next-${chat.length + 1}`;
    const choices = chat.length > 0 ? [...names, DONE] : names;
    if (!moderator) return names[chat.length % names.length] as string;
    if (isRunnable(moderator)) {
      const question = prompts.moderate(task, names.map(describe), chat, DONE);
      return (await ctx.run(key, moderator, question, { ...DELEGATED, outputSchema: choiceSchema("next", choices) }))
        .output.next;
    }
    const choose = async () => {
      const name = (await moderator(structuredClone(chat))) ?? DONE;
      if (choices.includes(name)) return name;
      throw new StepwellError("invalid_output", `The moderator chose "${name}", and not one of ${names.join(", ")}.`);
    };
    return ctx.step(key, choose, READ);
  }

  return define([moderator], checkCounts("groupChat", { messages }), async (task, { names, messages, ask }, ctx) => {
    const chat: MemberMessage[] = [];
    const partial = (): Result<MemberMessage[]> => ({
      text: chat.findLast(({ text }) => text)?.text ?? "",
      output: chat,
    });
    try {
      while (chat.length < messages) {
        const from = await nextSpeaker(ctx, task, names, chat);
        if (from === DONE) return partial();
        const { text, isLast } = readMessage(
          await ask(from, `${chat.length + 1}.${from}`, prompts.speak(task, from, chat, DONE)),
        );
        chat.push({ from, text });
        if (isLast) return partial();
      }
      return { ...partial(), stopReason: "messages" };
    } catch (error) {
      return partialResult(chat.length > 0 ? partial() : undefined, stopReasonOf(error), error);
    }
  });
}
