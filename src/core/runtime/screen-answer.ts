// An answer to a call such as `ask_user` passes the top-level agent's `onInput` hooks before it is stored.

import { toError } from "../../util/errors.ts";
import type { Json } from "../../util/json.ts";
import { canonical, toJson } from "../../util/json.ts";
import { answerMessage, withScreenedAnswer } from "../call/answer-text.ts";
import type { Request, StoredDecision } from "../journal/events.ts";
import { readHeader } from "../journal/store.ts";
import { messagesOf, textsOf } from "../thread/input.ts";
import type { RuntimeContext } from "./context.ts";
import { lacksFunction, summaryOf } from "./context.ts";
import { maskedHashOf } from "./input-hash.ts";
import { screen } from "./screen.ts";

/**
 * A decision as it may be stored. One that comes back without `screened` is screened in the run. The answer to a
 * `ctx.ask` is left alone, since it goes to code that needs the real value.
 */
export async function screenAnswer(
  context: RuntimeContext,
  { kind, tool, path, runId }: Request,
  decision: StoredDecision,
): Promise<StoredDecision> {
  const message = kind === "question" && tool && /(^|\/)question\/\d+$/.test(path) && answerMessage(decision);
  if (!message) return decision;
  const { agent, createdAt } = await summaryOf(context, runId);
  const hooks = context.agents.get(agent)?.screen;
  if (!hooks) return decision;
  const header = await readHeader(context.store, runId);
  // A judge would be asked with the wrong key here, so the run checks the answer.
  if (lacksFunction(context, header)) return decision;
  // Without the run's deps the hooks can still redact, but only the run can tell what they would block or ask about.
  const lacksDeps = header.hasDeps && !context.deps;
  const { fields, error } = await screen(
    lacksDeps ? { ...context, onError() {} } : context,
    hooks,
    toJson([message]) as Json,
    { ...header, runId, createdAt },
    { notifications: [] },
  );
  if (lacksDeps && (error || fields.screened[0]?.block !== undefined)) return decision;
  if (error) throw toError(error);
  const [screened = {}] = fields.screened;
  const texts = messagesOf(fields.input).flatMap(textsOf);
  const kept = {
    ...withScreenedAnswer(decision, { texts, block: screened.block }),
    screened: lacksDeps ? undefined : screened,
  };
  const answerHash = decision.key === undefined ? undefined : answerHashOf(decision.answer, kept);
  return toJson({ ...kept, answerHash }) as StoredDecision;
}

const answerHashOf = (given: unknown, { answer, screened = {} }: StoredDecision) =>
  maskedHashOf(given ?? null, { input: answer ?? null, screened: [screened] });

/** Whether an answer repeats that of a stored decision with a `key`, apart from what the hooks have removed. */
export const isSameAnswer = (first: StoredDecision, given: unknown): boolean =>
  first.answerHash === undefined
    ? canonical(first.answer) === canonical(given)
    : first.answerHash === answerHashOf(given, first);
