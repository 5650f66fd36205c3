// An output guard checks an agent's replies. It leaves the journal with signed reasoning, which the provider needs
// unchanged, and with the words of sub-agents. An end user gets those through the guard's stream filters.

import { ANSWER_TOOL } from "../../core/agent/answer.ts";
import { type Definition, familyOf } from "../../core/call/definition.ts";
import type { Middleware } from "../../core/call/middleware.ts";
import { isWithin, type JournalEvent } from "../../core/journal/events.ts";
import type { Message, Reply } from "../../core/model/messages.ts";
import type { ProgressEvent } from "../../core/runtime/watch/progress.ts";
import { asRecord, childOf } from "../../core/thread/records.ts";
import { mapTexts } from "../../features/guards/check.ts";

type Filters = readonly Middleware[];
type Parts = Readonly<Reply["content"]>;

/** The middleware of an agent or a workflow that filters streams. */
const filtersOf = ({ ownMiddleware }: Definition): Filters => ownMiddleware.filter(({ filterStream }) => filterStream);

/** A whole text as a stream's reader would get it. A check that cannot filter a stream lets nothing through. */
const filterText = (filters: Filters, whole: string): string =>
  filters.reduceRight((text, middleware) => {
    const filter = middleware.filterStream?.();
    return filter ? filter(text) + filter(undefined) : text;
  }, whole);

function filterValue<T>(filters: Filters, value: T): T {
  return filters.length === 0 ? value : mapTexts(value, (text) => filterText(filters, text));
}

/** `own` have checked the reply, apart from its signed reasoning. `outer` have seen none of it. */
function filterReply(content: Parts, own: Filters, outer: Filters): Parts {
  // A match can span two parts, so the first part of each type gets the text of all.
  const merge = (parts: Parts, type: "text" | "reasoning", filters: Filters) => {
    if (filters.length === 0) return parts;
    const whole = parts.map((part) => (part.type === type ? part.text : "")).join("");
    const first = parts.findIndex((part) => part.type === type);
    return parts.flatMap((part, index) =>
      part.type !== type ? [part] : index === first ? [{ type, text: filterText(filters, whole) }] : [],
    );
  };
  const isSigned = content.some((part) => part.type === "reasoning" && part.providerOptions);
  const answered = content.map((part) =>
    part.type === "tool-call" && part.toolName === ANSWER_TOOL
      ? { ...part, input: filterValue(outer, part.input) }
      : part,
  );
  return merge(merge(answered, "text", outer), "reasoning", isSigned ? [...outer, ...own] : outer);
}

/** Filters the stored events of one run, which it must be given in order from the first. */
export class GuardedOutput {
  readonly #family: Definition[];
  /** The filters of each agent that has some, by the path of its scope. The top-level agent's path is empty. */
  readonly #guarded = new Map<string, Filters>();

  constructor(root: Definition) {
    this.#family = familyOf(root);
    this.#guarded.set("", filtersOf(root));
  }

  /** Whether a reply may be shown while it is written. Otherwise it comes whole, from the journal. */
  readonly mayStream = (path: string): boolean => this.#around(path.replace(/\/?turn\/\d+\/model$/, "")).length === 0;

  /** A call's progress, whose message no guard has checked, without what the guards around the call would remove. */
  filterProgress(event: ProgressEvent): ProgressEvent {
    const { message, path } = event;
    return message === undefined ? event : { ...event, message: filterText(this.#around(`${path}/progress`), message) };
  }

  /** A stored event without what the guards would remove. */
  filter(event: JournalEvent): JournalEvent {
    const record = asRecord(event);
    if (record.type === "started") {
      const name = childOf(event as JournalEvent & { kind: string })?.name;
      const named = this.#family.filter((each) => name !== undefined && [each.name, ...each.aliases].includes(name));
      const filters = named.flatMap(filtersOf);
      if (filters.length > 0) this.#guarded.set(record.path, filters);
    }
    if (record.type !== "ended" || record.error) return event;
    const withValue = (value: unknown) => ({ ...event, value }) as JournalEvent;
    const filters = this.#around(record.path);
    if (filters.length === 0) return event;
    switch (record.kind) {
      case "model": {
        const scope = record.scope ?? "";
        const content = filterReply(record.value.content, this.#guarded.get(scope) ?? [], this.#around(scope));
        return withValue({ ...record.value, content });
      }
      case "compaction":
        return withValue({ ...record.value, summary: filterValue(filters, record.value.summary) });
      case "call":
        return record.meta.runs ? withValue({ output: filterValue(filters, record.value.output) }) : event;
      case "agent":
      case "workflow": {
        const { text, output } = record.value;
        return withValue({ ...record.value, text: filterText(filters, text), output: filterValue(filters, output) });
      }
      case "step":
      case "signal":
      case "scope":
        return withValue(filterValue(filters, record.value));
      default:
        return event;
    }
  }

  /** The filters of the agents that a path is strictly inside of. */
  #around(path: string): Filters {
    return [...this.#guarded].flatMap(([scope, filters]) =>
      path !== scope && (scope === "" || isWithin(path, scope)) ? filters : [],
    );
  }
}

/** The name of the tool in the heading of a background call's result. */
const REPORTED_TOOL = /^\[A background call has finished: (\S+) \(/;

/** A message of a thread without what the guards of the thread's agents would remove. */
export function guardedMessage(agents: readonly Definition[], message: Message): Message {
  const filters = agents.flatMap(filtersOf);
  if (filters.length === 0) return message;
  const isSubAgent = (name: string) => agents.some((agent) => agent.contents().tools.get(name)?.isRunnable);
  const [heading, ...report] = message.content;
  const reported = message.role === "user" && heading?.type === "text" && REPORTED_TOOL.exec(heading.text)?.[1];
  if (reported && isSubAgent(reported)) {
    const body = report.map((part) =>
      part.type === "text" ? { ...part, text: filterText(filters, part.text) } : part,
    );
    return { ...message, content: [heading, ...body] } as Message;
  }
  const parts = message.role === "assistant" ? filterReply(message.content, filters, []) : message.content;
  const content = parts.map((part) => {
    if (part.type !== "tool-result" || !isSubAgent(part.toolName) || !("value" in part.output)) return part;
    return { ...part, output: { ...part.output, value: filterValue(filters, part.output.value) } };
  });
  return { ...message, content } as Message;
}
