// Connects a chat platform to a server: its webhooks start runs and make decisions, and the outbox brings replies and cards.

import type { DataSubject } from "../../core/journal/indexes.ts";
import type { OutboxMessage, Topic } from "../../core/journal/outbox.ts";
import type { Subscriber } from "../../core/runtime/notifier.ts";
import { invalidOption, messageOf, StepwellError } from "../../util/errors.ts";
import { untilAborted } from "../../util/signals.ts";
import type { ChannelHost, Connection } from "../server/channel.ts";
import { readBody } from "../server/route.ts";
import { blankCards, postCard, updateCards } from "./cards.ts";
import { Webhooks } from "./chat-sdk.ts";
import type { ChatContext } from "./context.ts";
import { Inbound } from "./inbound.ts";
import { locksIn } from "./lock.ts";
import type { ChatOptions } from "./platform.ts";
import { deliverReplies } from "./replies.ts";
import { ChannelTables } from "./tables.ts";

/** How long a closing server waits for the posts that are under way to be recorded, in milliseconds. */
const CLOSE = 2000;

/** Opens a platform and the channel's tables. */
export async function connectChat(options: ChatOptions, host: ChannelHost): Promise<Connection> {
  const { store, agents, capacity, ready, onError } = host;
  const { name, agent } = options;
  if (agent !== undefined && !agents.some((each) => each.name === agent))
    throw invalidOption(`The channel "${name}" names the agent "${agent}", which the server does not have.`, agent);
  const [closing, webhooks, tasks] = [new AbortController(), new Webhooks(), new Set<Promise<unknown>>()];
  const platform = await options.open({ onWorkspace: webhooks.onWorkspace, signal: closing.signal });
  await webhooks.open(
    platform,
    ready.then((service) => new Inbound(context, service)),
  );
  const tables = await ChannelTables.open(store, name);

  function track(task: Promise<unknown>): Promise<unknown> {
    tasks.add(task);
    return task.finally(() => tasks.delete(task));
  }
  const context: ChatContext = {
    ...{ options, platform, store, tables, onError },
    lock: locksIn(store),
    later: (work) => void track(work(closing.signal)).catch((error) => closing.signal.aborted || onError(error)),
  };

  const subscriber = (
    what: string,
    topics: Topic[],
    deliver: (message: OutboxMessage, signal: AbortSignal) => Promise<unknown>,
  ): Subscriber => ({
    name: `channel ${name} ${what}`,
    topics,
    deliver: (message, signal) => track(deliver(message, signal)),
    onFailure(cause, { attempts }, isLast) {
      const next = isLast ? "has given up" : "will try again";
      const text = `The channel "${name}" could not deliver ${what}, and ${next}: ${messageOf(cause)}`;
      if (attempts === 1 || isLast) onError(new StepwellError("channel_failed", text, { cause }));
    },
  });

  return {
    methods: ["POST"],
    path: "",
    async handle(request) {
      const body = await readBody(request, capacity.bodyBytes);
      return webhooks.handle(new Request(request.url, { method: "POST", headers: request.headers, body }));
    },
    subscribers: [
      subscriber("replies", ["run.paused", "run.finished"], async ({ run }, signal) => {
        if (run) await deliverReplies(context, run, signal);
      }),
      subscriber(
        "cards",
        ["request.opened", "request.changed", "run.paused", "run.finished"],
        async ({ type, run, key }, signal) => {
          if (!run) return;
          await (type === "request.opened"
            ? postCard(context, run, key, signal)
            : updateCards(context, run.id, signal));
        },
      ),
      subscriber("deletions", ["deleted"], async ({ key, createdAt }, signal) => {
        await tables.onDeleted(JSON.parse(key) as DataSubject, createdAt);
        await blankCards(context, signal);
      }),
    ],
    async close() {
      closing.abort();
      await untilAborted(Promise.allSettled(tasks), AbortSignal.timeout(CLOSE));
      await tables.close();
    },
  };
}
