import { type Limits, toCaps, UNLIMITED } from "../agent/limits.ts";
import { StepwellError } from "../journal/errors.ts";
import type { Request, StoredDecision } from "../journal/events.ts";
import { canonical, isObject, parseJson, toJson } from "../journal/json.ts";
import { findRequest } from "../journal/look-up.ts";
import { validatorFor } from "../tool/schema.ts";
import { didYouMean } from "../tool/suggest.ts";
import { type Core, openJournal, poke } from "./core.ts";
import { expectWorker } from "./unattended.ts";

/** A person's reply to a request. */
export type Decision = {
  by?: string;
  reason?: string;
} & ( // An approval. `approve: false` also declines a question or a limit, and `true` doubles a limit.
  | { approve: boolean; input?: unknown }
  // A call in doubt.
  | { happened: boolean; output?: unknown }
  | { answer: unknown }
  // New totals.
  | { limits: Limits; approve?: true }
);

const SHAPES: Record<Request["kind"], string> = {
  approval: "{ approve: true or false, input?, reason? }",
  in_doubt: "{ happened: true or false, output? }",
  question: "{ answer } or { approve: false }",
  limit: "{ limits } or { approve: false }",
};

/** Records a decision. The first one wins: the same again is harmless, and any other is a conflict. */
export async function decide(core: Core, requestId: string, given: Decision): Promise<Request> {
  const request = typeof requestId === "string" && (await findRequest(core.store, requestId));
  if (!request)
    throw new StepwellError("request_not_found", `There is no request "${requestId}" in this store.`, {
      value: requestId,
    });
  const decision = await read(request, given);
  const { runId, path, expiresAt = Number.POSITIVE_INFINITY } = request;
  const journal = await openJournal(core, runId);
  let refusal: string | undefined;
  // Flushed, so that a power cut cannot take back what a person was told is settled.
  await journal.transact(({ requests, entries, status }) => {
    const entry = entries.get(path);
    const first = entry?.request?.id === requestId ? (entry.outcome?.value as StoredDecision | undefined) : undefined;
    if (first && !first.expired)
      refusal =
        substanceOf(first) === substanceOf(decision)
          ? undefined
          : `was already decided otherwise${first.by ? ` by ${first.by}` : ""}`;
    else if (first || (requests.has(requestId) && expiresAt <= core.host.now())) refusal = "has expired";
    else if (!requests.has(requestId)) refusal = `is no longer open (its run is ${status})`;
    else return [{ type: "decided", path, requestId, decision }];
    return [];
  }, true);
  if (refusal)
    throw new StepwellError("decision_conflict", `Request ${requestId} ${refusal}. Nothing was changed.`, {
      value: requestId,
    });
  poke(core, runId);
  expectWorker(core, runId);
  return request;
}

/** What a person has typed, as the answer to a question that may want another type. */
export function answerTo({ schema }: Request, text: string): unknown {
  if (schema?.type === "boolean" && /^(y|yes|n|no)$/i.test(text.trim())) return /^y/i.test(text.trim());
  return !schema || schema.type === "string" ? text : (parseJson(text) ?? text);
}

/** Refuses edited arguments that do not fit. The run would refuse them too, but by then the approval is spent. */
export async function checkEdit({ kind, schema }: Request, decision: Decision): Promise<void> {
  const { input } = Object(decision);
  if (kind !== "approval" || !schema || input === undefined) return;
  const problems = (await validatorFor(schema, "the edit").check(input)).problems?.join("; ").replace(/\.$/, "");
  const message = `The edit does not fit: ${problems}. Give all of the call's arguments. The request is still open.`;
  if (problems) throw new StepwellError("invalid_decision", message);
}

const FIELDS = ["approve", "input", "happened", "output", "answer", "limits", "reason", "by", "key"];

const substanceOf = ({ by: _by, reason: _reason, key: _key, ...substance }: StoredDecision) => canonical(substance);

async function read({ kind, schema, limit }: Request, given: Decision): Promise<StoredDecision> {
  const refuse = (problem: string) =>
    new StepwellError("invalid_decision", `${problem} The request is still open.`, { value: given });
  const { approve, input, happened, output, answer, limits, reason, by, key } = Object(given);
  // A misspelt `input` would approve the call unedited.
  const unknown = Object.keys(isObject(given) ? given : {}).find((field) => !FIELDS.includes(field));
  if (unknown !== undefined) throw refuse(`A decision has no "${unknown}".${didYouMean(unknown, FIELDS)}`);
  if (![by, reason].every((text) => text === undefined || typeof text === "string"))
    throw refuse("A decision's by and reason are text.");
  const signed = (decision: object) => toJson({ ...decision, reason, by, key }) as StoredDecision;

  if (kind === "in_doubt" && typeof happened === "boolean")
    return signed({ happened, output: happened ? output : undefined });
  if (kind !== "in_doubt" && approve === false) return signed({ approve });
  if (kind === "approval" && approve === true) {
    if (input !== undefined && !isObject(input))
      throw refuse("Edited input is an object with all of the call's arguments.");
    return signed({ approve, input });
  }
  if (kind === "question" && answer !== undefined) {
    const problems = schema && (await validatorFor(schema, "the answer").check(answer)).problems;
    if (problems)
      throw refuse(`The answer does not fit the question's schema: ${problems.join("; ").replace(/\.$/, "")}.`);
    return signed({ answer });
  }
  if (kind === "limit" && limit && (isObject(limits) || approve === true)) {
    const caps: Record<string, number> = limits ? toCaps(limits) : { [limit.name]: Math.min(2 * limit.max, UNLIMITED) };
    if ((caps[limit.name] ?? 0) > limit.max) return signed({ limits: caps });
    throw refuse(`New limits are totals, so "${limit.name}" must be more than ${limit.max}.`);
  }
  throw refuse(`A request of the kind "${kind}" is decided with ${SHAPES[kind]}.`);
}
