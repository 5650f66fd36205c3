import type { Runnable } from "../index.ts";
import { counts, READ, type Result, salvage } from "./pattern.ts";
import type { Remark } from "./prompts.ts";
import { checkOptions, didYouMean, invalidOption } from "./support.ts";
import { askAll, reasonFor, type TeamOptions, team } from "./team.ts";

/** Something on the board. */
export interface Post extends Remark {
  topic: string;
}

/** What a blackboard is made of. */
export interface BlackboardOptions extends TeamOptions {
  /** For each member, the topics that it reads (default: every one) and the one that it writes (default: `"all"`). */
  topics?: Record<string, { reads?: readonly string[]; writes?: string }>;
  /** Ends the work early. It is asked after each round. */
  until?(posts: Post[]): boolean | PromiseLike<boolean>;
  /** Default 5. */
  rounds?: number;
}

/** The topic on which the task comes, and the one that every member hears. */
const [TASK, ALL] = ["task", "all"];
const PASS = "PASS";

/** Members work whenever there is news on a topic that they read, until none has more to add. The output is the posts. */
export function blackboard(options: BlackboardOptions): Runnable<unknown, Post[]> {
  const { prompts, define } = team("blackboard", options, ["topics", "until", "rounds"]);
  const { topics = {}, until, rounds = 5 } = options;
  const members = Object.keys(options.members);
  for (const [name, own] of Object.entries(topics)) {
    if (!members.includes(name))
      throw invalidOption(`The topics name "${name}", which is not a member.${didYouMean(name, members)}`, name);
    checkOptions(own, ["reads", "writes"], `the topics of "${name}"`);
    if (!Array.isArray(own.reads ?? [])) throw invalidOption(`What "${name}" reads is a list of topics.`, own.reads);
  }
  const reads = (name: string, topic: string, among = topics) =>
    topic === ALL || (among[name]?.reads?.includes(topic) ?? true);
  if (!members.some((name) => reads(name, TASK)))
    throw invalidOption(`No member reads the topic "${TASK}", so none would begin.`);

  const today = { ...counts("blackboard", { rounds }), topics, ends: Boolean(until) };
  return define([], today, async (task, { names, rounds, topics, ends, ask }, ctx) => {
    const posts: Post[] = [];
    const soFar = (): Result<Post[]> => ({ text: posts.at(-1)?.text ?? "", output: posts });
    const hears = (name: string, { topic, from }: Post) => from !== name && reads(name, topic, topics);

    /** A member whose output is `{ topic, text }` chooses where that goes. */
    async function contribute(from: string, round: number): Promise<Post[]> {
      const seen = posts.filter((post) => post.from === from || hears(from, post));
      const result = await ask(from, `${round}.${from}`, prompts.contribute(task, from, seen, PASS));
      const { topic, text } = Object(result.output);
      const isAddressed = typeof topic === "string" && typeof text === "string";
      const post = isAddressed
        ? { from, topic, text }
        : { from, topic: topics[from]?.writes ?? ALL, text: result.text };
      return /^[\s*"]*(PASS[\s*".!]*)?$/i.test(post.text) ? [] : [post];
    }

    let news: Post[] = [{ from: "", topic: TASK, text: task }];
    let stopReason: string | undefined;
    try {
      for (let round = 1; ; round++) {
        const woken = names.filter((name) => news.some((post) => hears(name, post)));
        if (woken.length === 0 || round > rounds)
          return { ...soFar(), stopReason: woken.length > 0 ? "rounds" : stopReason };
        const posted = await askAll(woken.map((name) => contribute(name, round)));
        [news, stopReason] = [posted.done.flat(), stopReason ?? posted.stopReason];
        posts.push(...news);
        if (ends && (await ctx.step(`until-${round}`, () => until?.(structuredClone(posts)), READ)))
          return { ...soFar(), stopReason };
      }
    } catch (error) {
      return salvage(posts.length > 0 ? soFar() : undefined, reasonFor(error), error);
    }
  });
}
