import { text } from "node:stream/consumers";
import { listen } from "./helpers.ts";

/** A Chat Completions server on loopback. `answer` gives `{ status, error }`, `{ tool }` or `{ text }`, with its tokens if it likes. */
export async function completions(answer) {
  const requests = [];
  const { url } = await listen(async (incoming, response) => {
    const body = await text(incoming).catch(() => undefined);
    if (!body) return;
    const { authorization = "", "x-api-key": key = authorization.replace("Bearer ", "") } = incoming.headers;
    const request = { ...JSON.parse(body), key };
    requests.push(request);
    const { status = 200, error, tool, text: content = "Done.", input = 10, output = 5 } = await answer(request);
    const call = { id: "c", type: "function", function: { name: tool, arguments: "{}" } };
    const message = { role: "assistant", ...(tool ? { tool_calls: [call] } : { content }) };
    const reply = {
      choices: [{ message, finish_reason: tool ? "tool_calls" : "stop" }],
      usage: { prompt_tokens: input, completion_tokens: output },
    };
    response.writeHead(status, { "content-type": "application/json" });
    response.end(JSON.stringify(error ? { type: "error", error: { type: "error", message: error } } : reply));
  });
  return { baseUrl: `${url}/v1`, requests };
}
