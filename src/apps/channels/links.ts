// Links with which one approver decides one request. The link holds all that is needed, and the journal says whether it has been used.

import { hkdfSync, randomUUID } from "node:crypto";
import { decidedId, isDecision } from "../../core/journal/audit.ts";
import type { JournalEvent } from "../../core/journal/events.ts";
import type { Request as RunRequest } from "../../index.ts";
import { type Duration, toMillis } from "../../util/duration.ts";
import { codeOf, invalidOption } from "../../util/errors.ts";
import { checkOptions } from "../../util/options.ts";
import { isHttpUrl } from "../../util/text.ts";
import type { Caller } from "../server/access.ts";
import type { Channel, ChannelHost, Connection } from "../server/channel.ts";
import { statusOf } from "../server/errors.ts";
import { eventsOfRun } from "../server/request-state.ts";
import { decidable, decideAs } from "../server/requests.ts";
import { readBody } from "../server/route.ts";
import { type NamedCaller, readNamedCaller, refusalOf, sessionOf } from "./callers.ts";
import { noticePage, requestPage } from "./link-page.ts";
import { locksIn } from "./lock.ts";
import { checkName } from "./names.ts";
import { decisionOf, isForApprovers, viewOf } from "./request-view.ts";

/** The options of {@link approvalLinks}. */
export interface LinkOptions {
  /** A random string of at least 32 characters. Changing it invalidates every link. */
  secret: string;
  /** The address at which approvers reach the server, with its `basePath`. */
  url: string;
  /** How long a link lasts, up to 30 days. Default 1 day. */
  expiresIn?: Duration;
  /** The channel's name, which is part of each link's path. Default `"links"`. */
  name?: string;
}

/** Creates approval links. Add it to a server's `channels` to serve their pages. */
export interface ApprovalLinks extends Channel {
  /**
   * Creates a link with which the approver can read and decide the request, with the rights that they have now. This
   * works without a running server.
   */
  create(
    request: Pick<RunRequest, "id" | "kind">,
    approver: Caller,
    options?: { expiresIn?: Duration },
  ): Promise<string>;
}

/** What a link holds. */
interface Claims {
  jti: string;
  /** The request's id. */
  sub: string;
  caller: NamedCaller;
}

/** A link's characters, its milliseconds, and the bytes of its form and the characters of the reason in it. */
const MAX = { token: 2000, age: 30 * 86_400_000, form: 64_000, reason: 4000 };
/** How long a decision waits for another one with the same link, in milliseconds. */
const PATIENCE = 30_000;

/** Expiring links for deciding requests, to send by email or any other way. */
export function approvalLinks(options: LinkOptions): ApprovalLinks {
  checkOptions(options, ["secret", "url", "expiresIn", "name"], "approvalLinks()");
  const { secret, url, name = "links" } = options;
  checkName(name);
  if (typeof secret !== "string" || secret.length < 32)
    throw invalidOption("approvalLinks() needs a secret of at least 32 random characters.");
  if (!isHttpUrl(url) || /[?#]/.test(url))
    throw invalidOption(
      'The url of approvalLinks() must be the server\'s address, such as "https://agents.example.com".',
      url,
    );
  const usualAge = ageOf(options.expiresIn ?? "1d");
  const key = new Uint8Array(hkdfSync("sha256", secret, "", `stepwell ${name}`, 32));

  return {
    name,
    async create(request, approver, given = {}) {
      checkOptions(given, ["expiresIn"], "a link");
      if (typeof request?.id !== "string" || !isForApprovers(request))
        throw invalidOption(
          "A link cannot be created for a question, because the user answers it. Links are for requests that an approver decides.",
        );
      const age = given.expiresIn === undefined ? usualAge : ageOf(given.expiresIn);
      const claims = { jti: randomUUID(), sub: request.id, caller: readNamedCaller(approver, "A call of create()") };
      const { EncryptJWT } = await import("jose");
      // Authenticated encryption, so that the approver's id, roles and data cannot be read from a log.
      const token = await new EncryptJWT(claims)
        .setProtectedHeader({ alg: "dir", enc: "A256GCM" })
        .setExpirationTime(Math.ceil((Date.now() + age) / 1000))
        .encrypt(key);
      if (token.length > MAX.token)
        throw invalidOption(
          `A link may have at most ${MAX.token} characters. Give its approver less data or fewer roles.`,
        );
      return `${url.replace(/\/+$/, "")}/channels/${name}/${token}`;
    },
    connect: async (host) => pages(key, host),
  };
}

function ageOf(expiresIn: Duration): number {
  const age = toMillis(expiresIn, "A link's expiresIn");
  if (age > 0 && age <= MAX.age) return age;
  throw invalidOption("A link's expiresIn must be at most 30 days.", expiresIn);
}

async function readToken(token: string, key: Uint8Array): Promise<Claims | "expired" | "invalid"> {
  // Several texts decode to the same bytes, and only the one that was made counts.
  const isCanonical = (part: string) => Buffer.from(part, "base64url").toString("base64url") === part;
  if (token.length > MAX.token || !token.split(".").every(isCanonical)) return "invalid";
  const { jwtDecrypt } = await import("jose");
  return jwtDecrypt<Claims>(token, key, {
    keyManagementAlgorithms: ["dir"],
    contentEncryptionAlgorithms: ["A256GCM"],
  }).then(
    ({ payload }) => payload,
    (error) => (codeOf(error) === "ERR_JWT_EXPIRED" ? "expired" : "invalid"),
  );
}

/** The note of a link's decision. It shows in the audit trail how the decision was made, and uses the link up. */
const noteOf = ({ jti }: Claims) => `Decided with the link ${jti}.`;

const isUsed = (events: readonly JournalEvent[], claims: Claims) =>
  events.some(
    (event) => isDecision(event) && decidedId(event) === claims.sub && event.decision.note === noteOf(claims),
  );

function pages(key: Uint8Array, { store, ready, onError }: ChannelHost): Connection {
  const lock = locksIn(store);

  async function answer(claims: Claims, form: URLSearchParams | undefined): Promise<Response> {
    const { sub: requestId, caller } = claims;
    const session = sessionOf(await ready, caller);
    const { request } = await decidable(session, requestId);
    const events = await eventsOfRun(session.store, request.runId);
    if (isUsed(events, claims))
      return noticePage(410, "This link has been used", "Your decision is recorded. A link can be used only once.");
    const view = viewOf(events, requestId);
    if (!view) return unavailable();
    const approver = caller.userId;
    if (!form) return requestPage(200, view, { approver });

    const show = async (status: number, notice: string, isDone = false) => {
      const now = viewOf(await eventsOfRun(session.store, request.runId), requestId);
      return now ? requestPage(status, isDone ? { ...now, choices: {} } : now, { approver, notice }) : unavailable();
    };
    const [choice, revision, reason] = [form.get("decision"), form.get("revision") ?? "", form.get("reason")?.trim()];
    if (
      (choice !== "approve" && choice !== "deny") ||
      !/^\d{1,9}$/.test(revision) ||
      (reason ?? "").length > MAX.reason
    )
      return show(400, "The form could not be read. Nothing was changed.");
    if (!view.choices.deny) return show(409, "The request is no longer open. Nothing was changed.");
    if (choice === "approve" && request.approvedBy?.includes(approver))
      return show(409, "You have already approved this request.");
    const decision = decisionOf(request, choice === "approve", Number(revision));
    return decideAs(session, requestId, { ...decision, reason: reason || undefined, note: noteOf(claims) }).then(
      ({ alreadyDecided }) =>
        alreadyDecided
          ? show(409, `The request was already ${alreadyDecided}.`)
          : show(200, "Your decision is recorded.", true),
      (error) => show(statusOf(error) ?? 500, refusalOf(error)),
    );
  }

  return {
    methods: ["GET", "POST"],
    path: "/:id",
    async handle(request, token) {
      const claims = await readToken(token, key);
      if (claims === "invalid")
        return noticePage(
          403,
          "This link is not valid",
          "Check that you have copied the whole link, or ask for a new one.",
        );
      if (claims === "expired") return noticePage(410, "This link has expired", "Ask for a new one.");
      try {
        if (request.method !== "POST") return await answer(claims, undefined);
        const form = new URLSearchParams(new TextDecoder().decode(await readBody(request, MAX.form)));
        // With several approvers, an approval and a denial that arrive together would both be accepted.
        return await lock(`link ${claims.jti}`, AbortSignal.timeout(PATIENCE), () => answer(claims, form));
      } catch (error) {
        const status = statusOf(error) ?? 500;
        if (status === 404) return unavailable();
        if (status < 500) return noticePage(status, "This is not allowed", refusalOf(error));
        onError(error);
        return noticePage(
          status,
          "Something went wrong",
          "Open the link again in a moment to see the status of the request.",
        );
      }
    },
  };
}

const unavailable = () =>
  noticePage(
    404,
    "This request is not available",
    "The request has been deleted, or you are not allowed to decide it.",
  );
