// Signals and the waits for them, as a store keeps them. Waits are an index over the journal, and signals are data of their own.

import { hash } from "../../util/hash.ts";
import type { JournalEvent } from "./events.ts";
import { type RunSummary, subjectKey } from "./indexes.ts";
import { tenantSuffix } from "./tenants.ts";

/** A signal as it is stored. Only its payload is not a hash. */
export interface NewSignal {
  id: string;
  name: string;
  /** A second signal with this name and key is a repeat. */
  key?: string;
  /** The payload, as JSON. */
  body: string;
  /** The user and the thread with which it is deleted. */
  owner?: string;
  thread?: string;
  sentAt: number;
  /** A wait that begins after this does not get it. */
  expiresAt: number;
}

/** An open wait. `name` is a hash, and it takes only a signal that was sent before `until`. */
export interface OpenWait {
  id: string;
  name: string;
  since: number;
  until: number;
}

/** A signal, and the wait that is to consume it. */
export interface SignalMatch {
  signalId: string;
  body: string;
  runId: string;
  waitId: string;
}

/** A store's signals. Names are hashes here. */
export interface Signals {
  /** Stores a signal, flushed and due for a check. Gives its id, or that of the signal which it repeats, or nothing if `max` are buffered under its name. */
  put(signal: NewSignal, max: number): Promise<string | undefined>;
  /** The oldest buffered signal of a name that an open wait can take, and the oldest such wait. */
  match(name: string): Promise<SignalMatch | undefined>;
  /** The id of the run that has consumed a signal, unless that run is deleted. */
  consumer(signalId: string): Promise<string | undefined>;
  /** The signals whose delivery nobody is known to have tried. */
  unchecked(now: number, limit: number): Promise<Pick<NewSignal, "id" | "name">[]>;
  /** Says when a signal is due for a check. With no time, it needs none. */
  setCheck(signalId: string, at: number | undefined): Promise<void>;
  /** Removes the signals that have expired and need no check. */
  dropExpired(now: number): Promise<void>;
}

/** What a commit does to waits and signals. A store refuses the commit as `"claimed"` if a signal to consume is not buffered. */
export type SignalChange =
  | ({ do: "wait" } & OpenWait)
  // With no id, it ends all of the run's waits.
  | { do: "end wait"; id?: string }
  // Its hashes stay until `keyedUntil` if it has a key, and otherwise until `until`.
  | { do: "consume"; id: string; waitId: string; until: number; keyedUntil: number }
  // Forgets the signal that a wait has consumed, which frees its key.
  | { do: "reject"; name: string; waitId: string }
  | ({ do: "signal" } & NewSignal);

/** How long the key of a consumed signal is remembered at least, in milliseconds. */
const KEY_AGE = 30 * 86_400_000;
/** How long the sender of a signal without a key can find out which run has consumed it, in milliseconds. */
const RECEIPT_AGE = 60_000;
const NEVER = Number.MAX_SAFE_INTEGER;

/** Names that begin with this are Stepwell's own. */
export const RESERVED = "stepwell:";
const RUN_ENDED = `${RESERVED}run-ended:`;

/** The name of the signal that the store sends when this run ends, if the run has `reportFor`. */
export const runEndedSignal = (runId: string): string => RUN_ENDED + runId;

/** The run whose end a name stands for, if it is such a name. */
export const endedRunOf = (name: string): string | undefined =>
  name.startsWith(RUN_ENDED) ? name.slice(RUN_ENDED.length) : undefined;

/** The form in which a signal's key is stored, or its name, which is that of one tenant. */
export const signalHash = (text: string, tenantId?: string): string =>
  hash(text.toWellFormed(), 32) + tenantSuffix(tenantId);

/** What some events do to waits and signals. `run` is their run's summary after them. */
export const signalChanges = (events: readonly JournalEvent[], run: RunSummary): SignalChange[] =>
  events.flatMap((event) => changesOf(event, run));

function changesOf(event: JournalEvent, run: RunSummary): SignalChange[] {
  switch (event.type) {
    case "asked": {
      const { request } = event;
      if (request.kind !== "signal" || request.isDetached || event.feigned) return [];
      const { id, createdAt: since, expiresAt = NEVER, replaces } = request;
      const name = signalHash(request.signal, run.tenantId);
      // Even a wait with no time at all takes a signal that is there when it begins.
      const wait: SignalChange = { do: "wait", id, name, since, until: Math.max(expiresAt, since + 1) };
      return replaces === undefined ? [wait] : [{ do: "reject", name, waitId: replaces }, wait];
    }
    case "decided": {
      const { isSignal, consumes: id, requestId: waitId, at } = event;
      if (!isSignal) return [];
      const end: SignalChange = { do: "end wait", id: waitId };
      if (id === undefined) return [end];
      return [{ do: "consume", id, waitId, until: at + RECEIPT_AGE, keyedUntil: at + KEY_AGE }, end];
    }
    case "withdrawn":
      return [{ do: "end wait", id: event.requestId }];
    // A run that is about to be cancelled must not take a signal from another.
    case "cancel-requested":
      return [{ do: "end wait" }];
    case "run-ended":
      return run.reportFor === undefined ? [{ do: "end wait" }] : [{ do: "end wait" }, endOf(run, event.at)];
    default:
      return [];
  }
}

/** It has its run's id, by which the deletion of the run finds it. */
const endOf = ({ id, threadId, tenantId }: RunSummary, sentAt: number): SignalChange => ({
  do: "signal",
  id,
  name: signalHash(runEndedSignal(id), tenantId),
  body: "null",
  thread: subjectKey({ threadId }),
  sentAt,
  expiresAt: NEVER,
});
