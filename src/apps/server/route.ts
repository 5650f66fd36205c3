import { z } from "zod";
import { messageOf, StepwellError } from "../../util/errors.ts";
import { toJson } from "../../util/json.ts";
import { parseLossless } from "../../util/long-numbers.ts";
import { clip } from "../../util/text.ts";
import type { Session } from "./session.ts";
import type { FrameSource } from "./sse.ts";

/** The argument of a route's handler. */
export interface Call<Body = unknown, Query = unknown> {
  session: Session;
  /** The `:id` of the path. */
  id: string;
  body: Body;
  query: Query;
  request: Request;
  /** Makes a response of server-sent events. */
  sse(source: FrameSource, headers?: Record<string, string>): Response;
}

/** One route. The server mounts it, and the OpenAPI document describes it, from this alone. */
export interface Route<Body = unknown, Query = unknown> {
  /** Such as `"GET /v1/runs/:id"`. */
  at: `${"GET" | "POST" | "DELETE"} /${string}`;
  summary: string;
  isForAdmins?: boolean;
  /** A caller who only sends signals may use it. */
  isForSenders?: boolean;
  /** It only reads the thread that its `:id` names, so that thread's operator may use it. */
  readsThread?: boolean;
  /** The route serves a page of Studio, and may change with it. */
  isForStudio?: boolean;
  body?: z.ZodType<Body>;
  query?: z.ZodType<Query>;
  /** The schema of the JSON response, or `"events"` for server-sent events. */
  returns?: z.ZodType | "events";
  /** Anything but a `Response` is sent as JSON. */
  handle(call: Call<Body, Query>): unknown;
}

/** Defines a route, with the types of its schemas. */
export const route = <Body, Query>(given: Route<Body, Query>): Route => given as Route;

/** An id or a name that a client gives. */
export const NAME = z.string().min(1).max(500);
/** A flag in a query. */
export const FLAG = z.stringbool().optional();
/** The query of a list. `after` is the id of the last item of the page before. */
export const PAGE = z.strictObject({
  limit: z.coerce.number().int().min(1).max(500).default(50),
  after: NAME.optional(),
});

/** Reads a request's body. It stops at `max` bytes, whatever Content-Length says. */
export async function readBody(request: Request, max: number): Promise<Uint8Array<ArrayBuffer>> {
  const tooLarge = () => new StepwellError("body_too_large", `The request body may have at most ${max} bytes.`);
  if (Number(request.headers.get("content-length")) > max) throw tooLarge();
  const chunks: Uint8Array[] = [];
  let size = 0;
  for await (const chunk of request.body?.values({ preventCancel: true }) ?? []) {
    size += chunk.length;
    if (size > max) throw tooLarge();
    chunks.push(chunk);
  }
  return Buffer.concat(chunks);
}

/** Reads a request's JSON body, of at most `max` bytes. */
export async function readJson(request: Request, max: number): Promise<unknown> {
  const body = await readBody(request, max);
  if (body.length === 0) return {};
  if (!/^application\/([\w.-]+\+)?json\b/i.test(request.headers.get("content-type") ?? ""))
    throw new StepwellError(
      "not_json",
      "The request body must be JSON, with the header Content-Type: application/json.",
    );
  try {
    return toJson(parseLossless(new TextDecoder("utf-8", { fatal: true }).decode(body)));
  } catch (error) {
    throw new StepwellError("invalid_body", `The request body cannot be read as JSON: ${clip(messageOf(error), 200)}`);
  }
}

/** Parses a body or a query with its schema, and throws an error for the client if it does not match. */
export function validate<T>(schema: z.ZodType<T>, value: unknown, what: "body" | "query"): T {
  const { data, error } = schema.safeParse(value);
  if (!error) return data;
  const problems = error.issues
    .slice(0, 3)
    .map(({ path, message }) => (path.length > 0 ? `${path.join(".")}: ${message}` : message));
  throw new StepwellError(`invalid_${what}`, `The ${what} is not valid. ${clip(problems.join("; "), 500)}`);
}
