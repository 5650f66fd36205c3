/** An error response from the server. `code` is stable. */
export class ApiError extends Error {
  override readonly name = "ApiError";
  readonly status: number;
  readonly code: string;

  constructor(status: number, { code = "unknown", message = `The server answered with ${status}.` }) {
    super(message);
    this.status = status;
    this.code = code;
  }
}

type ErrorBody = { error?: { code?: string; message?: string } };

/** Returns a successful response, and throws any other as an `ApiError`. */
export async function throwIfFailed(response: Response): Promise<Response> {
  if (response.ok) return response;
  const failure = (await response.json().catch(() => null)) as ErrorBody | null;
  throw new ApiError(response.status, failure?.error ?? {});
}

/** Whether the server has refused a request, so that sending it again would not help. */
export const isRefusal = (error: unknown): boolean =>
  error instanceof ApiError && error.status < 500 && error.status !== 429;
