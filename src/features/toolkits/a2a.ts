import { setTimeout as delay } from "node:timers/promises";
import type { Message, Part, Task } from "@a2a-js/sdk";
import type { AsToolOptions } from "../../extend.ts";
import { type Tool, ToolError } from "../../index.ts";
import { invalidOption, messageOf } from "../../util/errors.ts";
import { patientFetch } from "../../util/http/patient-fetch.ts";
import { asText } from "../../util/json.ts";
import { isHttpUrl } from "../../util/text.ts";

/** How another agent is reached. Any option of a tool can be given too. */
export interface A2aOptions extends Omit<AsToolOptions, "sealed">, Pick<Tool, "effect" | "timeout"> {
  /** What the remote agent does, written for the model. */
  description: string;
  /** Sent with every request, such as its `authorization`. */
  headers?: Record<string, string>;
}

const INPUT = {
  type: "object",
  properties: {
    task: { type: "string", description: "The whole task, or the answer to its question." },
    taskId: { type: "string", description: "Only to answer a question: the taskId that came with it." },
  },
  required: ["task"],
};
/** The first and the longest pause between two looks at a task, and how long a cancellation may take, in milliseconds. */
const WAIT = { first: 25, longest: 1000, cancel: 5000 };

/**
 * Wraps a remote A2A agent as a tool. `url` is the address of its agent card, or of the folder that has its
 * `.well-known`.
 */
export function a2a(url: string, { headers, ...options }: A2aOptions): Tool<{ task: string; taskId?: string }> {
  if (!isHttpUrl(url)) throw invalidOption("a2a() needs the agent's http or https URL.");

  /** The card says where to send messages, and must not be able to send the headers elsewhere. */
  const fetchImpl: typeof fetch = (target, init) => {
    const request = new Request(target, { ...init, redirect: "error" });
    if (new URL(request.url).origin !== new URL(url).origin)
      throw new ToolError(`Its card points to ${new URL(request.url).origin}, another address than its own.`);
    for (const [name, value] of Object.entries(headers ?? {})) request.headers.set(name, value);
    // An agent may hold a message until it has the answer. The tool's timeout ends that.
    return request.method === "POST" ? patientFetch(request, undefined, 0) : fetch(request);
  };

  async function connect() {
    const { ClientFactory, DefaultAgentCardResolver, JsonRpcTransportFactory, RestTransportFactory } = await import(
      "@a2a-js/sdk/client"
    );
    // This adds version 0.3 of the protocol.
    const given = { fetchImpl, legacyCompat: { enabled: true } };
    const transports = [new JsonRpcTransportFactory(given), new RestTransportFactory(given)];
    const factory = new ClientFactory({ transports, cardResolver: new DefaultAgentCardResolver(given) });
    return url.endsWith(".json") ? factory.createFromUrl(url, "") : factory.createFromUrl(url.replace(/\/?$/, "/"));
  }

  return {
    timeout: "10m",
    untrusted: true,
    egress: true,
    ...options,
    inputSchema: INPUT,
    async execute({ task: text, taskId }, { idempotencyKey: messageId, signal }) {
      const { SendMessageRequest, TaskState: State } = await import("@a2a-js/sdk");
      const client = await connect().catch((cause) =>
        Promise.reject(new ToolError(`The agent cannot be reached. ${messageOf(cause)}`, { cause })),
      );
      const message = { messageId, taskId, role: "ROLE_USER", parts: [{ text }] };
      // Once the task's id is known it can be cancelled, and no request has to stay open while the agent works.
      const request = SendMessageRequest.fromJSON({ message, configuration: { returnImmediately: true } });
      const reply = await client.sendMessage(request, { signal });
      if ("messageId" in reply) return textOf(reply.parts);
      let task: Task = reply;
      const named = { tenant: "", id: task.id, metadata: undefined };
      const isWorking = () =>
        task.status?.state === State.TASK_STATE_SUBMITTED || task.status?.state === State.TASK_STATE_WORKING;
      try {
        for (let wait = WAIT.first; isWorking(); wait = Math.min(2 * wait, WAIT.longest)) {
          await delay(wait, undefined, { signal });
          task = await client.getTask(named, { signal });
        }
      } catch (error) {
        if (signal.aborted)
          await client.cancelTask(named, { signal: AbortSignal.timeout(WAIT.cancel) }).catch(() => {});
        throw error;
      }
      const said = textOf((task.status?.message as Message | undefined)?.parts ?? []);
      if (task.status?.state === State.TASK_STATE_COMPLETED)
        return textOf(task.artifacts.flatMap(({ parts }) => parts)) || said;
      if (task.status?.state === State.TASK_STATE_INPUT_REQUIRED) return { waitsFor: said, taskId: task.id };
      throw new Error(
        `The agent's task is ${String(State[task.status?.state ?? 0])
          .replace("TASK_STATE_", "")
          .toLowerCase()}. ${said}`.trim(),
      );
    },
  };
}

const textOf = (parts: Part[]) =>
  parts
    .map(({ content, filename }) => (content?.$case === "raw" ? `[A file: ${filename}]` : asText(content?.value)))
    .join("\n");
