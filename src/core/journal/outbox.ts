// The outbox: messages that a store writes in the same transaction as their events, so that no crash comes between the two.

import type { JournalEvent } from "./events.ts";
import { inboxChange, type RunSummary } from "./indexes.ts";

/**
 * What can be subscribed to. `"run.paused"` also covers a move to the background. `"request.changed"` covers an approval,
 * a decision and a withdrawal, but not the requests that a run's end closes.
 */
export type Topic = "request.opened" | "request.changed" | "run.paused" | "run.finished" | "deleted" | "rewound";

/** What last happened to a run, as a scheduler is told. */
export type RunChange = "decided" | "cancelled" | "changed";

/** A subscription to the messages of some topics. Every process that delivers it renews it. */
export interface Subscription {
  subscriber: string;
  topics: readonly Topic[];
  expiresAt: number;
}

/** A message that has yet to be delivered. It names what it is about, and holds none of a run's text. */
export interface OutboxMessage {
  n: number;
  subscriber: string;
  type: Topic | RunChange;
  /** Empty for a deletion. */
  runId: string;
  /** The id of a new request, the time of any other event, or what was deleted, as JSON. */
  key: string;
  /** How often it has been taken, this time included. */
  attempts: number;
  createdAt: number;
  /** Absent if the run has been deleted. */
  run?: RunSummary;
}

/** Which messages to take. */
export interface OutboxQuery {
  subscribers: readonly string[];
  /** Only those that are due by then. */
  dueBy: number;
  /** They are given out again at this time, unless they are acknowledged or postponed. */
  until: number;
  limit: number;
  /** Only those that are about these agents' runs, or about no run. */
  agents?: readonly string[];
  /** Only those of this run that have never been taken. */
  runId?: string;
}

/** A store's messages for hooks, webhooks, channels and a scheduler. */
export interface Outbox {
  /** Adds or renews subscriptions. It also removes those that have expired by `now`, with their messages, and any message that is `MAX_AGE` old. */
  subscribe(subscriptions: readonly Subscription[], now: number): Promise<void>;
  /** The oldest first. No two callers get the same message at once. */
  take(query: OutboxQuery): Promise<OutboxMessage[]>;
  postpone(messages: readonly Pick<OutboxMessage, "n">[], until: number): Promise<void>;
  acknowledge(messages: readonly Pick<OutboxMessage, "n">[]): Promise<void>;
  /** Only a store that machines can share has this. */
  readonly scheduling?: Scheduling;
}

/** The messages for the subscriber `SCHEDULER`. A run has at most one, which a later change replaces. */
export interface Scheduling {
  /** Tells this store from others that share a scheduler. */
  readonly name: string;
  /** Begins to keep those messages, with one for each run that is not over. */
  open(): Promise<void>;
  /** A run's message, if it has one. */
  peek(runId: string): Promise<Pick<OutboxMessage, "n">[]>;
}

/** The subscriber that is told of every change of a run. */
export const SCHEDULER = "scheduler";

/** How long a subscription lasts without being renewed, and a message without being taken, in milliseconds. */
export const MAX_AGE = 30 * 86_400_000;

/** How long a subscription lasts that concerns only one process, in milliseconds. */
export const LOCAL_AGE = 3_600_000;

/** How long the process that stores an event has to deliver its messages itself, before others may, in milliseconds. */
export const HEAD_START = 2000;

/** The `stopReason` of a run that is cancelled in order to be deleted. Nobody is told of it. */
export const DELETED = "deleted";

/** What an event announces. A store drops the announcement of a request that it knows already. */
export function announcementsOf(event: JournalEvent): { topic: Topic; key: string; at: number }[] {
  const { at } = event;
  if ((event.type === "asked" && event.feigned) || (event.type === "run-ended" && event.stopReason === DELETED))
    return [];
  if (event.type === "asked" && event.request.kind === "client_tool") return [];
  const opened = inboxChange(event).open.map(({ id }) => ({ topic: "request.opened" as const, key: id, at }));
  const topic = topicOf(event);
  return topic ? [...opened, { topic, key: String(at), at }] : opened;
}

function topicOf(event: JournalEvent): Topic | undefined {
  if (event.type === "run-ended") return "run.finished";
  if (event.type === "run-paused" || event.type === "backgrounded") return "run.paused";
  if (event.type === "decided" && event.isSignal) return undefined;
  return event.type === "approved" || inboxChange(event).close.length > 0 ? "request.changed" : undefined;
}

/** What a commit announces. A run's first commit may hold what happened elsewhere, which is no news. */
export function announcementsIn(events: readonly JournalEvent[]): ReturnType<typeof announcementsOf> {
  const [first] = events;
  if (first?.type === "run-created" && (first.isCopy || first.fork || first.rewind || first.kind === "seed")) return [];
  const isStub = first?.type === "run-created" && first.kind === "deleted";
  return events.flatMap(announcementsOf).filter(({ topic }) => !isStub || topic === "request.opened");
}
