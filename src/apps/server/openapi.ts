import { z } from "zod";
import type { Route } from "./route.ts";
import { ERROR } from "./routes/schemas.ts";

function schemaOf(schema: z.ZodType, io: "input" | "output") {
  const { $schema: _, ...rest } = z.toJSONSchema(schema, { io, unrepresentable: "any" });
  return rest;
}

const json = (schema: object) => ({ "application/json": { schema } });

const TENANT = {
  name: "tenantId",
  in: "query",
  required: false,
  description: "For an admin of every tenant: the tenant in which to act.",
  schema: { type: "string" },
};

function operationOf({ at, summary, isForAdmins, isForStudio, body, query, returns }: Route): object {
  const { properties = {}, required = [] } = query ? schemaOf(query, "input") : {};
  const content =
    returns === "events"
      ? { "text/event-stream": { schema: { type: "string" } } }
      : json(returns ? schemaOf(returns, "output") : {});
  return {
    operationId: at
      .toLowerCase()
      .replace("/v1", "")
      .replace(/[^a-z\d]+(.)/g, (_, letter) => letter.toUpperCase()),
    summary: isForAdmins ? `${summary} For admins.` : summary,
    ...(isForStudio && {
      description: "This route is internal to Studio. It may change in any release.",
      "x-internal": true,
    }),
    parameters: [
      ...(at.includes(":id") ? [{ name: "id", in: "path", required: true, schema: { type: "string" } }] : []),
      TENANT,
      ...Object.entries(properties).map(([name, schema]) => ({
        name,
        in: "query",
        required: required.includes(name),
        schema,
      })),
    ],
    requestBody: body && { required: true, content: json(schemaOf(body, "input")) },
    responses: {
      "2XX": { description: "Success.", content },
      default: { description: "An error, with a stable code.", content: json({ $ref: "#/components/schemas/Error" }) },
    },
  };
}

/** The OpenAPI document of some routes. */
export function openApi(routes: readonly Route[]): object {
  const paths: Record<string, Record<string, object>> = {};
  for (const each of routes) {
    const [method = "", path = ""] = each.at.replace(":id", "{id}").split(" ");
    paths[path] = { ...paths[path], [method.toLowerCase()]: operationOf(each) };
  }
  return {
    openapi: "3.1.0",
    info: { title: "Stepwell", version: "1" },
    servers: [{ url: ".." }],
    paths,
    components: {
      schemas: { Error: schemaOf(ERROR, "output") },
      securitySchemes: { token: { type: "http", scheme: "bearer" } },
    },
    security: [{ token: [] }],
  };
}
