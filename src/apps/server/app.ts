import { type Context, Hono } from "hono";
import { cors } from "hono/cors";
import { StepwellError } from "../../util/errors.ts";
import { checkSource, identify, isOnlySender, rateLimiter, requireAdmin, tenantFilter } from "./access.ts";
import type { Connection } from "./channel.ts";
import { errorResponse, statusOf } from "./errors.ts";
import { openApi } from "./openapi.ts";
import type { ServerOptions } from "./options.ts";
import { A2A_ROUTES } from "./protocols/a2a-routes.ts";
import { AG_UI_ROUTES } from "./protocols/ag-ui.ts";
import { OPENAI_ROUTES } from "./protocols/openai.ts";
import { UI_STREAM_ROUTES } from "./protocols/ui-stream.ts";
import { type Route, readJson, route, validate } from "./route.ts";
import { CONVERSATION_ROUTES } from "./routes/conversation.ts";
import { DECISION_ROUTES } from "./routes/decisions.ts";
import { INSPECT_ROUTES } from "./routes/inspect.ts";
import { MEMORY_ROUTES } from "./routes/memory.ts";
import { REQUEST_ROUTES } from "./routes/requests.ts";
import { RUN_ROUTES } from "./routes/runs.ts";
import { SCHEDULE_ROUTES } from "./routes/schedules.ts";
import { SIGNAL_ROUTES } from "./routes/signals.ts";
import { SPENDING_ROUTES } from "./routes/spending.ts";
import { TAKEOVER_ROUTES } from "./routes/takeover.ts";
import { THREAD_ROUTES } from "./routes/threads.ts";
import type { Service } from "./service.ts";
import { Session } from "./session.ts";
import { eventStream } from "./sse.ts";
import { studioPage } from "./studio.ts";

/** Every route and protocol. */
export const ROUTES: Route[] = [
  ...[RUN_ROUTES, REQUEST_ROUTES, SIGNAL_ROUTES, SCHEDULE_ROUTES, THREAD_ROUTES, TAKEOVER_ROUTES].flat(),
  ...[DECISION_ROUTES, MEMORY_ROUTES, INSPECT_ROUTES, CONVERSATION_ROUTES, SPENDING_ROUTES].flat(),
  ...[UI_STREAM_ROUTES, AG_UI_ROUTES, OPENAI_ROUTES, A2A_ROUTES].flat(),
  route({ at: "GET /v1/openapi.json", summary: "This document.", handle: () => openApi(ROUTES) }),
];

/** The routes of a service. Each carries its own checks, so mounting them puts no middleware on the app around. */
export function appFor(service: Service, options: ServerOptions, channels: Map<string, Connection>): Hono {
  const { capacity, onError } = service.parts;
  const count = rateLimiter(capacity.requestsPerMinute);
  const shared = cors({
    origin: [...(options.origins ?? [])],
    credentials: true,
    exposeHeaders: ["x-run-id", "x-thread-id"],
  });
  const addressOf = (c: Context): string | undefined => c.env?.incoming?.socket?.remoteAddress;

  const fromAdmins = new WeakSet<Context>();

  type Handler = (c: Context) => Promise<Response> | Response;

  const answered = (handle: Handler) => async (c: Context) => {
    let response: Response;
    try {
      response = await handle(c);
    } catch (error) {
      if ((statusOf(error) ?? 500) >= 500 && !service.isDraining) onError(error);
      response = errorResponse(error, fromAdmins.has(c));
    }
    response.headers.set("x-content-type-options", "nosniff");
    if (!response.headers.has("cache-control")) response.headers.set("cache-control", "no-store");
    return response;
  };

  const guarded = (handle: Handler) =>
    answered((c) => {
      checkSource(c.req.raw, addressOf(c), options);
      return handle(c);
    });

  async function serve(
    { isForAdmins, isForSenders, readsThread, body, query, returns, handle }: Route,
    c: Context,
  ): Promise<Response> {
    const request = c.req.raw;
    const caller = await identify(request, options);
    count(caller ? JSON.stringify([caller.tenantId, caller.userId, isOnlySender(caller)]) : `stranger ${addressOf(c)}`);
    if (!caller)
      throw new StepwellError(
        "unauthenticated",
        "The request needs a valid token, as in Authorization: Bearer <token>.",
      );
    if (caller.admin) fromAdmins.add(c);
    if (isOnlySender(caller) && !isForSenders)
      throw new StepwellError("not_allowed", "This caller may only send signals.");
    if (isForAdmins) requireAdmin(caller, "see this");
    if (returns === "events" || c.req.query("wait")) service.admitReader();
    const { tenantId, ...asked } = c.req.query();
    const [session, id] = [new Session(service, caller, tenantFilter(caller, tenantId)), c.req.param("id") ?? ""];
    const result = await handle({
      session: readsThread ? await session.readerOf(id) : session,
      id,
      query: query && validate(query, asked, "query"),
      body: body && validate(body, await readJson(request, capacity.bodyBytes), "body"),
      request,
      sse: (source, headers) => eventStream(c, source, (error) => service.isClosed || onError(error), headers),
    });
    return result instanceof Response ? result : Response.json(result);
  }

  const app = new Hono({ strict: false }).basePath(options.basePath ?? "/");
  const hasCors = (options.origins?.length ?? 0) > 0;
  for (const each of ROUTES) {
    const [method = "", path = ""] = each.at.split(" ");
    if (hasCors) app.on([method, "OPTIONS"], path, shared);
    app.on(
      method,
      path,
      guarded((c) => serve(each, c)),
    );
  }
  // A channel's requests come from other machines, and prove their sender by a signature of their own.
  for (const [name, { methods, path, handle }] of channels)
    app.on(
      [...methods],
      `/channels/${name}${path}`,
      answered((c) => handle(c.req.raw, c.req.param("id") ?? "")),
    );
  // A health probe may use any host name. It needs no checks, because the response reveals nothing.
  app.get("/healthz", async (c) => {
    const isHealthy =
      !service.isDraining &&
      (await service
        .storeFor(undefined)
        .runs({ limit: 1 })
        .then(Boolean, () => false));
    return c.json({ ok: isHealthy }, isHealthy ? 200 : 503);
  });
  if (options.studio ?? true) app.get("/", guarded(studioPage));
  return app.notFound((c) =>
    errorResponse(
      new StepwellError(
        "route_not_found",
        `There is no route ${c.req.method} ${c.req.path.slice(0, 100)}. See /v1/openapi.json.`,
      ),
    ),
  );
}
