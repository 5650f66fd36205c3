import { createHmac } from "node:crypto";
import { isOver } from "../../core/journal/events.ts";
import type { OutboxMessage } from "../../core/journal/outbox.ts";
import { findRequest, type Store } from "../../core/journal/store.ts";
import type { Subscriber } from "../../core/runtime/notifier.ts";
import { loadRun } from "../../core/thread/checkpoint.ts";
import { type Run, StoredRun } from "../../core/thread/run.ts";
import { invalidOption, messageOf, StepwellError } from "../../util/errors.ts";
import { checkOptions } from "../../util/options.ts";
import { onAbort } from "../../util/signals.ts";
import { isHttpUrl } from "../../util/text.ts";
import { withoutStack } from "./errors.ts";

/** Where new requests and finished runs are posted, with Standard Webhooks signatures. */
export interface WebhookOptions {
  url: string;
  /** `whsec_` and base64, or any text of at least 16 characters, whose bytes are the key. */
  secret: string;
}

/** The timeout of one attempt, in milliseconds. */
const TIMEOUT = 10_000;

/** Refuses a webhook that could never be delivered. */
export function checkWebhook(options: WebhookOptions): void {
  checkOptions(options, ["url", "secret"], "a webhook");
  if (!isHttpUrl(options.url)) throw invalidOption("A webhook's url must start with http:// or https://.");
  if (typeof options.secret !== "string" || options.secret.length < 16)
    throw invalidOption("A webhook needs a secret of at least 16 characters.");
}

/** Posts the outbox's messages to one address. Its name leaves the address out, so a corrected one gets what is pending. */
export function webhookSubscriber(
  options: WebhookOptions,
  store: Store,
  onError: (error: unknown) => void,
): Subscriber {
  return {
    name: "webhook",
    topics: ["request.opened", "run.finished"],
    async deliver(message, signal) {
      const data = await dataOf(store, message);
      const timestamp = new Date(message.createdAt).toISOString();
      if (data) await post(options, idOf(message), JSON.stringify({ type: message.type, timestamp, data }), signal);
    },
    onFailure(error, message, isLast) {
      if (!isLast) return;
      const text = `The webhook ${idOf(message)} was not delivered within a day: ${messageOf(error)}`;
      onError(new StepwellError("webhook_failed", text));
    },
  };
}

/** The same for every attempt, so that a receiver can drop repeats. */
const idOf = ({ type, runId, key }: OutboxMessage) =>
  type === "run.finished" ? `run_${runId}_${key}` : `request_${key}`;

/** Returns nothing if the run has been deleted. */
async function dataOf(store: Store, { type, key, run }: OutboxMessage): Promise<object | undefined> {
  if (!run) return undefined;
  if (type === "run.finished") return withoutStack(await runAsEnded(store, run.id, Number(key)));
  const request = await findRequest(store, key);
  return (
    request && {
      ...request,
      run: { agent: run.agent, tenantId: run.tenantId, userId: run.userId, threadId: run.threadId },
    }
  );
}

/** A failed run may have been resumed since. */
async function runAsEnded(store: Store, runId: string, at: number): Promise<Run> {
  const latest = await loadRun(store, runId);
  if (latest.updatedAt === at && isOver(latest.status)) return latest.toRun();
  const earlier = new StoredRun(runId);
  for (const event of await store.read(runId)) {
    earlier.apply(event);
    if (event.type === "run-ended" && event.at === at) break;
  }
  return earlier.toRun();
}

async function post({ url, secret }: WebhookOptions, id: string, body: string, signal: AbortSignal): Promise<void> {
  const key = secret.startsWith("whsec_") ? Buffer.from(secret.slice(6), "base64") : Buffer.from(secret);
  const timestamp = String(Math.floor(Date.now() / 1000));
  const headers = {
    "content-type": "application/json",
    "webhook-id": id,
    "webhook-timestamp": timestamp,
    "webhook-signature": `v1,${createHmac("sha256", key).update(`${id}.${timestamp}.${body}`).digest("base64")}`,
  };
  const stop = new AbortController();
  const timer = setTimeout(() => stop.abort(new Error("The endpoint did not answer in time.")), TIMEOUT);
  const forget = onAbort(signal, () => stop.abort());
  try {
    const response = await fetch(url, { method: "POST", headers, body, redirect: "error", signal: stop.signal });
    await response.body?.cancel();
    if (!response.ok) throw new Error(`The endpoint answered with the status ${response.status}.`);
  } finally {
    clearTimeout(timer);
    forget();
  }
}
