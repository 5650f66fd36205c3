import { setTimeout as delay } from "node:timers/promises";
import type { CallToolResult, ElicitRequest, ElicitResult, Tool as Listed } from "@modelcontextprotocol/client";
import { type ToolContext, ToolError } from "../index.ts";
import { canonical } from "../journal/json.ts";
import { clip } from "../journal/text.ts";
import type { Connection } from "./connection.ts";

type Question = ElicitRequest["params"];
type Answer = ToolContext["answers"][number];
type Outcome = CallToolResult & {
  resultType?: string;
  requestState?: string;
  inputRequests?: Record<string, { method: string; params: Question }>;
};

/** One request in the air. A server of the older generation puts its questions in the middle of one. */
interface Exchange {
  result: Promise<Outcome>;
  /** Settles with the result, or when there is a question. */
  next(): Promise<Outcome | undefined>;
  question?: { params: Question; answer(result: ElicitResult): void };
  put(params: Question): Promise<ElicitResult>;
  /** How many of the call's answers it has been given. */
  answered: number;
  abort(reason: unknown): void;
}

/** How long a request is kept open for a person's answer, in milliseconds, and how often a server may ask in one call. */
const MOST = { waiting: 3_600_000, rounds: 10 };

/** Calls one server's tools, and turns its questions into requests of the run. */
export class Calls {
  readonly #connection: Connection;
  readonly #active = new Set<Exchange>();
  /** All that have no result yet, whether they are active or wait. */
  readonly #open = new Set<Exchange>();
  /** By the call's idempotency key. */
  readonly #waiting = new Map<string, Exchange>();

  constructor(connection: Connection) {
    this.#connection = connection;
  }

  /** The older protocol does not say which call a question belongs to, and it must never reach another's user. */
  async hear(params: Question): Promise<ElicitResult> {
    const [exchange, ...others] = this.#active;
    if (!exchange || others.length > 0 || this.#open.size > 1)
      throw new Error("The user cannot be asked while another call is open. Try again later.");
    return exchange.put(params);
  }

  async call(tool: Listed, input: object, ctx: ToolContext): Promise<CallToolResult> {
    if (ctx.answers.length > MOST.rounds)
      throw new ToolError(`The server has asked ${MOST.rounds} questions, and still asks more.`);
    const last = ctx.answers.at(-1);
    let round = last?.memo.requests && {
      ...last.memo,
      responses: {
        ...last.memo.responses,
        [last.memo.key]: responseTo(last.memo.requests[last.memo.key].params, last),
      },
    };
    for (let count = 0; count < MOST.rounds; count++) {
      const key = Object.keys(round?.requests ?? {}).find((key) => !Object.hasOwn(round.responses, key));
      if (key !== undefined && round.requests[key].method !== "elicitation/create")
        throw new ToolError(`The server asks for ${round.requests[key].method}, which is not offered.`);
      if (key !== undefined) return this.#ask(ctx, round.requests[key].params, { ...round, key });
      const params = {
        name: tool.name,
        arguments: input,
        inputResponses: round?.responses,
        requestState: round?.state,
      };
      const result = await this.#see(tool, params, ctx);
      if (result.resultType !== "input_required") return result;
      round = { requests: result.inputRequests ?? {}, responses: {}, state: result.requestState };
      if (Object.keys(round.requests).length === 0) await delay(250, undefined, { signal: ctx.signal });
    }
    throw new Error("The server keeps putting the call off.");
  }

  #ask(ctx: ToolContext, question: Question, memo: object, note = ""): Promise<never> {
    const asked = `The MCP server "${this.#connection.name}" asks: ${clip(question.message, 2000)}${note}`;
    return ctx.ask({ question: asked, schema: Object(question).requestedSchema, memo });
  }

  /** Sees a request through, with the one that waits for this call's answer if that is still there. */
  async #see(tool: Listed, params: object, ctx: ToolContext): Promise<Outcome> {
    const key = ctx.idempotencyKey;
    const exchange = this.#waiting.get(key) ?? this.#begin(tool, params, key);
    const abort = () => exchange.abort(ctx.signal.reason);
    const leave = () => {
      this.#active.delete(exchange);
      ctx.signal.removeEventListener("abort", abort);
    };
    this.#waiting.delete(key);
    this.#active.add(exchange);
    ctx.signal.addEventListener("abort", abort);
    try {
      for (;;) {
        const result = await exchange.next();
        if (result) return result;
        const { params: question, answer } = exchange.question as NonNullable<Exchange["question"]>;
        const print = canonical([question.message, Object(question).requestedSchema]);
        const index = ctx.answers.findIndex(({ memo }, index) => index >= exchange.answered && memo.print === print);
        if (index >= 0) {
          exchange.answered = index + 1;
          answer(responseTo(question, ctx.answers[index] as Answer));
          continue;
        }
        leave();
        this.#waiting.set(key, exchange);
        return this.#ask(
          ctx,
          question,
          { print },
          " (If the server has stopped waiting by then, your reply starts the call over.)",
        );
      }
    } finally {
      leave();
    }
  }

  #begin({ outputSchema: _, ...toolDefinition }: Listed, params: object, key: string): Exchange {
    const { timeout, name } = this.#connection;
    const controller = new AbortController();
    let [timer, deadline, wake]: [NodeJS.Timeout | undefined, number, () => void] = [
      undefined,
      Date.now() + 10 * timeout,
      () => {},
    ];
    const allow = (ms: number) => {
      clearTimeout(timer);
      timer = setTimeout(
        () => exchange.abort(new Error(`The MCP server "${name}" did not answer in time.`)),
        ms,
      ).unref();
    };
    const onprogress = () => exchange.question ?? allow(Math.min(timeout, deadline - Date.now()));
    const options = {
      signal: controller.signal,
      timeout: 2 ** 30,
      onprogress,
      allowInputRequired: true,
      toolDefinition,
    };
    const result = this.#connection
      .use((client) => {
        allow(timeout);
        return client.callTool(params as never, options) as Promise<Outcome>;
      })
      .catch((error) => Promise.reject(controller.signal.reason ?? error));
    const exchange: Exchange = {
      result,
      answered: 0,
      next: () =>
        Promise.race([
          result,
          new Promise<undefined>((resolve) => {
            wake = () => resolve(undefined);
            if (exchange.question) wake();
          }),
        ]),
      abort: (reason) => {
        if (this.#waiting.get(key) === exchange) this.#waiting.delete(key);
        controller.abort(reason);
      },
      put: (params) =>
        new Promise((resolve) => {
          const answer = (response: ElicitResult) => {
            [exchange.question, deadline] = [undefined, Date.now() + 10 * timeout];
            allow(timeout);
            resolve(response);
          };
          exchange.question = { params, answer };
          allow(MOST.waiting);
          wake();
        }),
    };
    // A server that gives up waiting has done nothing, and is called afresh. One that went on without the answer is not.
    const settle = (hasFailed: boolean) => {
      this.#open.delete(exchange);
      if (hasFailed && this.#waiting.get(key) === exchange) this.#waiting.delete(key);
      if (!this.#waiting.has(key)) clearTimeout(timer);
    };
    result.then(
      ({ isError }) => settle(isError === true),
      () => settle(true),
    );
    this.#open.add(exchange);
    return exchange;
  }
}

function responseTo(question: Question, { answer }: Answer): ElicitResult {
  if (answer === undefined) return { action: "decline" };
  const fields = Object.entries<{ default?: unknown }>(Object(question).requestedSchema?.properties ?? {});
  const defaults = fields.flatMap(([name, field]) => (field.default === undefined ? [] : [[name, field.default]]));
  return { action: "accept", content: { ...Object.fromEntries(defaults), ...answer } };
}
