import { messageOf, StepwellError } from "../../util/errors.ts";
import { isObject } from "../../util/json.ts";
import type { Settings } from "./settings.ts";

/** The innermost cause of an error. If that is gRPC's, it has a status and details. */
function rootCause(error: unknown): { code?: unknown; details?: unknown; message?: unknown } {
  if (!isObject(error)) return new Error(messageOf(error));
  return error.cause ? rootCause(error.cause) : error;
}

/** An error of the SDK as one line that says what to do, with no key in it. */
export function explain(error: unknown, { address, namespace, apiKey, tls }: Settings): StepwellError {
  if (error instanceof StepwellError) return error;
  const root = rootCause(error);
  const said = String(root.details || messageOf(root)).replace(/\. Resolution note:\s*$/, "");
  const reason = (apiKey ? said.replaceAll(apiKey, "[secret]") : said).replace(/\s+/g, " ").slice(0, 200);
  const hint = `Check the address, that it is running, and ${tls ? "its certificate" : "whether it needs TLS"}`;
  // These are gRPC's statuses.
  const [code, advice] =
    root.code === 7 || root.code === 16
      ? ["scheduler_refused", `refused access (${reason}). Check the API key and the namespace`]
      : root.code === 5
        ? ["scheduler_refused", `has no namespace "${namespace}". Create it, or choose another namespace`]
        : ["scheduler_unavailable", `cannot be reached (${reason}). ${hint}`];
  return new StepwellError(code, `Temporal at ${address} ${advice}.`, { value: address });
}
