import { type Json, toJson } from "../journal/json.ts";
import type { Message } from "../model/messages.ts";
import type { ModelRequest } from "../model/request.ts";
import type { Transcript } from "./transcript.ts";

/** A request as it was sent, with its model by name. */
export type SentRequest = Omit<ModelRequest, "model"> & { model: string };

/** How a request differed from the one that the transcript gives. `messages` replace those between `head` and `tail`. */
type Differences = Partial<Omit<SentRequest, "responseSchema">> & {
  head?: number;
  tail?: number;
  responseSchema?: Json;
};

/** What has to be journaled for a changed request to be rebuilt. Nothing, if it was not changed. */
export function differences(usual: ModelRequest, sent: ModelRequest): Json | undefined {
  if (sent === usual) return undefined;
  const found: Differences = {};
  if (sent.model.name !== usual.model.name) found.model = sent.model.name;
  for (const key of ["instructions", "tools", "toolChoice", "responseSchema"] as const) {
    if (sent[key] !== usual[key] && JSON.stringify(sent[key]) !== JSON.stringify(usual[key]))
      Object.assign(found, { [key]: sent[key] ?? null });
  }
  const [before, after] = [usual.messages, sent.messages];
  const shortest = Math.min(before.length, after.length);
  let [head, tail] = [0, 0];
  while (head < shortest && before[head] === after[head]) head++;
  while (head + tail < shortest && before.at(-1 - tail) === after.at(-1 - tail)) tail++;
  if (head < Math.max(before.length, after.length))
    Object.assign(found, { head, tail, messages: after.slice(head, after.length - tail) });
  return Object.keys(found).length > 0 ? toJson(found) : undefined;
}

/** The request for a turn that a transcript gives at this moment. */
export function usualRequest({ setup, prompt }: Transcript): SentRequest {
  const { model = "", instructions = "", tools = [], responseSchema } = setup;
  return { model, instructions, tools, messages: [...prompt.messages], responseSchema: responseSchema ?? undefined };
}

/** A request with the differences that were journaled for it. */
export function rebuild(usual: SentRequest, journaled: unknown): SentRequest {
  const {
    head = usual.messages.length,
    tail = 0,
    messages = [],
    responseSchema = usual.responseSchema,
    ...changes
  } = journaled as Differences;
  const all: Message[] = [
    ...usual.messages.slice(0, head),
    ...messages,
    ...usual.messages.slice(usual.messages.length - tail),
  ];
  return {
    ...usual,
    ...changes,
    messages: all,
    responseSchema: (responseSchema ?? undefined) as SentRequest["responseSchema"],
  };
}
