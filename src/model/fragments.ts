import type { LanguageModelV3Content, LanguageModelV3ToolCall } from "@ai-sdk/provider";
import { parseJson } from "../journal/json.ts";

/** One entry of a chunk's `tool_calls`. Servers leave out any of it, or send it as null or empty. */
interface Fragment {
  index?: number | null;
  id?: string | null;
  function?: { name?: string | null; arguments?: unknown } | null;
  extra_content?: { google?: { thought_signature?: string | null } | null } | null;
}

interface Call {
  index: number | undefined;
  id: string;
  name: string;
  input: string;
  signature?: string;
}

/**
 * Joins the tool calls of a streamed chat completion from its raw chunks. Where calls share an index or have none,
 * the provider packages merge them or drop pieces without a word, and a tool would run on what is left.
 */
export class CallFragments {
  readonly #calls: Call[] = [];

  /** Takes in a chunk, and says whether it held a piece of a call. */
  add(chunk: unknown): boolean {
    const fragments = Object(chunk).choices?.[0]?.delta?.tool_calls;
    if (!Array.isArray(fragments)) return false;
    for (const fragment of fragments) this.#extend(Object(fragment));
    return fragments.length > 0;
  }

  /** A package's content, with the calls as they were sent in place of its own. */
  mend(content: LanguageModelV3Content[]): LanguageModelV3Content[] {
    if (this.#calls.length === 0 || this.#calls.some(({ name }) => !name)) return content;
    const theirs = content.filter(isOursToRun);
    const ordered = this.#calls.toSorted((a, b) => (a.index ?? 0) - (b.index ?? 0));
    const calls = ordered.map(({ id, name, input, signature }, position): LanguageModelV3ToolCall => {
      const same = theirs.length === ordered.length ? theirs[position] : theirs.find((call) => call.toolCallId === id);
      const providerMetadata = signature ? { google: { thoughtSignature: signature } } : same?.providerMetadata;
      return { type: "tool-call", toolCallId: id, toolName: name, input, providerMetadata };
    });
    return [...content.filter((part) => !isOursToRun(part)), ...calls];
  }

  #extend({ index, id, function: part, extra_content }: Fragment): void {
    const json = part?.arguments ?? "";
    const input = typeof json === "string" ? json : JSON.stringify(json);
    const piece: Call = { index: index ?? undefined, id: id ?? "", name: part?.name ?? "", input };
    const here = this.#calls.filter((call) => piece.index === undefined || call.index === piece.index);
    let call = here.findLast((call) => id && call.id === id) ?? here.at(-1);
    if (!call || startsAnother(call, piece)) {
      call = { ...piece, input: "" };
      this.#calls.push(call);
    }
    call.id ||= piece.id;
    call.name ||= piece.name;
    call.input += input;
    call.signature ||= extra_content?.google?.thought_signature ?? undefined;
  }
}

const isOursToRun = (part: LanguageModelV3Content): part is LanguageModelV3ToolCall =>
  part.type === "tool-call" && !part.providerExecuted;

/** Some servers repeat the name on every piece, and some give every piece a new id, so neither is enough alone. */
function startsAnother(call: Call, { id, name, input }: Call): boolean {
  const opensArguments = () => input.trimStart().startsWith("{") && parseJson(call.input) !== undefined;
  const hasNewId = Boolean(id && call.id) && id !== call.id;
  if (name && call.name) return hasNewId || name !== call.name || opensArguments();
  return hasNewId && opensArguments();
}
