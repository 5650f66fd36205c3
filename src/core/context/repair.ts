// A prompt that a provider has refused would be refused in every later run of its thread too, so the cause is taken out.

import { codeOf, StepwellError } from "../../util/errors.ts";
import type { StepScope } from "../engine/step.ts";
import { ModelError } from "../model/errors.ts";
import { type FilePart, filesOf, isUrl } from "../model/messages.ts";
import { unsign } from "../thread/cuts.ts";
import type { Prompt } from "../thread/prompt.ts";
import { note } from "../thread/records.ts";
import type { Transcript } from "../thread/transcript.ts";
import type { TokenEstimator } from "./estimator.ts";

/** A prompt whose messages take less than this is not what made it overflow. */
const WORTH_COMPACTING = 1000;

/** Journals a change to the prompt that may make the provider take it, if there is one. Returns a warning for the run's readers. */
export function repairPrompt(
  scope: StepScope,
  { prompt, ceiling }: Transcript,
  estimator: TokenEstimator,
  error: unknown,
): { warning?: string } | undefined {
  if (codeOf(error) === "context_overflow") {
    const { used } = estimator.measure();
    // The room is known if the request was stopped before it was sent.
    const room = error instanceof StepwellError && typeof error.value === "number" ? error.value : undefined;
    const canShrink = room === undefined ? ceiling === Infinity && used > WORTH_COMPACTING : room < ceiling;
    if (estimator.budget === Infinity || !canShrink) return undefined;
    note(scope, "model", "overflow", room ?? Math.floor(0.7 * used));
    return {};
  }
  if (!(error instanceof ModelError) || error.code !== "invalid_request") return undefined;
  const { subject, detail } = error;
  if (subject === "signature" && prompt.messages.some((message) => unsign(message) !== message)) {
    note(scope, "model", "unsigned", true);
    return { warning: `Earlier reasoning is left out, because the provider refused it (${detail}).` };
  }
  const positions = subject === "file" || subject === "link" ? suspectFiles(prompt, subject) : [];
  if (positions.length === 0) return undefined;
  note(scope, "model", "omitted", { positions, reason: detail });
  return { warning: `Files are left out of the prompt, because the provider refused one (${detail}).` };
}

/**
 * The messages whose files are most likely the cause. The user's new files are never among them: an answer without those
 * would be wrong, so the run fails, and the thread's next run leaves them out.
 */
function suspectFiles({ messages, accepted }: Prompt, subject: "file" | "link"): number[] {
  const having = (test: (file: FilePart) => boolean) =>
    messages.flatMap((message, position) => (filesOf(message).some(test) ? position : []));
  const isNewUpload = (position: number) => position >= accepted && messages[position]?.role === "user";
  const linked = subject === "link" ? having(({ data }) => isUrl(data)) : [];
  const all = linked.length > 0 ? linked : having(() => true);
  const results = all.filter((position) => position >= accepted && !isNewUpload(position));
  if (results.length > 0) return results;
  return all.some(isNewUpload) ? [] : all;
}

/** Leaves out what the provider declined to answer in an earlier run. Claude continues declining while that is in the prompt. */
export function withholdDeclined(scope: StepScope, { declined, start }: Transcript): void {
  if (declined && !declined.isWithheld && declined.reply <= start && declined.from < start)
    note(scope, "withheld", "withheld", { from: declined.from, reply: declined.reply });
}
