// What happens between a policy's "ask" and the request: the search for a grant, and the tool's preview.

import { warn } from "../../util/errors.ts";
import { hash } from "../../util/hash.ts";
import { canonical, encode, type Json, type JsonObject, toComparable } from "../../util/json.ts";
import type { Execution } from "../engine/execution.ts";
import type { Preview, Request } from "../journal/events.ts";
import type { Verdict } from "../policy/checks.ts";
import { findGrant, matchedInput } from "../policy/grants.ts";
import { withDefaults } from "../tool/defaults.ts";
import type { Input } from "../tool/input.ts";
import type { ToolEntry } from "../tool/toolset.ts";
import type { PendingCall } from "./call.ts";

/** The fields of a request that take time to work out. */
export type Prepared = Pick<Request, "grantable" | "preview">;

const queues = new WeakMap<Execution, Promise<unknown>>();

/** Prepares a call's request, unless a grant covers the call. Calls take turns, so that requests open in the model's order. */
export function prepareApproval(
  call: PendingCall,
  entry: ToolEntry,
  { input, isGrantable }: Extract<Verdict, { type: "ask" }>,
): Promise<Prepared | "granted"> {
  const { execution } = call.scope;
  const prepare = async () => {
    const grantable = isGrantable ? await grantableOf(call, entry, input) : undefined;
    if (grantable && (await applyGrant(call, grantable.key))) return "granted";
    return { grantable, preview: await previewOf(entry, input.value) };
  };
  const prepared = (queues.get(execution) ?? Promise.resolve()).then(prepare, prepare);
  queues.set(execution, prepared);
  return execution.hold(prepared);
}

/** A tool's preview of a call. If that fails, the approver sees the arguments. */
export async function previewOf({ tool }: ToolEntry, input: unknown): Promise<Preview | undefined> {
  try {
    const { type, text } = (await tool.preview?.(input)) ?? {};
    return type && typeof text === "string" ? { type, text: text.toWellFormed() } : undefined;
  } catch (error) {
    warn(error);
    return undefined;
  }
}

/**
 * What a grant for a call would cover. Its key changes with the agent, the tool's schema, the tool's `grant.scope`, and
 * with what the schema makes of the arguments, such as the file that a link leads to.
 */
async function grantableOf(call: PendingCall, entry: ToolEntry, input: Input): Promise<Request["grantable"]> {
  const { grant } = entry.tool;
  if (grant === false) return undefined;
  const { validator } = entry;
  const [schema, shown] = await Promise.all([validator.json(), withDefaults(validator, input)]);
  // A name that the call lacks, such as a misspelt one, would make the grant cover every call.
  const match = grant?.match?.every((name) => name in matchedInput(shown, undefined)) ? [...grant.match] : undefined;
  const { agent } = call.caller.frame.run;
  const matched = matchedInput(shown, match);
  const parsed = within(encode(input.value, toComparable).value, matched);
  const parts = [agent, entry.name, shapeOf(schema), grant?.scope ?? "", match ?? null, matched, parsed];
  return { key: hash(canonical(parts), 32), match };
}

/** Lets a call run under the thread's grant with a key. False if there is none. */
async function applyGrant(call: PendingCall, key: string): Promise<boolean> {
  const { execution } = call.scope;
  const { store, state } = execution.journal;
  const recorded = call.caller.frame.interceptor?.grantAt?.(call.scope.place(call.key).path);
  const grant = recorded
    ? { id: recorded, by: undefined }
    : await execution.useStore(() => findGrant(store, state.header, key));
  if (!grant) return false;
  call.meta.grantId = grant.id;
  call.approvedBy = grant.by === undefined ? [] : [grant.by];
  return true;
}

/** A schema without its defaults, which may be random. */
export const shapeOf = (schema: JsonObject): Json =>
  JSON.parse(JSON.stringify(schema, (key, value) => (key === "default" ? undefined : value)));

/** A value without the fields that `given` does not have. */
export function within(value: unknown, given: unknown): unknown {
  if (typeof value !== "object" || !value || typeof given !== "object" || !given) return value;
  return Object.fromEntries(Object.entries(given).map(([key, item]) => [key, within(Reflect.get(value, key), item)]));
}
