import { type RunContext, StepwellError, type Tool, type ToolContext, ToolError, tool } from "../../index.ts";
import { clip } from "../../util/text.ts";
import type { MemoryAccess, OwnerOptions } from "./entry.ts";
import { formatEntry, UNTRUSTED } from "./prompts.ts";

const text = { type: "string", minLength: 1, maxLength: 2000 } as const;
const name = { type: "string", minLength: 1, maxLength: 200 } as const;
const keyed = { type: "object", properties: { key: name, text }, required: ["key", "text"] } as const;

/** The name of the tool that saves a fact. */
export const SAVE = "save_memory";
/** The name of the tool that deletes. */
export const FORGET = "forget_memory";

/** The tools of a memory. None takes a user id, because the run determines the user. */
export function toolsFor(memory: MemoryAccess, ownerIn: (ctx: RunContext) => OwnerOptions): Record<string, Tool> {
  const shared = { lock: "memory", upfront: true } as const;
  return {
    [SAVE]: tool({
      description:
        "Save a fact about the user, under a short key that says what it is about. It replaces what that key held.",
      inputSchema: keyed,
      effect: "idempotent",
      undoneByRewind: true,
      ...shared,
      execute: withoutHistory(async ({ key, text }, ctx) => {
        const fields = { ...ownerIn(ctx), key, kind: "semantic" } as const;
        const [old] = await memory.list(fields);
        // Another conversation has changed it since this run began, so the model has to read that first.
        const isUnseen =
          old &&
          old.savedAt > ctx.createdAt &&
          old.threadId !== ctx.threadId &&
          !hasSeen(await ctx.readMessages(), old.text);
        // The refusal would quote it, past the taint rule.
        if (isUnseen && old.untrusted)
          throw new ToolError("That key has changed. Read it with search_memory, and save again.");
        const version = isUnseen ? old.version - 1 : (old?.version ?? 0);
        await memory
          .remember({ ...fields, text, version, threadId: ctx.threadId, untrusted: ctx.tainted, signal: ctx.signal })
          .catch(toToolError);
        return "Saved.";
      }),
    }),
    propose_rule: tool({
      description: "Propose a rule for how you should act from now on, when the user asks for one.",
      inputSchema: keyed,
      effect: "idempotent",
      undoneByRewind: true,
      ...shared,
      execute: withoutHistory(async ({ key, text }, ctx) => {
        await memory
          .remember({
            ...ownerIn(ctx),
            kind: "procedural",
            key,
            text,
            threadId: ctx.threadId,
            untrusted: ctx.tainted,
            signal: ctx.signal,
          })
          .catch(toToolError);
        return "Proposed. It takes effect once a person has reviewed it.";
      }),
    }),
    search_memory: tool({
      description:
        "Search what you remember of the user, from all conversations. A name also finds who and what is related to it.",
      inputSchema: { type: "object", properties: { query: text }, required: ["query"] },
      effect: "read",
      untrusted: (found) => String(found).includes(UNTRUSTED),
      ...shared,
      execute: withoutHistory(async ({ query }, ctx) => {
        const owner = ownerIn(ctx);
        const related =
          query.trim() && query.length <= name.maxLength ? await memory.related({ ...owner, entity: query }) : [];
        const found = [
          ...(await memory.recall({ ...owner, query, limit: 8, signal: ctx.signal })),
          ...related.slice(0, 20),
        ];
        return (
          [...new Set(found.map((entry) => clip(formatEntry(entry), 800)))].join("\n") ||
          "Nothing matches. Try other words."
        );
      }),
    }),
    [FORGET]: tool({
      description: "Delete one entry of your memory by its id, when the user asks for that.",
      inputSchema: { type: "object", properties: { id: name }, required: ["id"] },
      effect: "idempotent",
      ...shared,
      execute: withoutHistory(async ({ id }, ctx) => {
        const owner = ownerIn(ctx);
        const [entry] = await memory.list({ ...owner, id });
        if (!entry) throw new ToolError("There is no entry with that id. Find the id with search_memory.");
        if (entry.kind === "procedural" && !entry.pending)
          throw new ToolError("That is an approved rule, which only a person can remove.");
        await memory.forget({ ...owner, id });
        return "Forgotten. Search for other entries that say the same.";
      }),
    }),
  };
}

/**
 * Gives `execute` a context without `messages`. A tool that passes on its whole context, as these do to `ownerIn`, would
 * make the thread's history load.
 */
function withoutHistory<Input>(
  execute: (
    input: Input,
    ctx: RunContext & Pick<ToolContext, "signal" | "tainted" | "readMessages">,
  ) => Promise<string>,
): (input: Input, ctx: ToolContext) => Promise<string> {
  return (
    input,
    { runId, agent, agentPath, threadId, tenantId, userId, createdAt, data, deps, signal, tainted, readMessages },
  ) =>
    execute(input, {
      runId,
      agent,
      agentPath,
      threadId,
      tenantId,
      userId,
      createdAt,
      data,
      deps,
      signal,
      tainted,
      readMessages,
    });
}

const hasSeen = (messages: unknown, text: string) =>
  JSON.stringify(messages).includes(JSON.stringify(text).slice(1, -1));

function toToolError(error: unknown): never {
  if (!(error instanceof StepwellError) || error.code.startsWith("store")) throw error;
  throw new ToolError(
    error.code === "memory_conflict" ? `${error.message} Take that into account, and save again.` : error.message,
  );
}
