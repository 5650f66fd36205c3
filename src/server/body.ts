import type { z } from "zod";
import { messageOf, StepwellError } from "../journal/errors.ts";
import { toJson } from "../journal/json.ts";
import { clip } from "../journal/text.ts";

/** A request's JSON. It stops reading at `most` bytes, whatever the request says of its length. */
export async function readJson(request: Request, most: number): Promise<unknown> {
  const tooLarge = () => new StepwellError("body_too_large", `A body may have ${most} bytes.`);
  if (Number(request.headers.get("content-length")) > most) throw tooLarge();
  const chunks: Uint8Array[] = [];
  let size = 0;
  for await (const chunk of request.body?.values({ preventCancel: true }) ?? []) {
    size += chunk.length;
    if (size > most) throw tooLarge();
    chunks.push(chunk);
  }
  if (size === 0) return {};
  if (!/^application\/([\w.-]+\+)?json\b/i.test(request.headers.get("content-type") ?? ""))
    throw new StepwellError("not_json", "A body is JSON, with the header Content-Type: application/json.");
  try {
    return toJson(JSON.parse(new TextDecoder("utf-8", { fatal: true }).decode(Buffer.concat(chunks))));
  } catch (error) {
    throw new StepwellError("invalid_body", `The body is not JSON that can be used: ${clip(messageOf(error), 200)}`);
  }
}

/** A body or a query that has passed its schema. */
export function fitted<T>(schema: z.ZodType<T>, value: unknown, what: "body" | "query"): T {
  const { data, error } = schema.safeParse(value);
  if (!error) return data;
  const problems = error.issues
    .slice(0, 3)
    .map(({ path, message }) => (path.length > 0 ? `${path.join(".")}: ${message}` : message));
  throw new StepwellError(`invalid_${what}`, `The ${what} cannot be used. ${clip(problems.join("; "), 500)}`);
}
