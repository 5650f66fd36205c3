import { readdirSync, readFileSync } from "node:fs";
import { eventsOf, historyOf, instructionsOf, replyOf } from "./wire-formats.ts";
import { streamed } from "./wire-providers.ts";

export const FOLDER = new URL("../../../shared/data/wire/", import.meta.url);

/** Every recorded exchange, read into what a replay needs. */
export const recordings = () =>
  readdirSync(FOLDER)
    .filter((file) => file.endsWith(".json"))
    .map((file) => read(file.slice(0, -".json".length), JSON.parse(readFileSync(new URL(file, FOLDER), "utf8"))));

function read(name, { provider, api, interactions }) {
  const { path, body } = interactions[0].request;
  const steps = interactions.map(({ request, response }) => stepOf(api, request, response));
  return {
    name,
    api,
    steps,
    packages: packagesOf(provider, api),
    modelId: body.model ?? /models\/(.+):/.exec(path)[1],
    isStreamed: body.stream === true || path.includes("alt=sse"),
    instructions: instructionsOf(api, body),
    schemas: schemasOf(body),
    outputSchema: body.response_format?.json_schema.schema ?? body.generationConfig?.responseJsonSchema,
  };
}

/** One request with its reply. `items` and `usage` are missing if the reply is an error. */
function stepOf(api, request, { status, contentType, retryAfter, body }) {
  const isStream = status === 200 && typeof body === "string";
  const hasFailed = status !== 200 || (isStream && eventsOf(body).some((event) => event.error));
  const headers = { "content-type": contentType, ...(retryAfter && { "retry-after": retryAfter }) };
  return {
    history: historyOf(api, request.body),
    // Chunk boundaries were not recorded, so these fall inside lines and characters.
    response: isStream ? streamed(body, { sizes: [1, 613, 2, 97] }) : { status, headers, body },
    ...(!hasFailed && replyOf(api, body)),
  };
}

function packagesOf(provider, api) {
  const both = (name) => [name, `${name} v4`];
  if (provider === "openai") return both(api.replace("-", " "));
  if (provider === "anthropic" || api === "gemini") return both(provider);
  return ["deepseek", "groq", "mistral", "xai"].includes(provider) ? [provider, "compatible"] : ["compatible"];
}

/** The input schemas of the offered tools, by name. */
function schemasOf({ tools = [] }) {
  const declared = tools.flatMap((tool) => tool.functionDeclarations ?? tool.function ?? tool);
  // Gemini's older dialect writes types in capitals.
  const lower = (key, value) => (key === "type" && typeof value === "string" ? value.toLowerCase() : value);
  return Object.fromEntries(
    declared.map(({ name, input_schema, parameters, parameters_json_schema }) => [
      name,
      JSON.parse(JSON.stringify(input_schema ?? parameters ?? parameters_json_schema ?? { type: "object" }, lower)),
    ]),
  );
}
