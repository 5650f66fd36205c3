import type { Awaitable } from "../../../core/tool/tool.ts";
import type { ListedRun, Request } from "../../../index.ts";
import { invalidOption } from "../../../util/errors.ts";
import { checkOptions } from "../../../util/options.ts";
import { isHttpUrl } from "../../../util/text.ts";
import type { Caller } from "../../server/access.ts";
import type { Channel } from "../../server/channel.ts";
import { connectChat } from "../chat-channel.ts";
import { checkName } from "../names.ts";
import type { ChatOptions } from "../platform.ts";
import { openSlack } from "./platform.ts";

/** Someone who has written or clicked in Slack. */
export interface SlackUser {
  /**
   * The user's own workspace, such as `"T024BE7LD"`. In a channel that is shared with another company, it may be that
   * company's.
   */
  workspaceId: string;
  /** Such as `"U023BECGF"`. */
  userId: string;
}

/** The options of {@link slack}. */
export interface SlackOptions {
  /** The app's signing secret. */
  signingSecret: string;
  /**
   * The bot's token or, for an app in several workspaces, a function that returns a workspace's token. A workspace
   * without a token is ignored.
   */
  botToken: string | ((workspaceId: string) => Awaitable<string | null | undefined>);
  /**
   * Maps a Slack user to a caller with a `userId`. If it returns nothing or throws, that user can neither write nor
   * decide.
   */
  identify(user: SlackUser): Awaitable<Caller | null | undefined>;
  /**
   * Returns the Slack channel for a tenant's approvers. If it returns nothing, no card is posted for the request.
   * Tenants cannot share a channel.
   */
  approvals?(subject: {
    tenantId: string | undefined;
    request: Request;
    run: ListedRun;
  }): Awaitable<{ workspaceId: string; channelId: string } | null | undefined>;
  /** The name of the agent that answers. Default: the server's first agent. */
  agent?: string;
  /** Distinguishes two Slack apps that share a store. Default `"slack"`. */
  name?: string;
  /** Default `"https://slack.com/api/"`. */
  apiUrl?: string;
}

const OPTIONS = ["signingSecret", "botToken", "identify", "approvals", "agent", "name", "apiUrl"];

/** A Slack app, for a server's `channels`. People talk to an agent there, and approvers decide requests on cards. */
export function slack(options: SlackOptions): Channel {
  checkOptions(options, OPTIONS, "slack()");
  const { signingSecret, botToken, identify, approvals, agent, name = "slack" } = options;
  const { apiUrl = "https://slack.com/api/" } = options;
  checkName(name);
  if (typeof signingSecret !== "string" || !signingSecret)
    throw invalidOption("slack() needs the app's signingSecret.");
  if (typeof botToken !== "function" && (typeof botToken !== "string" || !botToken))
    throw invalidOption("slack() needs a botToken: a string, or a function that returns the token for a workspace id.");
  if (typeof identify !== "function")
    throw invalidOption("slack() needs identify, a function that says who a Slack user is.");
  if (approvals !== undefined && typeof approvals !== "function")
    throw invalidOption(
      "The approvals option of slack() must be a function that returns a tenant's { workspaceId, channelId }.",
    );
  if (!isHttpUrl(apiUrl)) throw invalidOption("The apiUrl option of slack() must start with http:// or https://.");

  const tokenOf = async (workspaceId: string) => (typeof botToken === "string" ? botToken : botToken(workspaceId));
  const chat: ChatOptions = {
    name,
    agent,
    open: (host) => openSlack({ signingSecret, apiUrl, tokenOf }, host),
    identify: async (user) => identify(user),
    async approvals(request, run) {
      const found = await approvals?.({ tenantId: run.tenantId, request, run });
      if (!found) return undefined;
      // Slack would take a channel's name for a post, but not for an update.
      if (![found.workspaceId, found.channelId].every((id) => typeof id === "string" && /^[A-Z][A-Z0-9]+$/.test(id)))
        throw invalidOption('approvals() must return ids, as in { workspaceId: "T024BE7LD", channelId: "C012AB3CD" }.');
      return { workspace: found.workspaceId, conversation: `slack:${found.channelId}` };
    },
  };
  return { name, connect: (host) => connectChat(chat, host) };
}
