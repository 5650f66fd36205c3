// Slack, through the Chat SDK's adapter and that adapter's Web API client.

import { setTimeout as delay } from "node:timers/promises";
import type * as Slack from "@chat-adapter/slack";
import { LRUCache } from "lru-cache";
import { z } from "zod";
import { StepwellError } from "../../../util/errors.ts";
import { importPeer } from "../../../util/files/package.ts";
import { SILENT } from "../chat-sdk.ts";
import type { Place, Platform, PlatformHost } from "../platform.ts";
import { MAX_TEXT, messageOf, typedText } from "./blocks.ts";

/** How to reach one Slack app. */
export interface SlackApp {
  signingSecret: string;
  apiUrl: string;
  tokenOf(workspaceId: string): Promise<string | null | undefined>;
}

/** In milliseconds. `skew` is how far this machine's clock may be ahead of Slack's. */
const TIMES = { call: 15_000, longestWait: 120_000, skew: 300_000 };
/** How often a call that is over Slack's rate limit is made, before it is left to the outbox, and how many pages are searched for a post. */
const MAX = { calls: 3, pages: 5 };

/** A person's new message. An edit and a notice of Slack's own do not fit. */
const MESSAGE = z.object({
  user: z.string(),
  text: z.string().default(""),
  subtype: z.enum(["file_share", "thread_broadcast"]).optional(),
  edited: z.undefined().optional(),
  user_team: z.string().optional(),
  team: z.string().optional(),
  team_id: z.string().optional(),
});
const CLICK = z.object({ user: z.object({ id: z.string(), team_id: z.string().optional() }) });
const POSTED = z.object({ ts: z.string() });
const BOT = z.object({ user_id: z.string() });
const HISTORY = z.object({
  messages: z.array(POSTED.extend({ blocks: z.array(z.object({ block_id: z.string().optional() })).optional() })),
  response_metadata: z.object({ next_cursor: z.string().optional() }).optional(),
});

/** The fields of the Web API client's errors. `data.error` is Slack's reason for a refusal. */
type ApiError = { retryAfter?: number; data?: { error?: string } };

/** Loads the adapter. It calls Slack only once there is something to do. */
export async function openSlack(app: SlackApp, { onWorkspace, signal }: PlatformHost): Promise<Platform> {
  const { SlackAdapter } = await importPeer<typeof Slack>("@chat-adapter/slack", "Slack", "chat @chat-adapter/slack");

  class QuickAdapter extends SlackAdapter {
    // The adapter's own version looks the author up and waits 2 seconds for link previews, of the 3 that Slack allows.
    protected override async parseSlackMessage(event: Slack.SlackEvent, threadId: string) {
      return this.parseSlackMessageSync(event, threadId);
    }
  }

  const adapter = new QuickAdapter({
    signingSecret: app.signingSecret,
    apiUrl: app.apiUrl,
    logger: SILENT,
    installationProvider: {
      getInstallation(workspace) {
        const installation = installationOf(workspace);
        // The adapter would answer a failure with 200, and the message would be lost.
        onWorkspace(workspace, installation);
        return installation;
      },
    },
    webClientOptions: {
      // The client would repeat a post that may have arrived.
      retryConfig: { retries: 0 },
      rejectRateLimitedCalls: true,
      timeout: TIMES.call,
      // The request holds the token, and errors are logged.
      attachOriginalToWebAPIRequestError: false,
      logger: { ...SILENT, setName() {}, setLevel() {}, getLevel: () => "error" as never },
    },
  });

  const botUserIds = new LRUCache<string, string>({ max: 10_000 });

  async function installationOf(workspace: string) {
    const botToken = await app.tokenOf(workspace);
    if (!botToken) return null;
    const botUserId = botUserIds.get(botToken) ?? BOT.parse(await send(botToken, "auth.test", {})).user_id;
    botUserIds.set(botToken, botUserId);
    return { botToken, botUserId };
  }

  const send = (token: string, method: string, fields: Record<string, unknown>) =>
    adapter.withBotToken(token, () => adapter.webClient.apiCall(method, fields));

  async function call({ workspace, conversation }: Place, method: string, fields: object): Promise<unknown> {
    const token = await app.tokenOf(workspace);
    if (!token)
      throw new StepwellError("channel_failed", `botToken() returned no token for the workspace ${workspace}.`);
    const { channel } = adapter.decodeThreadId(conversation);
    for (let calls = 1; ; calls++) {
      try {
        return await send(token, method, { channel, ...fields });
      } catch (error) {
        const wait = ((error as ApiError).retryAfter ?? Infinity) * 1000;
        if (calls === MAX.calls || wait > TIMES.longestWait) throw error;
        await delay(wait, undefined, { signal });
      }
    }
  }

  const threadOf = ({ conversation }: Place) => adapter.decodeThreadId(conversation).threadTs || undefined;

  return {
    adapter,
    maxText: MAX_TEXT,

    async readMessage({ raw, isMention }, workspace) {
      const { data } = MESSAGE.safeParse(raw);
      if (!data) return undefined;
      const text = typedText(data.text, adapter.botUserId ?? "");
      // It is for a colleague in the same thread.
      if (!isMention && data.text.startsWith("<@") && (raw as Slack.SlackEvent).channel_type !== "im") return undefined;
      return {
        from: { workspaceId: data.user_team ?? data.team ?? data.team_id ?? workspace, userId: data.user },
        text,
      };
    },

    readClick(raw, workspace) {
      const { id, team_id } = CLICK.parse(raw).user;
      return { workspaceId: team_id ?? workspace, userId: id };
    },

    async post(place, content, mark) {
      const fields = { thread_ts: threadOf(place), mrkdwn: false, unfurl_links: false, unfurl_media: false };
      return POSTED.parse(await call(place, "chat.postMessage", { ...messageOf(content, mark), ...fields })).ts;
    },

    async find(place, mark, since) {
      const [ts, oldest] = [threadOf(place), String(Math.floor((since - TIMES.skew) / 1000))];
      let cursor: string | undefined;
      for (let pages = 0; pages === 0 || (cursor && pages < MAX.pages); pages++) {
        const method = ts ? "conversations.replies" : "conversations.history";
        const page = await call(place, method, { ts, oldest, cursor, limit: 200 }).catch((error: ApiError) =>
          // Without the right to read the conversation, a second post is better than none.
          error.data?.error ? { messages: [] } : Promise.reject(error),
        );
        const { messages, response_metadata } = HISTORY.parse(page);
        const found = messages.find(({ blocks }) => blocks?.[0]?.block_id === mark);
        if (found) return found.ts;
        cursor = response_metadata?.next_cursor;
      }
      return undefined;
    },

    async update(place, ts, content) {
      await call(place, "chat.update", { ...messageOf(content), ts }).catch(
        (error: ApiError) => error.data?.error === "message_not_found" || Promise.reject(error),
      );
    },

    async tell(place, { userId }, text) {
      await call(place, "chat.postEphemeral", { ...messageOf({ text }), user: userId, thread_ts: threadOf(place) });
    },
  };
}
