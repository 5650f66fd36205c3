// A write in doubt outlives the deletion of its thread, as a run of its own that holds nothing of the user.

import { hash } from "../../util/hash.ts";
import { doubtKey, stepInDoubt } from "../engine/in-doubt.ts";
import { idempotencyKeyOf } from "../engine/step.ts";
import type { ClaimRequest, EventOf, JournalEvent, Request } from "../journal/events.ts";
import { FORMAT } from "../journal/events.ts";
import { claimsOf } from "../journal/indexes.ts";
import type { Store } from "../journal/store.ts";
import { NO_USAGE } from "../journal/usage.ts";
import type { RuntimeContext } from "./context.ts";

const PATH = "write";

/** Gives each open request of a thread whose runs are all over a new run, with only its tool, time, idempotency key and `tenantId`. */
export async function keepDoubts(
  context: RuntimeContext,
  threadId: string,
  tenantId: string | undefined,
): Promise<void> {
  for (const request of await context.store.requests({ threadId, open: true }))
    if (request.kind === "in_doubt")
      await keep(context, request, await context.store.read(request.runId, 0, undefined, () => true), tenantId);
}

async function keep(
  { store, host, notifier }: RuntimeContext,
  old: Request,
  events: JournalEvent[],
  tenantId: string | undefined,
): Promise<void> {
  const path = stepInDoubt(old.path);
  const position = events.findLastIndex((event) => event.type === "started" && event.path === path);
  const [header, intent] = [events[0] as EventOf<"run-created">, events[position] as EventOf<"started">];
  // The same ids come out if the deletion is tried again.
  const [runId, id] = ["run", "request"].map((what) => hash(`${what} ${old.id}`, old.id.length)) as [string, string];
  const { tool, idempotencyKey = idempotencyKeyOf(old.runId, path, intent.claim?.key) } = old;
  const { at } = intent;
  const question = `${tool ?? `A step of ${header.agent}`} was interrupted, and its thread has been deleted. Did it take effect? Its idempotency key is ${idempotencyKey}.`;
  const request: Request = {
    id,
    runId,
    kind: "in_doubt",
    path: doubtKey(PATH, 1),
    createdAt: at,
    question,
    tool,
    idempotencyKey,
  };
  const end: JournalEvent = {
    type: "run-ended",
    status: "cancelled",
    text: "",
    usage: NO_USAGE,
    requests: [request],
    at: host.now(),
  };
  // Whether the write may still be running depends on its worker.
  const started = events.slice(0, position).findLast((event) => event.type === "run-started");
  const append = ([claim, ...aliasClaims]: ClaimRequest[]) =>
    store.append({
      runId,
      after: 0,
      flush: true,
      events: [
        { type: "run-created", format: FORMAT, threadId: runId, agent: header.agent, kind: "deleted", tenantId, at },
        ...(started ? [{ ...started, closes: undefined }] : []),
        {
          type: "started",
          path: PATH,
          kind: "step",
          effect: "write",
          meta: tool === undefined ? undefined : { tool },
          claim,
          aliasClaims,
          at,
        },
        end,
      ],
    });
  if ((await append(await takeOver(store, old.runId, intent))) === "claimed") await append([]);
  notifier.onStored(runId, end);
}

/** The `once` keys that a step still holds, for the new run to take, so that the decision on it settles them. */
async function takeOver(store: Store, runId: string, intent: EventOf<"started">): Promise<ClaimRequest[]> {
  const taken: ClaimRequest[] = [];
  for (const { key, print, attempts, path } of claimsOf(intent)) {
    const holder = await store.claim(key);
    if (holder?.runId === runId && holder.path === path && !holder.done)
      taken.push({ key, print, attempts: 1, from: { runId, path, attempts } });
  }
  return taken;
}
