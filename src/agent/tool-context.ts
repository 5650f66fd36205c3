import type { Attempt } from "../engine/step.ts";
import type { Asking, ToolContext } from "../tool/tool.ts";
import type { Call } from "./call.ts";

const SOURCE = Symbol("source");
type Source = { call: Call; attempt: Attempt };

const onDemand = (read: (source: Source) => unknown): PropertyDescriptor => ({
  enumerable: true,
  configurable: true,
  get(this: { [SOURCE]: Source }) {
    return read(this[SOURCE]);
  },
});

// All contexts share these getters. V8 keeps one that is a closure, and with it the whole call, until a full collection.
const COSTLY: PropertyDescriptorMap = {
  tainted: onDemand(({ call }) => call.self.frame.books.taint.at(call.scope.path) !== undefined),
  signal: onDemand(({ attempt }) => attempt.signal),
  abortSignal: onDemand(({ attempt }) => attempt.signal),
  idempotencyKey: onDemand(({ attempt }) => attempt.idempotencyKey),
  messages: onDemand(({ call }) => call.self.transcript.messages.slice(0, -1)),
};

/** The context of one attempt at a call. It also has the fields that a tool written for the AI SDK expects. */
export function toolContext(call: Call, attempt: Attempt, { ask, answers }: Asking): ToolContext {
  const { frame, transcript } = call.self;
  const { execution } = call.scope;
  const context = Object.assign({}, frame.run, {
    ask,
    answers,
    onLeave: execution.onLeave.bind(execution),
    toolCallId: call.part.toolCallId,
    turn: transcript.turns.length,
    context: frame.run.deps,
    experimental_context: frame.run.deps,
  });
  Object.defineProperty(context, SOURCE, { value: { call, attempt } });
  return Object.defineProperties(context, COSTLY) as unknown as ToolContext;
}
