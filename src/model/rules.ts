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
  /** It speaks OpenAI's chat completions, or may: its streamed calls are joined by us. */
  chatCompletions?: boolean;
  /** What it takes in place of the signature on a reply's first call, where there is none. */
  standInSignature?: string;
  /** A tool that it runs itself, and that its v3 package would send back as a call of ours with no result. */
  garbledInV3?: string;
  /** It caches a prompt only up to the messages that carry these options. */
  cacheMark?: ProviderOptions;
  /** It refuses a user message right after a tool's result. */
  needsBridge?: boolean;
  /** It runs in this process: free, and slow without being stuck. */
  inProcess?: boolean;
}

const DEFAULTS: Rules = { callId: /^[\w-]{1,40}$/, filesInResults: true, outputMode: "tool" };

/** Matched against "<provider> <model id>". Later rows override earlier ones. */
const ROWS: [RegExp, Partial<Rules>][] = [
  [/^\S+\.chat /, { filesInResults: false, chatCompletions: true }],
  // Some open models number their calls as "functions.name:0", and expect to read that back.
  [/^(?!openai\.|azure\.)\S+\.chat (?!\S*(claude|gpt-\d|\bo\d))/, { callId: /^[\w.:-]{1,64}$/ }],
  [/^(openai|azure)\.(chat|responses) (gpt-(4o|4\.|[5-9]|[12]\d)|o\d)/, { outputMode: "native" }],
  // The journal holds the history, so reasoning has to come back whole and not as a reference to their copy.
  [/^\S+\.responses /, { providerOptions: { openai: { store: false } } }],
  [/^azure\.responses /, { providerOptions: { azure: { store: false } } }],
  [/^google/, { garbledInV3: "code_execution" }],
  // An alias such as "gemini-flash-latest" names the newest generation.
  [/^google\S* (models\/)?gemini-(?![12]\b)/, { outputMode: "native" }],
  [
    /^(?!google\.vertex)\S+\.chat (models\/)?gemini-(?![12]\b)/,
    { standInSignature: "skip_thought_signature_validator" },
  ],
  [/^mistral| \S*(mistral|ministral|codestral|devstral|magistral)/, { callId: /^[a-zA-Z0-9]{9}$/, needsBridge: true }],
  [/^\S*anthropic\S* /i, { cacheMark: { anthropic: { cacheControl: { type: "ephemeral" } } } }],
  [/^amazon-bedrock \S*claude/, { cacheMark: { bedrock: { cachePoint: { type: "default" } } } }],
  [/^local /, { outputMode: "native", inProcess: true }],
];

/** The rules for one model. */
export function rulesFor({ provider, modelId }: LanguageModel): Rules {
  const matching = ROWS.filter(([pattern]) => pattern.test(`${provider} ${modelId}`));
  return Object.assign({}, DEFAULTS, ...matching.map(([, rules]) => rules));
}

/** The tag under which a model's opaque data is kept. */
export const originOf = ({ provider, modelId }: LanguageModel): string => `${provider}/${modelId}`;
