import { once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { onTestFinished } from "vitest";

/** An OpenAI-compatible server on loopback that streams. `reply` gives text, or `[tool, input]`. */
export async function chatServer(reply) {
  const requests = [];
  const server = createServer(async (request, response) => {
    const body = await json(request);
    requests.push({ ...body, authorization: request.headers.authorization });
    const answer = await reply(body, body.messages.findLast(({ role }) => role === "tool")?.content);
    const called = { index: 0, id: "c1", function: { name: answer[0], arguments: JSON.stringify(answer[1]) } };
    const [delta, finish_reason] =
      typeof answer === "string" ? [{ content: answer }, "stop"] : [{ tool_calls: [called] }, "tool_calls"];
    const chunk = { choices: [{ delta, finish_reason }], usage: { prompt_tokens: 20, completion_tokens: 3 } };
    response.writeHead(200, { "content-type": "text/event-stream" });
    response.end(`data: ${JSON.stringify(chunk)}\n\ndata: [DONE]\n\n`);
  }).listen(0, "127.0.0.1");
  onTestFinished(() => void server.close());
  await once(server, "listening");
  return { url: `http://127.0.0.1:${server.address().port}/v1`, requests, server };
}
