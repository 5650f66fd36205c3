import { agentOf, requireDefinition } from "../../extend.ts";
import { type Runnable, StepwellError } from "../../index.ts";
import { invalidOption } from "../../util/errors.ts";
import { isObject } from "../../util/json.ts";
import { checkOptions } from "../../util/options.ts";
import { didYouMean } from "../../util/suggest.ts";
import { clip } from "../../util/text.ts";
import { checkCounts, partialResult, READ, type Result } from "./pattern.ts";
import type { MemberMessage } from "./prompts.ts";
import { askAll, stopReasonOf, type TeamOptions, team } from "./team.ts";

/** Something on the board. */
export interface Post extends MemberMessage {
  topic: string;
}

/** The options of a blackboard. */
export interface BlackboardOptions extends TeamOptions {
  /** For each member, the topics that it reads (default: every one) and the one that it writes (default: `"all"`). */
  topics?: Record<string, { reads?: readonly string[]; writes?: string }>;
  /**
   * Returns whether the work is done. It is called after each round, and the run is incomplete if it never returns
   * true.
   */
  until?(posts: Post[]): boolean | PromiseLike<boolean>;
  /** Default 5. */
  rounds?: number;
}

/** The topic of the task, and the topic that every member receives. */
const [TASK, ALL] = ["task", "all"];
const PASS = "PASS";

/**
 * Members work whenever there is a new post on a topic that they read, until none has more to add. The output is the
 * posts.
 */
export function blackboard(options: BlackboardOptions): Runnable<unknown, Post[]> {
  const { prompts, define } = team("blackboard", options, ["topics", "until", "rounds"]);
  const { topics = {}, until, rounds = 5 } = options;
  const members = Object.keys(options.members);
  for (const [name, own] of Object.entries(topics)) {
    if (!members.includes(name))
      throw invalidOption(`The topics name "${name}", which is not a member.${didYouMean(name, members)}`, name);
    checkOptions(own, ["reads", "writes"], `the topics of "${name}"`);
    if (!Array.isArray(own.reads ?? []))
      throw invalidOption(`The reads option of "${name}" must be a list of topics.`, own.reads);
  }
  const reads = (name: string, topic: string, among = topics) =>
    topic === ALL || (among[name]?.reads?.includes(topic) ?? true);
  checkTopicsAreWritten(options);
  if (!members.some((name) => reads(name, TASK)))
    throw invalidOption(`No member reads the topic "${TASK}", so no member would start.`);

  const configured = { ...checkCounts("blackboard", { rounds }), topics, ends: Boolean(until) };
  return define([], configured, async (task, { names, rounds, topics, ends, ask }, ctx) => {
    const posts: Post[] = [];
    const partial = (): Result<Post[]> => ({ text: posts.at(-1)?.text ?? "", output: posts });
    const receives = (name: string, { topic, from }: Post) => from !== name && reads(name, topic, topics);

    /** A member whose output is `{ topic, text }` chooses where that goes. */
    async function contribute(from: string, round: number): Promise<Post[]> {
      const seen = posts.filter((post) => post.from === from || receives(from, post));
      const result = await ask(from, `${round}.${from}`, prompts.contribute(task, from, seen, PASS));
      const { topic, text } = isObject(result.output) ? result.output : ({} as Partial<Post>);
      const isAddressed = typeof topic === "string" && typeof text === "string";
      if (isAddressed) checkPosted(from, topic, topics);
      const post = isAddressed
        ? { from, topic, text }
        : { from, topic: topics[from]?.writes ?? ALL, text: result.text };
      return /^[\s*"]*(PASS[\s*".!]*)?$/i.test(post.text) ? [] : [post];
    }

    let news: Post[] = [{ from: "", topic: TASK, text: task }];
    let stopReason: string | undefined;
    try {
      for (let round = 1; ; round++) {
        const active = names.filter((name) => news.some((post) => receives(name, post)));
        if (active.length === 0)
          return {
            ...partial(),
            stopReason: stopReason ?? (ends ? "until" : posts.length > 0 ? undefined : "no-answer"),
          };
        if (round > rounds) return { ...partial(), stopReason: "rounds" };
        const posted = await askAll(active.map((name) => contribute(name, round)));
        [news, stopReason] = [posted.done.flat(), stopReason ?? posted.stopReason];
        posts.push(...news);
        if (ends && (await ctx.step(`until-${round}`, () => until?.(structuredClone(posts)), READ)))
          return { ...partial(), stopReason };
      }
    } catch (error) {
      return partialResult(posts.length > 0 ? partial() : undefined, stopReasonOf(error), error);
    }
  });
}

type Topics = NonNullable<BlackboardOptions["topics"]>;

/** Refuses a topic that is read and that no member can write, since its readers would never receive anything. */
function checkTopicsAreWritten({ members, topics = {} }: BlackboardOptions): void {
  const written = [TASK, ALL, ...Object.values(topics).flatMap(({ writes }) => writes ?? [])];
  const mayChoose = Object.values(members).some((member) => {
    const parts = agentOf(requireDefinition(member));
    return !parts || parts.output !== undefined;
  });
  for (const [name, { reads = [] }] of Object.entries(topics)) {
    const unknown = reads.find((topic) => !written.includes(topic));
    if (unknown !== undefined && !mayChoose)
      throw invalidOption(
        `"${name}" reads the topic "${unknown}", which no member writes.${didYouMean(String(unknown), written)}`,
        unknown,
      );
  }
}

/** Refuses a post to an unknown topic. Where every member reads everything, no topic can be missed. */
function checkPosted(from: string, topic: string, topics: Topics): void {
  const all = Object.values(topics);
  const known = [TASK, ALL, ...all.flatMap(({ reads = [], writes = [] }) => reads.concat(writes))];
  if (known.includes(topic) || all.every(({ reads }) => !reads)) return;
  throw new StepwellError(
    "invalid_result",
    `"${from}" has posted to "${clip(topic, 80)}", which is not a topic.${didYouMean(topic, known)}`,
  );
}
