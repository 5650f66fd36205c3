import { z } from "zod";
import type { Run } from "../../../index.ts";
import { StepwellError } from "../../../util/errors.ts";
import { textIn } from "../input.ts";
import { NAME, route } from "../route.ts";
import { frame } from "../sse.ts";
import { type Exchange, submitMessage } from "./chat.ts";
import { chatEvents, problemOf } from "./chat-events.ts";
import { historyPreamble } from "./prompts.ts";

/** An optional object that is ignored, not refused, when it has another shape. */
const lenient = <Shape extends z.ZodRawShape>(shape: Shape) => z.looseObject(shape).optional().catch(undefined);

const PART = z.looseObject({
  type: z.string(),
  image_url: lenient({ url: z.string() }),
  file: lenient({ file_data: z.string() }),
});
const MESSAGE = z.looseObject({
  role: z.string(),
  content: z.union([z.string(), z.array(PART)]).nullish(),
});

const partsOf = ({ content }: z.infer<typeof MESSAGE>): object[] =>
  Array.isArray(content)
    ? content.map(({ type, text, image_url, file }) =>
        type === "text" ? { type, text } : { type: "file", data: image_url?.url ?? file?.file_data },
      )
    : [{ type: "text", text: content ?? "" }];

/** OpenAI's chat completions, with each agent as a model. Its tools run on the server. */
export const OPENAI_ROUTES = [
  route({
    at: "GET /v1/models",
    summary: "List the agents in the format of OpenAI's model list.",
    handle: ({ session }) => ({
      object: "list",
      data: session.agents.map(({ name }) => ({
        id: name,
        object: "model",
        created: 0,
        owned_by: "stepwell",
      })),
    }),
  }),
  route({
    at: "POST /v1/chat/completions",
    summary: "OpenAI's chat completions. With the header X-Thread-Id the server keeps the history.",
    body: z.looseObject({
      model: NAME,
      messages: z.array(MESSAGE).min(1),
      stream: z.boolean().nullish(),
      stream_options: lenient({ include_usage: z.boolean() }),
      user: NAME.optional(),
    }),
    async handle({ session, request, sse, body: { model, messages, stream, user, stream_options } }) {
      const last = messages.at(-1);
      if (last?.role !== "user") throw new StepwellError("invalid_body", "The last message must be the user's.");
      if (!stream && OPEN_WEBUI_TASK.test(textIn(partsOf(last)))) return emptyCompletion(session.agent(model).name);
      const threadId = request.headers.get("x-thread-id") || undefined;
      const lines = messages.slice(0, -1).map((message) => ({ role: message.role, text: textIn(partsOf(message)) }));
      const earlier =
        threadId || !session.agent(model).takesText
          ? []
          : lines.filter(({ role, text }) => text && /^(user|assistant)$/.test(role));
      const parts = [
        ...(earlier.length > 0 ? [{ type: "text", text: historyPreamble(earlier) }] : []),
        ...partsOf(last),
      ];
      const messageId = request.headers.get("idempotency-key") ?? undefined;
      session.service.admitReader();
      const exchange = await submitMessage(session, {
        retriedSince: firstAttemptSince(request.headers),
        position: messageId ? undefined : lines.length,
        agent: model,
        threadId,
        messageId,
        userId: session.caller.admin ? user : undefined,
        parts,
      });
      const { id: runId, threadId: thread } = await session.summary(exchange.runId);
      // A client that tried again by itself would start a second run.
      const headers = { "x-run-id": runId, "x-thread-id": thread, "x-should-retry": "false" };
      const head = { id: `chatcmpl-${runId}`, created: Math.floor(Date.now() / 1000), model };

      if (!stream) {
        const run = await session.waitForRun(runId, request.signal, exchange.seen > 0);
        session.service.noteDelivery(runId, !request.signal.aborted);
        if (hasFailed(run)) return Response.json({ error: errorOf(run) }, { status: 502, headers });
        const message = {
          role: "assistant",
          content: contentOf(run, exchange),
          refusal: null,
        };
        const choices = [{ index: 0, message, finish_reason: reasonOf(run), logprobs: null }];
        return Response.json({ ...head, object: "chat.completion", choices, usage: usageOf(run), run }, { headers });
      }
      const chunk = (delta: object, finish_reason: string | null = null) =>
        frame({ ...head, object: "chat.completion.chunk", choices: [{ index: 0, delta, finish_reason }] });
      return sse(async function* (signal) {
        let [hasText, gap] = [false, ""];
        yield chunk({ role: "assistant", content: "" });
        for await (const event of chatEvents(session, exchange, signal)) {
          if (event.type === "idle") yield [];
          if (["step", "break", "retry"].includes(event.type) && hasText) gap = "\n\n";
          if (event.type === "text") {
            yield chunk({ content: gap + event.text });
            [hasText, gap] = [true, ""];
          }
          if (event.type !== "finish") continue;
          const { run } = event;
          if (hasFailed(run)) return yield frame({ error: errorOf(run) });
          const isTold = run.status === "done" || run.requests.some(({ kind }) => kind === "question");
          if (event.isBackground) {
            if (!hasText) yield chunk({ content: contentOf(run, exchange) });
          } else if (!isTold) yield chunk({ content: (hasText ? "\n\n" : "") + describeWait(run) });
          yield chunk({}, reasonOf(run));
          if (stream_options?.include_usage)
            yield frame({ ...head, object: "chat.completion.chunk", choices: [], usage: usageOf(run) });
          yield frame("[DONE]");
        }
      }, headers);
    },
  }),
];

/** Open WebUI asks for a chat's title, tags and follow-ups by quoting the chat. An agent could act on the quoted request again. */
const OPEN_WEBUI_TASK = /^### Task:\s(?=.*<\/chat_history>\s*$)/s;

/** Open WebUI reads JSON from the reply, and does without whatever that lacks. */
const emptyCompletion = (model: string) => ({
  ...{
    id: `chatcmpl-${crypto.randomUUID()}`,
    created: Math.floor(Date.now() / 1000),
    model,
    object: "chat.completion",
  },
  choices: [
    { index: 0, message: { role: "assistant", content: "{}", refusal: null }, finish_reason: "stop", logprobs: null },
  ],
  usage: { prompt_tokens: 0, completion_tokens: 0, total_tokens: 0 },
});

/** The official clients' default timeout, and their longest pause between attempts, in seconds. */
const CLIENT = { timeout: 600, pause: 60 };

/** For a request that an official client marks as a retry: the earliest time at which its first attempt can have begun. */
function firstAttemptSince(headers: Headers): number | undefined {
  const numberIn = (name: string) => Number(headers.get(`x-stainless-${name}`)) || 0;
  const timeout = Math.max(CLIENT.timeout, numberIn("timeout"), numberIn("read-timeout"));
  const retries = numberIn("retry-count");
  return retries > 0 ? Date.now() - retries * (timeout + CLIENT.pause) * 1000 : undefined;
}

const hasFailed = ({ status }: Run) => status === "failed" || status === "cancelled";
const errorOf = (run: Run) => ({ message: problemOf(run), type: "server_error", code: run.error?.code ?? run.status });
const reasonOf = ({ stopReason }: Run) => (stopReason === "length" ? "length" : "stop");

/** The text of a reply that is not streamed. A run in the background has answered, unless this message was its user's answer. */
function contentOf(run: Run, { answered }: Exchange): string {
  if (run.status === "done") return run.text;
  if (!run.background || !run.text || answered !== undefined) return describeWait(run);
  return [run.text, ...run.requests.flatMap(({ kind, question }) => (kind === "question" ? question : []))].join(
    "\n\n",
  );
}

/** The protocol has no way to approve, so the reply says what the run waits for. */
function describeWait(run: Run): string {
  const { requests, signals, background, wakeAt } = run;
  const asked = requests.map(({ kind, question }) =>
    kind === "question"
      ? question
      : `This waits for ${kind === "client_tool" ? "the user's app" : "a person's approval"}: ${question}`,
  );
  const problem = problemOf(run) ?? asked.join("\n");
  if (problem) return problem;
  if (signals) return "The run is waiting for another system, and continues automatically when that system answers.";
  return background
    ? "The run continues in the background."
    : `The run continues at ${new Date(wakeAt ?? Date.now()).toISOString()}.`;
}

const usageOf = ({ usage: { inputTokens, outputTokens, cacheReadTokens } }: Run) => ({
  prompt_tokens: inputTokens,
  completion_tokens: outputTokens,
  total_tokens: inputTokens + outputTokens,
  prompt_tokens_details: { cached_tokens: cacheReadTokens },
});
