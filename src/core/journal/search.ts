// The full-text index of runs: which terms an event adds, and which a search asks for.

import { textsIn } from "../../util/json.ts";
import { foldText, wordsIn } from "../../util/search/fold.ts";
import type { JournalEvent } from "./events.ts";

/** How many characters of each text are indexed. */
const MAX_TEXT = 20_000;
/** The characters of a run's terms beyond which it gets no more. PostgreSQL takes 1 MB. */
export const MAX_TERMS_LENGTH = 150_000;
/** How many words of a search count. */
const MAX_WORDS = 32;
/** These mark the terms of errors, which only some callers may search, and of ids. No word has an underscore. */
const [ERROR, ID] = ["_e", "_i"];

/** A term that is looked for. With `isPrefix`, every term that begins with it matches. */
export interface SearchTerm {
  text: string;
  isPrefix: boolean;
}

/** The distinct terms that some events of a run add to the index. Stores keep them, so a change needs a migration. */
export function termsAddedBy(runId: string, events: readonly JournalEvent[]): string[] {
  const terms = new Set<string>();
  const add = (values: unknown, mark = "") => {
    const text = textsIn(values, isFile).join("\n").slice(0, MAX_TEXT);
    for (const word of wordsIn(foldText(text))) terms.add(mark + word);
  };
  for (const event of events) {
    if (event.type === "run-created") {
      add([runId, event.threadId], ID);
      add([event.agent, event.userId, said(event.input)]);
    } else if (event.type === "steered") add(said(event.input));
    else if (event.type === "backgrounded" && event.answer !== undefined) add(event.text);
    else if (event.type === "run-ended" && event.status === "done") add([event.text, event.output]);
    if ((event.type === "run-ended" || event.type === "run-paused") && event.error)
      add([event.error.code, event.error.message], ERROR);
  }
  return [...terms];
}

const isFile = ({ type }: Record<string, unknown>) => type === "file" || type === "image";

/** An input without the words of its structure, if it is a list of messages or parts. */
function said(input: unknown): unknown {
  if (!Array.isArray(input)) return input;
  return input.map((item) =>
    item?.role ? said(item.content) : item?.type ? (item.filename ?? item.text ?? item) : item,
  );
}

/** What a search asks for: one term of each list. There are no lists if the search has no word. */
export function termsWanted(search: string, withErrors: boolean): SearchTerm[][] {
  const words = [...new Set(wordsIn(foldText(search)))].slice(0, MAX_WORDS);
  return words.map((word) => {
    // The last word may be unfinished. A short one would begin too many others, or some random id, and 120 is not 1200.
    const isPrefix = word === words.at(-1) && word.length >= 3 && !/^\d+$/.test(word);
    const texts = withErrors ? [word, ERROR + word] : [word];
    return [...texts.map((text) => ({ text, isPrefix })), { text: ID + word, isPrefix: word.length >= 6 }];
  });
}

/** Whether some terms have all that a search asks for. */
export const hasTerms = (terms: readonly string[], wanted: readonly SearchTerm[][]): boolean =>
  wanted.length > 0 &&
  wanted.every((any) =>
    any.some(({ text, isPrefix }) => terms.some((term) => (isPrefix ? term.startsWith(text) : term === text))),
  );
