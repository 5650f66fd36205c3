import type { Middleware } from "../../index.ts";
import { invalidOption } from "../../util/errors.ts";
import { hash } from "../../util/hash.ts";
import { checkOptions } from "../../util/options.ts";
import { escapeRegExp } from "../../util/text.ts";
import { patternCheck } from "./detectors.ts";
import { guard } from "./guard.ts";
import { prompts } from "./prompts.ts";

/** Which tokens must never leave. */
export interface CanaryOptions {
  /** A token that is put in the instructions, to detect when they leak. It must be the same in every process. */
  token?: string;
  /** Tokens that you have planted elsewhere, such as in a private record. */
  planted?: readonly string[];
}

/** Middleware that blocks a reply or a call that holds a canary token, as it is or in base64 or hexadecimal. */
export function canary(options: CanaryOptions = {}): Middleware {
  checkOptions(options, ["token", "planted"], "canary()");
  const { token = `ref${hash("canary", 13)}`, planted = [] } = options;
  const tokens = [token, ...planted];
  if (!tokens.every((token) => typeof token === "string" && /^[\w.@-]{10,64}$/.test(token)))
    throw invalidOption("A canary token must be 10 to 64 letters, digits and _ . @ -.");
  const pattern = new RegExp(tokens.flatMap(encodingsOf).map(escapeRegExp).join("|"), "i");
  const check = patternCheck("canary()", { "canary token": pattern }, { action: "block" });
  return { ...guard({ output: check, calls: check }), name: "canary", instructions: prompts.canary(token) };
}

/** Base64 depends on where in a text the token falls, and its ends on what is around it. */
const encodingsOf = (token: string): string[] => [
  token,
  Buffer.from(token).toString("hex"),
  ...[0, 1, 2].map((skip) => {
    const whole = token.slice(skip, skip + 3 * Math.floor((token.length - skip) / 3));
    return Buffer.from(whole).toString("base64");
  }),
];
