// A stand-in for Slack on loopback: its Web API, with the limits that Slack documents, and the webhooks that it would send.
import { createHmac } from "node:crypto";
import { text as readText } from "node:stream/consumers";
import { expect, vi } from "vitest";
import { slack } from "../../src/apps/channels/index.ts";
import { listen, tempDir } from "./helpers.ts";
import { serve } from "./server.ts";
import { sharedStore } from "./stores.ts";

const SECRET = "a signing secret";
const BOT = "UBOT";
/** Each workspace is a tenant, with a channel for its approvers. */
const TENANTS = { TACME: "acme", TBOLT: "bolt" };
const CHANNELS = {
  acme: { workspaceId: "TACME", channelId: "CACME" },
  bolt: { workspaceId: "TBOLT", channelId: "CBOLT" },
};
const APPROVER = { approves: "others", roles: ["finance"] };
const PEOPLE = { UANN: {}, UBEN: {}, UAMY: APPROVER, UBOB: APPROVER, UCAL: { approves: "others" } };

/** Every object within some blocks. */
export const nodesOf = (value) =>
  typeof value === "object" && value ? [value, ...Object.values(value).flatMap(nodesOf)] : [];

/** What a reader sees of a message, without its buttons. */
export const shown = ({ blocks }) =>
  nodesOf(blocks)
    .map((node) => (node.type === "text" ? node.text : node.type === "link" ? node.url : ""))
    .join("");

export const buttonsOf = ({ blocks }) => nodesOf(blocks).filter(({ type }) => type === "button");

function refusalOf({ blocks = [], text = "" }) {
  if (text.length > 4000) return "msg_too_long";
  if (JSON.stringify(blocks).length > 13_000) return "msg_blocks_too_long";
  const isBad = ({ type, text, elements }) =>
    (type === "text" && !(text.length >= 1 && text.length <= 3000)) || elements?.length === 0;
  return blocks.length > 50 || nodesOf(blocks).some(isBad) ? "invalid_blocks" : undefined;
}

/** Starts the stand-in. `intercept(call, response, answer)` takes a call over if it gives true. */
export async function standIn() {
  let count = 0;
  const nextTs = () => `${Math.floor(Date.now() / 1000)}.${String(++count).padStart(6, "0")}`;
  const api = { calls: [], messages: [], whispers: [], intercept: undefined, nextTs };
  const methods = {
    "auth.test": () => ({ user_id: BOT }),
    "chat.postMessage": (call) => api.messages[api.messages.push({ ...call, ts: nextTs() }) - 1],
    "chat.postEphemeral": (call) => api.whispers.push([call.user, shown(call)]) && {},
    "chat.update"({ channel, ts, blocks, text }) {
      const message = api.messages.find((each) => each.channel === channel && each.ts === ts);
      return message ? Object.assign(message, { blocks, text }) : { error: "message_not_found" };
    },
    "conversations.history": ({ channel }) => ({ messages: api.in(channel).filter((each) => !each.thread_ts) }),
    "conversations.replies": ({ channel, ts }) => ({
      messages: api.in(channel).filter((each) => each.thread_ts === ts),
    }),
  };
  const { url } = await listen(async (request, response) => {
    const fields = Object.fromEntries(new URLSearchParams(await readText(request)));
    const [method, token] = [request.url.slice("/api/".length), request.headers.authorization?.slice("Bearer ".length)];
    const call = { ...fields, blocks: fields.blocks && JSON.parse(fields.blocks), method, token };
    api.calls.push(call);
    const answer = () => {
      const error = refusalOf(call);
      const result = error ? { error } : (methods[method]?.(call) ?? { error: "unknown_method" });
      return JSON.stringify({ ok: !result.error, ...result });
    };
    response.setHeader("content-type", "application/json");
    if (!(await api.intercept?.(call, response, answer))) response.end(answer());
  });
  return Object.assign(api, {
    apiUrl: `${url}/api/`,
    in: (channel) => api.messages.filter((each) => each.channel === channel),
    said: (channel = "CHELP") => api.in(channel).map(shown),
  });
}

/** The headers with which Slack signs a body. */
export function signed(body, { secret = SECRET, age = 0 } = {}) {
  const timestamp = String(Math.floor(Date.now() / 1000) - age);
  const signature = createHmac("sha256", secret).update(`v0:${timestamp}:${body}`).digest("hex");
  return { "x-slack-request-timestamp": timestamp, "x-slack-signature": `v0=${signature}` };
}

/** What people do in Slack, as webhooks to the server at an address. */
export function webhooksTo(url, api) {
  const post = (body, headers) =>
    fetch(`${url}/channels/slack`, {
      method: "POST",
      body,
      headers: { "content-type": "application/json", ...headers },
    });
  const envelope = ({ team = "TACME", ...event }) =>
    JSON.stringify({ type: "event_callback", team_id: team, event_id: `Ev${event.ts}${event.type}`, event });
  const deliver = (event, headers = {}) => {
    const body = envelope(event);
    return post(body, { ...signed(body), ...headers });
  };
  /** Sends a message as Slack does, and gives its event. */
  async function write(user, text, fields = {}) {
    const event = {
      type: "message",
      channel: "CHELP",
      channel_type: "channel",
      ts: api.nextTs(),
      user,
      text,
      ...fields,
    };
    const types = text.includes(`<@${BOT}>`) && event.channel_type !== "im" ? ["app_mention", "message"] : ["message"];
    const responses = await Promise.all(types.map((type) => deliver({ ...event, type })));
    expect(responses.map(({ status }) => status)).toEqual(types.map(() => 200));
    return event;
  }
  async function click(user, card, label, { team = "TACME", ...changes } = {}) {
    const payload = {
      type: "block_actions",
      team: { id: team },
      user: { id: user, team_id: team },
      channel: { id: card.channel },
      message: { ts: card.ts },
      actions: [{ ...buttonsOf(card).find(({ text }) => text.text === label), ...changes }],
    };
    const body = String(new URLSearchParams({ payload: JSON.stringify(payload) }));
    const headers = { ...signed(body), "content-type": "application/x-www-form-urlencoded" };
    expect((await post(body, headers)).status).toBe(200);
  }
  const mention = (user, text, fields) => write(user, `<@${BOT}> ${text}`, fields);
  return { envelope, deliver, write, mention, click };
}

/** A server with a Slack app. `again()` starts another on the same store and stand-in. */
export async function slackServer(options, settings = {}, known = undefined) {
  const { api, store } = known ?? { api: await standIn(), store: options.store ?? sharedStore(tempDir()) };
  const app = slack({
    signingSecret: SECRET,
    apiUrl: api.apiUrl,
    botToken: (workspaceId) => (workspaceId in TENANTS ? `xoxb-${workspaceId}` : undefined),
    identify: ({ workspaceId, userId }) =>
      TENANTS[workspaceId] &&
      PEOPLE[userId] && { tenantId: TENANTS[workspaceId], userId: userId.slice(1).toLowerCase(), ...PEOPLE[userId] },
    approvals: ({ tenantId }) => CHANNELS[tenantId],
    ...settings,
  });
  const served = await serve({ ...options, store, channels: [app] });
  const { runtime } = served.server;

  /** Waits until a check passes. `recover()` delivers at once what the outbox would within a few seconds. */
  const until = (check) =>
    vi.waitFor(async () => (await runtime.recover()) && check(), { timeout: 15_000, interval: 20 });

  return {
    ...served,
    ...webhooksTo(served.url, api),
    ...{ api, store, runtime, until },
    says: (texts, channel) => until(() => expect(api.said(channel)).toEqual(texts)),
    /** A copy of a channel's latest card, once it shows some text. */
    card: (text = "", channel = "CACME") =>
      until(() => {
        expect(api.said(channel).at(-1)).toContain(text);
        return structuredClone(api.in(channel).at(-1));
      }),
    told: (...whispers) => until(() => expect(api.whispers).toEqual(whispers)),
    again: (more = {}) => slackServer({ ...options, ...more }, settings, { api, store }),
  };
}

/** The errors that a server has reported, as text. */
export const messagesOf = (errors) => errors.map(({ message }) => message);
