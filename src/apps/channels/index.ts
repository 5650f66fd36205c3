export type { Channel } from "../server/channel.ts";
export { type ApprovalLinks, approvalLinks, type LinkOptions } from "./links.ts";
export { type SlackOptions, type SlackUser, slack } from "./slack/slack.ts";
