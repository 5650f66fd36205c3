/** Every error that Stepwell raises. `code` is stable; the message names the cause and what to do next. */
export class StepwellError extends Error {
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
}
