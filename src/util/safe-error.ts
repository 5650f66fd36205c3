import type { Failure } from "./errors.ts";

const MESSAGES = new Map([
  ["denied", "This call was denied, so the action did not happen."],
  ["blocked", "This is not allowed."],
  ["invalid_input", "The input is not valid."],
  ["refused", "The model declined to answer. Reword the message."],
  ["timeout", "It took too long."],
  ["withdrawn", "It was cancelled."],
  ["in_doubt", "It was interrupted."],
]);

/** What an end user is told of an error. It depends only on the code, because any thrown text may hold anything. */
export const safeMessage = (code: string | undefined): string => MESSAGES.get(code ?? "") ?? "Something went wrong.";

/** A failure without any text that was thrown. */
export const safeFailure = ({ code, path, unsure, undone, retryAfter }: Failure): Failure => ({
  name: "Error",
  code,
  message: `${safeMessage(code)}${unsure ? " It may have taken effect." : ""}`,
  path,
  unsure,
  undone,
  retryAfter,
});
