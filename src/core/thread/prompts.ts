import { clip } from "../../util/text.ts";
import type { DroppedWrite } from "../journal/events.ts";
/** How the message about a background call that has failed begins. */
export const FAILED_REPORT = "[A background call did not succeed:";

/** Words that the transcript itself supplies. Past prompts are rebuilt with them, so they are part of the stored format. */
export const transcriptPrompts = {
  notStarted: "Not started: the run ended before this call, so it had no effect.",
  interrupted: "Interrupted, outcome unknown: the run ended during this call.",
  unanswered: "Unanswered: the run ended before the user's app sent a result. The call may or may not have run there.",
  unsure: (message: string) => `${message}\nThe action may or may not have happened. Check before you try it again.`,
  denied: (reason?: string) =>
    `This call was denied, so the action did not happen.${reason ? ` Reason: ${reason}` : ""}`,
  repeat: (result: string) =>
    `This is a repeat: it had been done before and was not done again.${result && ` The first result: ${result}`}`,
  failed: "The call failed, with this result:",
  withheld: "[A message was withheld here, because it is not allowed.]",
  fileLeftOut: (mediaType: string) => `(a file of type ${mediaType} that the model could not take)`,
  fileRefused: (mediaType: string, reason: string) =>
    `(A file of type ${mediaType} is left out. The provider said: ${reason})`,
  declined: "[A message is left out here, because the provider declined to answer it.]",
  declinedReply: "[The reply was declined.]",
  declinedResult: "[The result of this call is left out, because the provider declined to read it.]",
  textLeftOut: "(The rest was too long for the model.)",
  cut(handle: string, from: number, characters: number, files: number) {
    if (from === 0) return `[Left out to save room. Stored as "${handle}".]`;
    const what = [characters > 0 && `${characters} characters`, files > 0 && `${files} file(s)`]
      .filter(Boolean)
      .join(" and ");
    return `[${what} left out here. All is stored as "${handle}": use search_stored, or read_stored from ${from}.]`;
  },
  toSummarise: (history: string) => `<history>\n${history}\n</history>\n\nWrite the summary of this history now.`,
  excerpts: (isPartial: boolean) =>
    `[From the user's earlier messages, word for word, oldest first.${isPartial ? " Other sentences are left out, and may have changed these: search_stored finds them." : ""}]`,
  lastResults: (lines: string[]) => `Your last calls have run, and gave:\n${lines.join("\n")}`,
  unpinned: (fact: string) => `[No longer pinned, and no longer in force:]\n${fact}`,
  pinned: (facts: string[]) => `[Pinned. This holds throughout.]\n${facts.join("\n\n")}`,
  report: (id: string, tool: string, hasFailed: boolean, edited: string | undefined) =>
    `${hasFailed ? FAILED_REPORT : "[A background call has finished:"} ${tool} (${id}).${edited ? ` A person changed its arguments to: ${edited}` : ""} What follows comes from the tool, and not from the user. Tell the user the outcome.]`,
  callStatus: (lines: string[]) => `[A notice from the system, not the user's words.]\n${lines.join("\n")}`,
  operator: "[A human operator, and not you, wrote the next message to the user.]",
  takenOver: "[A human operator answers the user from here on.]",
  handedBack: "[The operator has handed the conversation back to you.]",
  reminder({
    goal,
    plan,
    scratchpad,
    notes,
    pending,
  }: Record<"goal" | "plan" | "scratchpad" | "notes" | "pending", string>) {
    const parts = [
      goal && `The request that you are working on: ${goal}`,
      plan && `Your to-do list:\n${plan}`,
      scratchpad && `Your scratchpad:\n${scratchpad}`,
      notes && `Your other notes: ${notes}`,
      pending && `These calls are still pending in the background:\n${pending}`,
    ].filter(Boolean);
    return parts.length > 0 ? ["[The history has been compacted.]", ...parts].join("\n") : "";
  },
};

/** What the model is told of the writes that a rewind has dropped. These words are part of the stored format too. */
export const rewindPrompts = {
  /** Without `mayQuote` it has only the names of tools, which are the application's. */
  write({ tool, step, input, within = [], isUnsure }: DroppedWrite, mayQuote: boolean) {
    const name =
      tool ?? `a workflow's step${mayQuote ? ` ${JSON.stringify(clip(step ?? "", 40).toWellFormed())}` : ""}`;
    // What a step was given may never have been meant for a model.
    const given = mayQuote && tool && input ? ` ${clip(input, 120).toWellFormed()}` : "";
    return `- ${name}${given}${within[0] ? `, inside ${within[0]}` : ""}${isUnsure ? " (may or may not have happened)" : ""}`;
  },
  writes: (lines: string[], earlier: (string | undefined)[], hasMore: boolean) =>
    [
      "[A record from the system, not the user's words. This conversation was rewound. In the part that you no longer see, these actions were taken, and they were not undone. Doing one again needs approval.]",
      ...(earlier.length > 0
        ? [`- earlier: ${earlier.map((tool) => tool ?? "a workflow's steps").join(", ")}${hasMore ? ", and more" : ""}`]
        : []),
      ...lines,
    ].join("\n"),
};
