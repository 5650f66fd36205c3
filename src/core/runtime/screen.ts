// A message passes the top-level agent's `onInput` hooks before anything of it is stored.

import { after } from "../../util/duration.ts";
import type { Failure } from "../../util/errors.ts";
import { messageOf, StepwellError, toFailure } from "../../util/errors.ts";
import type { Json } from "../../util/json.ts";
import { toJson } from "../../util/json.ts";
import { blank, markSecrets } from "../../util/secrets.ts";
import { onAbort, untilAborted } from "../../util/signals.ts";
import type { InputScreen, Screened } from "../call/definition.ts";
import type { EventOf, RunHeader } from "../journal/events.ts";
import { shortfallOf, withAccount } from "../limits/current-account.ts";
import { messagesOf, textsOf } from "../thread/input.ts";
import type { CallOptions, RuntimeContext } from "./context.ts";
import { accountOf } from "./context.ts";
import { secretsIn } from "./deps.ts";

/** How often to look whether the runtime is closing, in milliseconds. */
const POLL = 50;

/** The fields with which an event stores a screened input. */
export type ScreenedFields = Screened & Pick<EventOf<"run-created">, "secrets" | "screeningTime">;

/** What may be stored of an input, or why nothing may. */
export type ScreeningResult = { fields: ScreenedFields; error?: undefined } | { error: Failure; fields?: undefined };

/** The run that a message is for. It may not be stored yet. */
export interface Recipient extends Pick<RunHeader, "agent" | "threadId" | "tenantId" | "userId" | "data"> {
  runId: string;
  createdAt: number;
}

/** Runs the hooks on an input. A hook is not waited for after an abort, past the time limit, or once the runtime closes. */
export async function screen(
  context: RuntimeContext,
  { run, timeLimit }: InputScreen,
  input: Json,
  { runId, agent, threadId, tenantId, userId, createdAt, data }: Recipient,
  caller: CallOptions,
): Promise<ScreeningResult> {
  const { host } = context;
  const info = { runId, agent, threadId, tenantId, userId, createdAt, data: toJson(data) };
  const controller = new AbortController();
  const { signal } = controller;
  const stop = (why: string) => controller.abort(new StepwellError("aborted", why));
  const timer = setInterval(() => context.closing && stop("The runtime was closed."), POLL);
  const stops = [
    onAbort(caller.signal, () => stop("The call was aborted.")),
    after(timeLimit ?? Infinity, () => stop("The time limit was reached.")),
    () => clearInterval(timer),
  ];
  const began = host.now();
  let secrets: string[] = [];
  const work = async () => {
    signal.throwIfAborted();
    const deps = caller.deps ?? (context.deps && (await context.deps({ ...info, id: runId })));
    secrets = secretsIn(deps);
    return run(input, { ...info, deps, signal });
  };
  try {
    const screened = await new Promise<Screened>((resolve, reject) => {
      stops.push(onAbort(signal, () => reject(signal.reason)));
      withAccount(accountOf(context, info), work).then(resolve, reject);
    });
    const { type: _, ...fields } = markSecrets({ type: "steered", ...screened }, secrets);
    return { fields: { ...fields, screeningTime: timeLimit === undefined ? undefined : host.now() - began } };
  } catch (cause) {
    if (signal.aborted) return { error: unchecked(messageOf(signal.reason)) };
    // A message that no hook has passed cannot be stored, so it cannot wait for the budget either.
    if (shortfallOf(cause)) return { error: unchecked(messageOf(cause)) };
    // The hook's own words may quote the message, so they are reported and never stored.
    const words = blank(messageOf(cause), [...messagesOf(input).flatMap(textsOf).filter(Boolean), ...secrets]);
    const message = `The input of agent "${agent}" could not be checked: ${words}`;
    context.onError(new StepwellError("input_unchecked", message, { value: runId, cause }));
    return { error: unchecked("An onInput hook or the deps function failed, and the cause was passed to onError.") };
  } finally {
    for (const each of stops) each();
  }
}

const unchecked = (why: string): Failure =>
  toFailure(
    new StepwellError("input_unchecked", `The input could not be checked, so it was not stored. ${why} Send it again.`),
  );

const queues = new WeakMap<RuntimeContext, Map<string, Promise<unknown>>>();

/**
 * Waits until this process has stored the earlier messages of a queue, so that a slow hook changes no order. Resolves
 * to the function that lets the next message go.
 */
export async function awaitEarlierMessages(
  context: RuntimeContext,
  queue: string,
  signal: AbortSignal | undefined,
): Promise<() => void> {
  const tails = queues.get(context) ?? new Map<string, Promise<unknown>>();
  queues.set(context, tails);
  const earlier = tails.get(queue);
  let release!: () => void;
  const released = new Promise<void>((resolve) => (release = resolve));
  const tail: Promise<unknown> = Promise.all([earlier, released]).then(
    () => tails.get(queue) === tail && tails.delete(queue),
  );
  tails.set(queue, tail);
  if (earlier) await untilAborted(earlier, signal);
  return release;
}
