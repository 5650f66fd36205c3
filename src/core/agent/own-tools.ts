import { ToolError } from "../../util/errors.ts";
import type { JsonObject } from "../../util/json.ts";
import type { Frame } from "../call/definition.ts";
import type { TokenEstimator } from "../context/estimator.ts";
import { WRITE_NOTE } from "../context/fit.ts";
import type { StoredHistory } from "../context/stored.ts";
import { readStored, searchStored } from "../context/stored.ts";
import type { ToolDefinition } from "../model/model.ts";
import { tokensIn } from "../thread/tokens.ts";
import type { Transcript } from "../thread/transcript.ts";
import { SCRATCHPAD } from "../thread/transcript.ts";
import type { CallResult, Todo } from "../thread/values.ts";
import type { Catalogue } from "../tool/catalogue.ts";
import { describeTool } from "../tool/toolset.ts";

/** What the loop's own tools use of the agent that is running. */
export interface OwnToolHost {
  transcript: Transcript;
  frame: Pick<Frame, "loader">;
  agent: { catalogue: Catalogue | undefined };
  prepare(): Promise<{ estimator: TokenEstimator; hidden: ToolDefinition[] }>;
}

/** A tool of the loop's own. It touches nothing but the run, so no policy, limit or middleware applies to it. */
export interface OwnTool {
  description: string;
  inputSchema: JsonObject;
  /** The tools for background calls have none. They are steps, in `background-tools.ts`. */
  // biome-ignore lint/suspicious/noExplicitAny: it has passed the schema beside it
  run?(input: any, self: OwnToolHost, tokens: number): CallResult | Promise<CallResult>;
}

export const USE_TOOL = "use_tool";
/** The tools that read what is no longer in the prompt. */
export const READERS = ["read_stored", "search_stored"];

/** The tools with which an agent manages its background calls. */
export const BACKGROUND_TOOLS = {
  list: "list_background_calls",
  wait: "wait_for_background_call",
  cancel: "cancel_background_call",
};

const NOTES = { count: 100, characters: 200_000 };
const FOUND = 5;
const text = { type: "string" };
const object = (properties: JsonObject, ...required: string[]) => ({ type: "object", properties, required });

/** By name. `tokens` is how long a result may be. */
export const OWN_TOOLS: Record<string, OwnTool> = {
  read_stored: {
    description: "Read a stored result, message or note by its handle, from a character on.",
    inputSchema: object({ handle: text, from: { type: "integer", minimum: 0 } }, "handle"),
    async run({ handle, from = 0 }, self, tokens) {
      const shown = readStored(await historyOf(self), handle, from, tokens, READERS);
      await self.frame.loader.files(shown);
      return { shown };
    },
  },
  search_stored: {
    description: "Search this conversation's full history, or one handle, for what has been left out of it.",
    inputSchema: object({ query: text, handle: text }, "query"),
    run: async (input, self, tokens) => ({ output: searchStored(await historyOf(self), input, tokens, READERS) }),
  },
  [WRITE_NOTE]: {
    description:
      "In a long task, save what you must not forget. Without a name it is the scratchpad, which always stays in view.",
    inputSchema: object({ text, name: text, append: { type: "boolean" } }, "text"),
    async run({ text, name, append }, self) {
      const note = { name: name || SCRATCHPAD, text, append };
      const { notes } = self.transcript;
      const whole = (append ? (notes.get(note.name) ?? "") : "") + text;
      const most = Math.floor(Math.min(2000, (await self.prepare()).estimator.measure().room / 5));
      if (note.name.length > 60 || /^(result|message)-\d/.test(note.name))
        throw new ToolError("Not saved. Choose another, short name.");
      if (note.name === SCRATCHPAD && tokensIn(whole, most) > most)
        throw new ToolError(
          `Not saved: the scratchpad holds about ${3 * most} characters. Shorten it, or give the note a name.`,
        );
      if (whole.length > NOTES.characters || (notes.size >= NOTES.count && !notes.has(note.name)))
        throw new ToolError(
          `Not saved: there can be ${NOTES.count} notes of ${NOTES.characters} characters. Empty text deletes one.`,
        );
      return { output: `Saved as "${note.name}".`, note };
    },
  },
  set_todos: {
    description: "Replace your to-do list. Keep it up to date in a task of several steps.",
    inputSchema: object(
      {
        todos: {
          type: "array",
          maxItems: 50,
          items: object({ text, status: { type: "string", enum: ["open", "done", "cancelled"] } }, "text", "status"),
        },
      },
      "todos",
    ),
    run: ({ todos }: { todos: Todo[] }) => ({
      output: `${todos.filter(({ status }) => status === "open").length} open.`,
      todos,
    }),
  },
  [BACKGROUND_TOOLS.list]: {
    description: "List your calls that are pending in the background, and what each waits for.",
    inputSchema: object({}),
  },
  [BACKGROUND_TOOLS.wait]: {
    description: "Wait for a pending background call, if you cannot answer without its result.",
    inputSchema: object({ id: text }, "id"),
  },
  [BACKGROUND_TOOLS.cancel]: {
    description:
      "Cancel a pending call, so that it never happens. Only for when the user says that they do not want it.",
    inputSchema: object({ id: text }, "id"),
  },
  find_tools: {
    description: `You have many more tools than are listed. Search them by what you need to do, then call one with ${USE_TOOL}.`,
    inputSchema: object({ query: text }, "query"),
    async run({ query }, self, tokens) {
      const found = ((await self.agent.catalogue?.search((await self.prepare()).hidden, query, FOUND)) ?? []).map(
        describeTool,
      );
      while (found.length > 1 && tokensIn(found.join("\n")) > tokens) found.pop();
      return { output: found.join("\n") || "No tool matches. Try other words." };
    },
  },
  [USE_TOOL]: {
    description: "Call a tool that find_tools has shown, with input that fits its inputSchema.",
    inputSchema: object({ name: text, input: { type: "object", additionalProperties: true } }, "name", "input"),
    // A well-formed call has become one of the tool that it names before it gets here.
    run: ({ name }) => Promise.reject(new ToolError(`Call ${name} directly.`)),
  },
};

async function historyOf({ transcript, frame }: OwnToolHost): Promise<StoredHistory> {
  return {
    messages: (await frame.loader.load("history", transcript)).history,
    notes: transcript.notes,
    request: transcript.request?.index,
  };
}

/** What the model is told of one of them. */
export function ownDefinition(name: string): ToolDefinition {
  const { description, inputSchema } = OWN_TOOLS[name] as OwnTool;
  return { type: "function", name, description, inputSchema };
}
