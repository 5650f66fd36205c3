import { type Failure, StepwellError } from "../journal/errors.ts";

const STATUSES: [status: number, codes: RegExp][] = [
  [400, /^(invalid_(input|option|decision|body|query|cursor)|model_invalid|price_unknown)$/],
  [401, /^unauthenticated$/],
  [403, /^(not_allowed|wrong_host|wrong_origin)$/],
  [404, /_not_found$|^(agent_missing|memory_missing|thread_forbidden)$/],
  [409, /^(decision_conflict|memory_conflict|thread_busy|run_overtaken|run_copied)$/],
  [413, /^body_too_large$/],
  [415, /^not_json$/],
  [429, /^too_many_(requests|runs|streams)$/],
  [503, /^(closing|runtime_closed|store_\w+|key_missing|engine_missing|studio_missing)$/],
];

/** The status for an error that is ours and is meant for the client. Any other is a bug. */
export const statusOf = (error: unknown): number | undefined =>
  error instanceof StepwellError ? STATUSES.find(([, codes]) => codes.test(error.code))?.[0] : undefined;

/** The response for an error. That of a bug or of the store tells nothing of the machine. */
export function errorResponse(error: unknown): Response {
  const status = statusOf(error) ?? 500;
  const { code, message } =
    status === 500
      ? { code: "internal", message: "The server has failed. Its log says why." }
      : (error as StepwellError);
  const headers: Record<string, string> =
    status === 401 ? { "www-authenticate": "Bearer" } : status === 429 || status === 503 ? { "retry-after": "5" } : {};
  return Response.json(
    { error: { code, message: code.startsWith("store_") ? "The store cannot be used just now." : message } },
    { status, headers },
  );
}

/** What another user has is as good as not there. */
export const notFound = (what: string, id: string): StepwellError =>
  new StepwellError(`${what}_not_found`, `There is no ${what} "${id.slice(0, 100)}".`);

/** A run or an event without the stack of its error, which names the server's files. */
export const withoutStack = <T extends object>(value: T & { error?: Failure | object }): T =>
  Object(value.error).stack ? { ...value, error: { ...value.error, stack: undefined } } : value;
