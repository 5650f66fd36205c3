import { userInfo } from "node:os";
import type { JSONSchema7 } from "@ai-sdk/provider";
import { answerTo } from "../../core/runtime/typed-answer.ts";
import type { Decision, Request, Runtime } from "../../index.ts";
import { messageOf, StepwellError } from "../../util/errors.ts";
import { describeTime } from "../../util/format.ts";
import { isObject, parseJson } from "../../util/json.ts";
import { type Flags, nextCommand, quote, usage } from "./flags.ts";
import { discardTypeahead, Prompt } from "./prompt.ts";
import { describeOffer, previewLines, reveal } from "./request-preview.ts";
import { oneLine, paint, say } from "./terminal.ts";

/** The default name of the person who decides. */
export function currentUser(): string | undefined {
  try {
    return userInfo().username;
  } catch {
    return process.env.USER;
  }
}

/** A request and the commands that decide it. */
export function describeRequest(request: Request, flags: Flags, stream: NodeJS.WriteStream = process.stderr): string[] {
  const { id, revision } = request;
  const role = request.role === undefined ? "" : ` --role ${oneLine(quote(request.role), 300)}`;
  const commands = {
    approval: [`approve ${id}${revision ? ` --revision ${revision}` : ""}${role}`, `deny ${id}${role}`],
    limit: [`approve ${id}`, `answer ${id} <new total>`, `deny ${id}`],
    in_doubt: [`answer ${id} yes`, `answer ${id} no`],
    question: [`answer ${id} <answer>`],
    client_tool: [`answer ${id} <result>`, `deny ${id}`],
    blocked: [`approve ${id}`, `deny ${id}`],
    escalation: [`approve ${id}`, `deny ${id}`],
  }[choiceOf(request)];
  return [...heading(request, stream), ...commands.map((words) => `  ${nextCommand(words, flags)}`)];
}

/** The arguments are shown whole: nobody should approve what they have only seen the start of. */
function heading(request: Request, stream: NodeJS.WriteStream): string[] {
  const { kind, question, input, schema, expiresAt, path, approvers, role, approvedBy = [] } = request;
  const left =
    expiresAt === undefined
      ? ""
      : expiresAt > Date.now()
        ? ` (expires in ${describeTime(expiresAt - Date.now())})`
        : " (expired)";
  const repeatsQuestion =
    kind === "question" && Object.entries(input ?? {}).every(([key, text]) => key === "question" && text === question);
  const { $schema: _, ...shape } = (kind === "question" && schema) || {};
  const wanted = shape.type === "boolean" ? "yes or no" : Object.keys(shape).length > 0 && describeShape(shape);
  const json = JSON.stringify(input, undefined, (JSON.stringify(input)?.length ?? 0) > 150 ? 2 : undefined);
  const item = /^item-(\d+)\//.exec(path)?.[1];
  const preview = previewLines(request, stream);
  const details = [
    item && `For item ${item}`,
    !repeatsQuestion && !preview && json?.replaceAll("\n", "\n  "),
    wanted && `Answer with: ${wanted}`,
    approvers &&
      `${approvedBy.length} of ${approvers} approvals${approvedBy.length > 0 ? `: ${approvedBy.join(", ")}` : ""}`,
    role && `Needs the role ${role}.`,
    request.revision && `The arguments have been edited by ${approvedBy[0]}.`,
    kind === "blocked" && "Approving tries the run again, and denying cancels it.",
    kind === "escalation" && "Approving takes the conversation over, and denying leaves it to the agent.",
  ].flatMap((text) => (text ? `  ${reveal(text)}` : []));
  return [paint("yellow", `? ${oneLine(question, 4000)}${left}`, stream), ...(preview ?? []), ...details];
}

/** A short schema as it is, and a long one as a list of its fields. */
function describeShape(shape: JSONSchema7): string {
  const [json, fields] = [JSON.stringify(shape), Object.entries(shape.properties ?? {})];
  if (json.length < 150 || fields.length === 0) return json;
  const lines = fields.map(([name, field]) => {
    const { description, title = description, ...rest } = isObject(field) ? field : {};
    const need = [shape.required].flat().includes(name) ? " (required)" : "";
    return oneLine(`${name}${need}: ${JSON.stringify(rest)} ${description ?? title ?? ""}`, 300);
  });
  return ["a JSON object of", ...lines].join("\n    ");
}

/** What a person typed, as a decision for one kind of request. */
export function decisionOf(request: Request, text: string): Decision {
  const { kind, limit } = request;
  if (kind === "question" || kind === "client_tool") return { answer: answerTo(request, text) };
  if (kind === "limit" && limit && /^\$?\d/.test(text)) {
    const amount = Number(text.replace("$", ""));
    return { limits: { [limit.name]: limit.name === "time" && Number.isNaN(amount) ? text : amount } };
  }
  if (kind === "approval" && text.toLowerCase() === "always") return { approve: true, always: true };
  const [, word = "", rest = ""] = /^(yes|y|no|n|edit|e)(?:[\s,:]+(.*))?$/is.exec(text) ?? [];
  const choice = word.slice(0, 1).toLowerCase();
  if (kind === "approval" && choice === "e") return { approve: true, input: parseJson(rest) ?? rest };
  if (choice === "n") return kind === "in_doubt" ? { happened: false } : { approve: false, reason: rest || undefined };
  if (choice === "y" && kind === "in_doubt")
    return { happened: true, output: rest ? (parseJson(rest) ?? rest) : undefined };
  // "yes, but only half" must not approve the whole.
  if (choice === "y" && !rest) return { approve: true };
  throw usage(`Reply with ${choicesFor(request)}.`);
}

/** No decision raises a budget, so its request has the choices of a run that is blocked. */
const choiceOf = ({ kind, limit }: Request) => (limit?.name === "budget" ? "blocked" : kind);

const CHOICES: Record<Request["kind"], string> = {
  approval: "yes, no [reason], or edit <json>",
  in_doubt: "yes [result] if it happened, or no if it did not",
  limit: "yes to double it, a new total, or no to cancel",
  question: "your answer",
  client_tool: "the result",
  blocked: "yes to try again, or no to cancel",
  escalation: "yes to take the conversation over, or no to leave it to the agent",
};

const choicesFor = (request: Request) =>
  CHOICES[choiceOf(request)].replace(/^yes, /, request.grantable ? "yes, always, " : "$&");

/** Asks the person at the terminal to decide requests. Returns false if they decided none, or aborted. */
export async function askInline(runtime: Runtime, requests: Request[]): Promise<boolean> {
  let isDecided = false;
  for (const request of requests) {
    await discardTypeahead();
    for (const line of heading(request, process.stderr)) say(line);
    const offer = describeOffer(request);
    if (offer) say(paint("dim", `  ${offer}`));
    for (;;) {
      const text = await new Prompt(`  ${paint("dim", `${choicesFor(request)}; Enter to decide later:`)} `).answer;
      if (text === undefined) return false;
      if (text === "") break;
      try {
        await runtime.decide(request.id, {
          ...decisionOf(request, text),
          by: currentUser(),
          revision: request.revision ?? 0,
        });
      } catch (error) {
        if (!(error instanceof StepwellError) || error.code.startsWith("store")) throw error;
        say(`  ${oneLine(messageOf(error), 500)}`);
        if (error.code !== "decision_conflict") continue;
      }
      isDecided = true;
      break;
    }
  }
  return isDecided;
}
