// Pure helpers, and all that the patterns take from inside the package. For the rest they use its public entry.
export { checkOptions, withPrompts } from "../agent/checks.ts";
export { adopting } from "../agent/frame.ts";
export { invalidOption, withoutAdvice } from "../journal/errors.ts";
export { asText, isObject, parseJson } from "../journal/json.ts";
export { clip } from "../journal/text.ts";
export type { Parsed } from "../tool/infer.ts";
export { didYouMean } from "../tool/suggest.ts";
