import { z } from "zod";
import type { Session } from "./session.ts";

/** What a route's handler is given. */
export interface Call<Body, Query> {
  session: Session;
  /** The `:id` of the path. */
  id: string;
  body: Body;
  query: Query;
  request: Request;
}

/** One route. The server mounts it, and the OpenAPI document describes it, from this alone. */
export interface Route<Body = unknown, Query = unknown> {
  /** Such as `"GET /v1/runs/:id"`. */
  at: `${"GET" | "POST" | "DELETE"} /${string}`;
  summary: string;
  isForAdmins?: boolean;
  /** It serves a page of Studio, and changes with it. */
  isForStudio?: boolean;
  body?: z.ZodType<Body>;
  query?: z.ZodType<Query>;
  /** The JSON that it answers with, or `"events"` for server-sent ones. */
  gives?: z.ZodType | "events";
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
