import { type Failure, StepwellError } from "../../util/errors.ts";

const STATUSES: [status: number, codes: RegExp][] = [
  [400, /^(invalid_(input|option|decision|body|query|cursor)|model_invalid|price_unknown|blocked)$/],
  [401, /^unauthenticated$/],
  [403, /^(not_allowed|wrong_host|wrong_origin)$/],
  [404, /_not_found$|^(agent_missing|memory_missing|thread_forbidden)$/],
  [409, /^(decision_conflict|key_conflict|memory_conflict|thread_busy|run_overtaken|run_copied)$/],
  [409, /^too_many_schedules$/],
  [413, /^(body|signal)_too_large$/],
  [415, /^not_json$/],
  [429, /^too_many_(requests|runs|streams|signals)$/],
  [503, /^(closing|runtime_closed|input_unchecked|store_\w+|key_missing|engine_missing|studio_missing)$/],
];

/** The HTTP status for an error that is meant for the client. Any other error is a bug. */
export const statusOf = (error: unknown): number | undefined =>
  error instanceof StepwellError ? STATUSES.find(([, codes]) => codes.test(error.code))?.[0] : undefined;

/** The codes whose messages describe how the server is set up, and not what is wrong with a request. */
const SETUP = /^(model_invalid|price_unknown|agent_missing|key_missing|engine_missing)$/;

/** The message of an error that is meant for the client. */
export function messageForCaller({ code, message }: Pick<Failure, "code" | "message">, isAdmin = false): string {
  if (code.startsWith("store_")) return "The store is unavailable. Try again later.";
  return !isAdmin && SETUP.test(code) ? "The server is not configured for this request." : message;
}

/** The response for an error. Bugs and store errors get a generic message, which reveals nothing about the machine. */
export function errorResponse(error: unknown, isAdmin = false): Response {
  const status = statusOf(error) ?? 500;
  const { code, message } =
    status === 500
      ? { code: "internal", message: "The server had an internal error. See its log for the cause." }
      : (error as StepwellError);
  const headers: Record<string, string> =
    status === 401 ? { "www-authenticate": "Bearer" } : status === 429 || status === 503 ? { "retry-after": "5" } : {};
  return Response.json({ error: { code, message: messageForCaller({ code, message }, isAdmin) } }, { status, headers });
}

/** The error for a missing resource. Another user's resource gets the same error. */
export const notFound = (what: string, id: string): StepwellError =>
  new StepwellError(`${what}_not_found`, `There is no ${what} "${id.slice(0, 100)}".`);

/** A run or an event without the stack of its error, which names the server's files. */
export const withoutStack = <T extends object>(value: T & { error?: Failure | object }): T =>
  value.error && "stack" in value.error && value.error.stack
    ? { ...value, error: { ...value.error, stack: undefined } }
    : value;
