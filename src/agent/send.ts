import { differences } from "../context/request.ts";
import type { Scope } from "../engine/scope.ts";
import { StepwellError } from "../journal/errors.ts";
import type { ModelEvent } from "../model/client.ts";
import type { Reply } from "../model/messages.ts";
import type { ModelRequest } from "../model/request.ts";
import type { Asking } from "../tool/tool.ts";
import type { Activation } from "./activation.ts";
import { CANNOT_ASK } from "./asking.ts";
import { filtering } from "./filter.ts";
import { openBill } from "./meter.ts";
import type { ModelContext } from "./options.ts";

/** How a request is sent. */
export interface Sending extends Pick<ModelContext, "signal" | "purpose"> {
  asking?: Asking;
  /** What to send, if not the request that the journal would rebuild by itself. */
  variant?: ModelRequest;
  /** Given if the reply is to be streamed to the run's readers. */
  onEvent?(event: ModelEvent): void;
}

/** Sends a request through the middleware, from within the step at `key`. Its cost and any change to it are journaled. */
export async function send(
  self: Activation,
  scope: Scope,
  key: string,
  usual: ModelRequest,
  sending: Sending,
): Promise<Reply> {
  const { agent, frame, transcript } = self;
  const { signal, purpose, variant = usual, onEvent, asking = CANNOT_ASK } = sending;
  const place = scope.place(key);
  let sent = 0;
  let hasStreamed = false;
  const readers = filtering(agent.middleware, (event) => {
    onEvent?.(event);
    frame.emit(Object.assign(event, place));
  });
  const emit = (event: ModelEvent) => {
    hasStreamed = event.type !== "retry" && (hasStreamed || event.type.endsWith("-delta"));
    readers.emit(event);
  };

  const innermost = async (given: ModelRequest): Promise<Reply> => {
    // A runtime's model replaces every other, those that middleware picks too.
    const request = frame.model && given.model.name !== frame.model.name ? { ...given, model: frame.model } : given;
    const changes = differences(usual, request);
    if (changes || sent > 0) scope.note(key, "request", changes ?? {});
    const error = { code: "replaced", message: `Middleware has set a reply aside, and asks ${request.model.name}.` };
    if (hasStreamed) emit({ type: "retry", attempt: sent, delay: 0, error });
    sent++;
    const client = await self.client(request.model);
    const measured = changes || purpose !== "turn" ? undefined : transcript.measured;
    const open = () => openBill({ scope, key, budget: frame.budget, signal }, client, request, measured);
    if (frame.rehearsal?.send) return frame.rehearsal.send(place.path, request, open);
    return await client.call(request, {
      signal,
      stream: frame.stream && onEvent !== undefined,
      emit,
      open,
      now: scope.execution.host.now,
    });
  };
  const chain = agent.middleware.reduceRight((next, middleware): typeof innermost => {
    if (!middleware.wrapModel) return next;
    const ctx = { ...frame.run, ...asking, signal, purpose, turn: transcript.turns.length + 1 };
    // Each gets its own list, so that none can change the transcript by pushing to it.
    return async (given) => {
      const own = { ...given, messages: [...given.messages] };
      return middleware.wrapModel?.(own, (changed = own) => next(changed), ctx) as Promise<Reply>;
    };
  }, innermost);

  const reply = await chain(variant);
  readers.end();
  if (Array.isArray(reply?.content) && reply.finishReason)
    return reply.route && frame.model ? { ...reply, route: { ...reply.route, model: frame.model.name } } : reply;
  const message = "wrapModel must return a reply: that of next(), or { content, finishReason }.";
  throw new StepwellError("middleware_invalid", message, { value: reply });
}
