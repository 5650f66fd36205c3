// The results that requests of the kind "client_tool" take.

import { toJson } from "../../util/json.ts";
import { isUrl } from "../model/messages.ts";
import { toCallResult } from "../thread/results.ts";

/** The most that a client's result may take as JSON, in bytes. */
const MAX_BYTES = 256 * 1024;

/** Why a client's result may not be stored, if it may not. The run checks it against the tool's own schema. */
export async function problemWithResult(given: unknown): Promise<string | undefined> {
  const result = toJson(given);
  if (Buffer.byteLength(JSON.stringify(result) ?? "") > MAX_BYTES)
    return `A client's result may have at most ${MAX_BYTES} bytes as JSON.`;
  // A provider or this process would fetch the address.
  const { shown } = await Promise.resolve(toCallResult(result)).catch(() => ({ shown: undefined }));
  const hasAddress = shown?.type === "content" && shown.value.some((part) => part.type === "file" && isUrl(part.data));
  return hasAddress ? "A file in a client's result must be base64 or a data URL." : undefined;
}
