import type { ProviderOptions } from "./messages.ts";
import type { LanguageModel, OutputMode } from "./model.ts";

/** What a provider demands beyond what its package takes care of. */
export interface Rules {
  /** The call ids that it accepts. */
  callId: RegExp;
  /** Whether a tool's result can hold files. If not, they follow in a user message. */
  filesInResults: boolean;
  outputMode: OutputMode;
  /** Defaults under the user's own options. */
  providerOptions?: ProviderOptions;
  /** It runs in this process: free, and slow without being stuck. */
  inProcess?: boolean;
}

const DEFAULTS: Rules = { callId: /^[\w-]{1,40}$/, filesInResults: true, outputMode: "tool" };

/** Matched against "<provider> <model id>". Later rows override earlier ones. */
const ROWS: [RegExp, Partial<Rules>][] = [
  [/^\S+\.chat /, { filesInResults: false }],
  // Some open models number their calls as "functions.name:0", and expect to read that back.
  [/^(?!openai|azure)\S+\.chat (?!\S*(claude|gpt-[45]))/, { callId: /^[\w.:-]{1,64}$/ }],
  [/^(openai|azure)\.(chat|responses) (gpt|o\d)/, { outputMode: "native" }],
  // The journal holds the history, so reasoning has to come back whole and not as a reference to their copy.
  [/^openai\.responses /, { providerOptions: { openai: { store: false } } }],
  [/^google\S* gemini-([3-9]|\d\d)/, { outputMode: "native" }],
  [/^mistral| \S*(mistral|ministral|codestral|devstral|magistral)/, { callId: /^[a-zA-Z0-9]{9}$/ }],
  [/^local /, { outputMode: "native", inProcess: true }],
];

/** The rules for one model. */
export function rulesFor({ provider, modelId }: LanguageModel): Rules {
  const matching = ROWS.filter(([pattern]) => pattern.test(`${provider} ${modelId}`));
  return Object.assign({}, DEFAULTS, ...matching.map(([, rules]) => rules));
}

/** The tag under which a model's opaque data is kept. */
export const originOf = ({ provider, modelId }: LanguageModel): string => `${provider}/${modelId}`;
