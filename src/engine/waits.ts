import type { Outcome, Request, StoredDecision } from "../journal/events.ts";
import { never } from "./execution.ts";
import type { Scope } from "./scope.ts";

/** A request, less what the engine fills in. */
export interface Question extends Omit<Request, "id" | "runId" | "path" | "createdAt" | "expiresAt"> {
  /** Milliseconds until it expires. */
  timeout?: number;
}

/** Opens a request, unless it is open already, and waits for its decision. */
export async function ask(scope: Scope, key: string, { timeout, ...question }: Question): Promise<Outcome> {
  const { execution } = scope;
  const { journal, host, standIn } = execution;
  const place = scope.place(key);
  const { path } = place;
  const given = standIn?.decide && (await execution.hold(standIn.decide(scope, key, question)));
  if (given && !scope.isOpen) return never();
  let request = journal.state.entries.get(path)?.request;
  if (!request) {
    const createdAt = host.now();
    const expiresAt = timeout !== undefined && Number.isFinite(timeout) ? createdAt + timeout : undefined;
    request = { id: host.id(), runId: journal.state.id, path, createdAt, ...question, expiresAt };
    if (standIn?.remark && !given) request.question += ` ${standIn.remark}`;
    execution.record({ type: "asked", ...place, request, ...(given && { feigned: true }) });
  }
  const { id: requestId, expiresAt, kind, onExpiry } = request;
  const settle = async (decision: StoredDecision) => {
    // A person may be deciding at this very moment, and whoever reaches the store first wins.
    await execution.write(() =>
      journal.transact(({ requests }) =>
        requests.has(requestId) ? [{ type: "decided", path, requestId, decision }] : [],
      ),
    );
    execution.wake(path);
  };
  const expire = () => settle({ ...onExpiry, expired: true });
  const decided = execution.wait({ path, wakeAt: expiresAt, onDue: expire, binding: kind === "in_doubt" });
  if (given) void settle(given);
  else if (expiresAt !== undefined && expiresAt <= host.now()) void expire();
  await decided;
  return journal.state.entries.get(path)?.outcome as Outcome;
}

/** Fixes the time to wake, unless it is fixed already, and waits for it. */
export async function sleep(scope: Scope, key: string, ms: number): Promise<Outcome> {
  const { execution } = scope;
  const { journal, host, standIn } = execution;
  const place = scope.place(key);
  const { path } = place;
  let until = journal.state.entries.get(path)?.intent?.until;
  if (until === undefined) {
    until = Math.min(Math.ceil(host.now() + ms), Number.MAX_SAFE_INTEGER);
    execution.record({ type: "started", ...place, kind: "sleep", until });
  }
  if (standIn?.sleep) await standIn.sleep(scope, key);
  else if (until > host.now()) await execution.wait({ path, wakeAt: until, onDue: () => execution.wake(path) });
  execution.record({ type: "ended", ...place, kind: "sleep" });
  await execution.commit();
  await execution.inTurn();
  return { value: undefined };
}
