// This runs in Studio too.

import { parseJson } from "../../util/json.ts";
import type { Request } from "../journal/events.ts";

/** What a person has typed, as the answer to a question that may want another type. */
export function answerTo({ schema }: Request, text: string): unknown {
  const bare = text.trim().replace(/[.!]$/, "").toLowerCase();
  if (schema?.type === "boolean" && /^(y|yes|true|n|no|false)$/.test(bare)) return /^[yt]/.test(bare);
  const choices = Array.isArray(schema?.enum) && !schema.enum.includes(text) ? schema.enum : [];
  const alike = choices.filter((choice) => typeof choice === "string" && choice.toLowerCase() === bare);
  if (alike.length === 1) return alike[0];
  return !schema || schema.type === "string" ? text : (parseJson(text) ?? text);
}
