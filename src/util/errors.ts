import { clip } from "./text.ts";

/**
 * Makes `instanceof` hold for this class across copies of the package. A bundler may give each route of an app its own
 * copy, while they share one runtime.
 */
function brand(type: abstract new (...args: never[]) => object, name: string): void {
  const mark = Symbol.for(`stepwell.${name}`);
  Object.defineProperty(type.prototype, mark, { value: true });
  Object.defineProperty(type, Symbol.hasInstance, {
    value(this: unknown, value: unknown) {
      // Its subclasses inherit this test.
      return this === type
        ? fieldsOf(value)[mark as never] === true
        : Function.prototype[Symbol.hasInstance].call(this, value);
    },
  });
}

const OUTAGES = new Set([
  "rate_limited",
  "overloaded",
  "provider_error",
  "model_timeout",
  "stream_cut",
  "unreachable",
  "quota_exceeded",
  "unauthorized",
  "model_not_found",
  "key_missing",
  "engine_missing",
]);

/** Failures that resuming cannot fix, because the run would fail in the same way. */
export const PERMANENT_ERRORS =
  /^(refused|repetition|too_many_errors|empty_answer|output_truncated|invalid_output|call_rejected|call_in_text|blocked|invalid_plan|invalid_result|incomplete|context_overflow)$/;

/** Whether resuming a run that has this error can come to anything else. A workflow that has undone its steps stays failed. */
export const isResumable = ({ code, undone }: Failure): boolean => !undone && !PERMANENT_ERRORS.test(code);

/** Every error that Stepwell raises. `code` is stable; the message names the cause and what to do next. */
export class StepwellError extends Error {
  static {
    brand(StepwellError, "error");
  }

  override readonly name: string = "StepwellError";
  /** A stable name for the kind of error, such as `"store_invalid"`. New codes may be added. */
  readonly code: string;
  /** The offending value, where there is one. */
  readonly value: unknown;

  constructor(code: string, message: string, options: { value?: unknown; cause?: unknown } = {}) {
    super(message, "cause" in options ? { cause: options.cause } : undefined);
    this.code = code;
    this.value = options.value;
  }

  /** Whether a model's provider is down or refuses every request. */
  get isOutage(): boolean {
    // An application's own error may have such a code too, and keeps its name when it is read from the journal.
    return this.name === "StepwellError" && OUTAGES.has(this.code);
  }
}

/** Throw this from a tool or a step to say that nothing happened, so that trying again is safe. */
export class ToolError extends StepwellError {
  static {
    brand(ToolError, "tool-error");
  }

  override readonly name: string = "ToolError";
  readonly nothingHappened = true;

  constructor(message: string, options: { code?: string; cause?: unknown } = {}) {
    super(options.code ?? "tool_error", message, options);
  }
}

/** The error for an option that cannot be used. */
export const invalidOption = (message: string, value?: unknown): StepwellError =>
  new StepwellError("invalid_option", message, { value });

/** The error for work that has left something undone. Its `value` is that result. */
export const incompleteError = (message: string, result: { stopReason?: string }): StepwellError =>
  Object.assign(new StepwellError("incomplete", message, { value: result }), { stopReason: result.stopReason });

/** Whether a call or a child has failed, or is incomplete, because an action was denied at whatever depth. */
export function isDenial(error: unknown): boolean {
  const { code, stopReason } = fieldsOf(error);
  return code === "denied" || code === "forbidden" || stopReason === "denied";
}

/** Reports an error that has no caller to be thrown to. */
export const warn = (error: unknown): void => process.emitWarning(messageOf(error), "StepwellWarning");

/** An error as the journal keeps it. */
export interface Failure {
  name: string;
  message: string;
  code: string;
  /** The step or scope in which it first occurred. */
  path?: string;
  /** A write failed in a way that leaves open whether it took effect. */
  unsure?: true;
  /** A workflow has undone its steps because of this error, so resuming the run would change nothing. */
  undone?: true;
  /** With the code `"incomplete"`: why a child run or a sub-agent has left work undone. */
  stopReason?: string;
  /** How long the provider asked us to wait, in milliseconds. */
  retryAfter?: number;
  /** What a provider refused a request for, if it said so. `"settings"` is anything but the messages. */
  blames?: "settings" | "files";
  /** Kept only for errors that point to a bug, such as a `TypeError`. */
  stack?: string;
}

/** How a step or a scope ended. */
export type Outcome<T = unknown> = { value: T; error?: undefined } | { error: Failure; value?: undefined };

/** What a thrown value may have. */
type Thrown = Partial<
  Record<
    "name" | "message" | "code" | "stack" | "retryAfter" | "stopReason" | "blames" | "cause" | "nothingHappened",
    unknown
  >
> & {
  failure?: Failure;
  errors?: unknown[];
};

const fieldsOf = (thrown: unknown): Thrown => thrown ?? {};

const MAX_MESSAGE = 4000;
/** The error for incomplete work holds its result so far. */
const MAX_INCOMPLETE = 100_000;
const BUGS = new Set(["TypeError", "ReferenceError", "RangeError"]);

/** Reads any thrown value into its stored form. */
export function toFailure(error: unknown): Failure {
  const { name, code, stack, retryAfter, stopReason, blames, failure } = fieldsOf(error);
  if (failure?.message === messageOf(error)) return failure;
  const path = originOf(error);
  return {
    ...(path !== undefined && { path }),
    name: typeof name === "string" ? name : "Error",
    message: clip(messageOf(error), code === "incomplete" ? MAX_INCOMPLETE : MAX_MESSAGE).toWellFormed(),
    code: typeof code === "string" ? code : "error",
    ...(typeof retryAfter === "number" && { retryAfter }),
    ...(code === "incomplete" && typeof stopReason === "string" && { stopReason }),
    ...((blames === "settings" || blames === "files") && { blames }),
    ...(BUGS.has(String(name)) && typeof stack === "string" && { stack: clip(stack, MAX_MESSAGE) }),
  };
}

/** The step behind an error that wraps a step's, so that resuming the run tries that step again. */
function originOf(error: unknown, depth = 0): string | undefined {
  const { failure, cause, errors } = fieldsOf(error);
  const inner = cause ?? errors?.[0];
  return failure?.path ?? (inner && depth < 10 ? originOf(inner, depth + 1) : undefined);
}

/** The error that code sees for a stored failure: the same on the first pass and on every replay. */
export function toError(failure: Failure): StepwellError {
  const error = Object.assign(new StepwellError(failure.code, failure.message), failure);
  return Object.defineProperty(error, "failure", { value: failure });
}

/** The message of any thrown value. */
export function messageOf(error: unknown): string {
  try {
    const { message } = fieldsOf(error);
    if (typeof message === "string") return message || String(error);
    return typeof error === "object" ? JSON.stringify(error) : String(error);
  } catch {
    return "An error that cannot be shown as text.";
  }
}

/** The `code` of any thrown value, such as `"ENOENT"`, if it has one that is a string. */
export const codeOf = (error: unknown): string | undefined =>
  typeof error === "object" && error !== null && "code" in error && typeof error.code === "string"
    ? error.code
    : undefined;

/** A message without its advice to resume the run, for where that would not help. */
export const withoutAdvice = (message: string): string => message.replace(/ [^.]*\bresume the run\b[^.]*\.$/i, "");

/** Whether a thrown value promises that no side effect took place. */
export const nothingHappened = (error: unknown): boolean => fieldsOf(error).nothingHappened === true;

/** A user's callback whose errors, thrown or rejected, go to `onError`, so that it cannot fail a run. */
export function guarded<T>(callback: (value: T) => unknown, onError: (error: unknown) => void): (value: T) => void {
  return (value) => {
    try {
      const result = callback(value);
      if (result instanceof Promise) result.catch(onError);
    } catch (error) {
      onError(error);
    }
  };
}
