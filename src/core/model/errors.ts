import { millisIn } from "../../util/duration.ts";
import { type Failure, messageOf, StepwellError } from "../../util/errors.ts";
import { parseJson } from "../../util/json.ts";
import { blank } from "../../util/secrets.ts";
import { clip } from "../../util/text.ts";

/** A request that failed, classified the same way for every provider. */
export class ModelError extends StepwellError {
  /** Whether the same request may succeed later. */
  readonly retryable: boolean;
  /** How long the provider asked us to wait, in milliseconds. */
  readonly retryAfter: number | undefined;
  /** The request was rejected before any work, so it cost nothing. */
  readonly refused: boolean;

  /** The part of the request that the provider objects to, if it says so. */
  readonly subject: Subject | undefined;
  /** It is journaled, since it decides what the thread's next run leaves out. */
  readonly blames: Failure["blames"];
  /** The provider's own words. */
  readonly detail: string;

  constructor(code: Code, model: string, detail: string, facts: Facts = {}) {
    const [retryable, what, advice] = KINDS[code];
    const wait = facts.retryAfter ? ` It asks for a wait of ${Math.ceil(facts.retryAfter / 1000)} s.` : "";
    const said = clip(detail.replace(/\s+/g, " ").trim(), 500).replace(/\.$/, "");
    super(code, code === "call_rejected" ? said : `${model} ${what} (${said}).${wait} ${advice}`);
    this.retryable = retryable;
    this.retryAfter = facts.retryAfter;
    this.refused = facts.refused ?? false;
    this.subject = facts.subject;
    this.blames = code === "invalid_request" ? facts.blames : undefined;
    this.detail = said;
  }
}

type Facts = Partial<Pick<ModelError, "retryAfter" | "refused" | "subject" | "blames">>;

/** The parts of a request that it can do without. `"link"` is a file given by its address. */
type Subject = "output-limit" | "signature" | "link" | "file";

/** The first that matches counts. */
const SUBJECTS: [Subject, RegExp][] = [
  [
    "output-limit",
    /max_?(completion_|output_?)?tokens|in the completion|(output|maximum) tokens (must be|you requested)/i,
  ],
  ["signature", /signature|thinking.{0,2} block|encrypted.content/i],
  ["link", /download|(fetch|retriev|access|invalid|unsupported).{0,40}\b(url|uri)\b|robots\.txt/i],
  ["file", /\b(image|file|pdf|document|audio|video|media|mime|multi-?modal|vision)(s?\b|_|type)/i],
];
/** A tool's schema can have a property of any name. */
const ABOUT_TOOLS = /schema|\btools[.[]|function_?declarations|response.?mime/i;

/** Vertex keeps its guides on any subject under "docs/multimodal". */
const GUIDE = /(learn more|for more (details|information)|see|refer to)[:,]? https?:\S+/gi;

function subjectOf(detail: string): Subject | undefined {
  const said = detail.replace(GUIDE, "");
  return ABOUT_TOOLS.test(detail) ? undefined : SUBJECTS.find(([, pattern]) => pattern.test(said))?.[0];
}

/** A parameter, a header, the model or the account. */
const ABOUT_SETTINGS =
  /\b(parameters?|request arguments?|headers?|temperature|top_?[pk]|\w+_?penalty|stop_?sequences|seed|logprobs|tool_?choice|parallel_tool_calls|response_?format|(generation|thinking|tool)_?config|reasoning[._]?(effort|summary)|budget_?tokens|thinking[._ ]?(type|budget|level)|service_tier|stream(ing|_options)?|support (tools|thinking)|function calling|model (id|identifier|name)|invalid model|organization|billing|location|region)\b/i;
/** A place in the messages, or a limit that is wrong because of their length. */
const ABOUT_MESSAGES = /\b(messages|contents|input)[.[]\d|\binputs\b|got -\d/i;

/** In doubt it blames nothing, and the next run leaves out whatever may be the cause. */
function blameOf(detail: string, subject: Subject | undefined, param: unknown): Failure["blames"] {
  if (subject === "file" || subject === "link") return "files";
  if (subject === "signature" || ABOUT_MESSAGES.test(detail)) return undefined;
  // OpenAI names the field.
  if (typeof param === "string" && param) return /^(messages|input|prompt)/.test(param) ? undefined : "settings";
  const isSetting = subject === "output-limit" || ABOUT_TOOLS.test(detail) || ABOUT_SETTINGS.test(detail);
  return isSetting ? "settings" : undefined;
}

const LATER = "Resume the run later.";

const KINDS = {
  rate_limited: [true, "is rate limited", LATER],
  overloaded: [true, "is overloaded", LATER],
  provider_error: [true, "had an error", LATER],
  model_timeout: [true, "stopped responding", "Resume the run, or give the model a longer timeout."],
  reply_timeout: [
    false,
    "was still writing its reply",
    "Ask for less at once, or give the model a longer totalTimeout.",
  ],
  stream_cut: [true, "ended its reply unexpectedly", LATER],
  unreachable: [true, "cannot be reached", "Check the address and that the server is running, then resume the run."],
  quota_exceeded: [false, "has no quota left", "Check the account's billing, then resume the run."],
  unauthorized: [false, "has no valid API key", "Set the key, then resume the run."],
  model_not_found: [
    false,
    "was not found",
    "Check the model's name and the server's address, which often ends in /v1.",
  ],
  context_overflow: [false, "cannot hold the prompt", "Shorten the input, or use a model with a larger window."],
  invalid_request: [false, "refused the request", "Check the model's settings, the tools' schemas and the input."],
  refused: [false, "declined to answer", "Reword the request."],
  call_rejected: [false, "", ""],
  model_failed: [false, "failed", "Resume the run once the cause is fixed."],
} as const satisfies Record<string, [retryable: boolean, what: string, advice: string]>;

type Code = keyof typeof KINDS;

const OVERFLOW =
  /context[_ ]length|context (window|size)|(prompt|input) (is )?too long|exceeds? (the )?context limit|too many (input )?tokens|token count.{0,40}exceeds|maximum prompt length/i;
/** OpenAI answers 429 to a request that alone has more tokens than the account may use in a minute. No wait helps. */
const OVER_RATE = /request too large.{0,200}tokens per min/i;
const NO_QUOTA =
  /insufficient_quota|credit balance is too low|reached your .{0,30}usage limits|spend_limit|billing_hard_limit/i;
const FILTERED =
  /content_filter|content_policy_violation|content management policy|"invalid_prompt"|blocked by content filtering/i;
/** llama-server answers 500, and OpenRouter 404, to an image for a model that reads only text. */
const TAKES_NO_FILES =
  /(image|audio) input is not supported|that support (image|file) input|missing data required for image input/i;
/** Gemini asks for a wait of seconds even when the quota is that of the whole day. */
const DAILY_QUOTA = /"quotaId"\s*:\s*"\w*PerDay/;
const NETWORK = /ECONNREFUSED|ENOTFOUND|EAI_AGAIN|EHOSTUNREACH|ENETUNREACH|bad port/;
const BROKEN =
  /ECONNRESET|EPIPE|ETIMEDOUT|UND_ERR|terminated|other side closed|fetch failed|socket hang up|without a finish reason/;

/** The fields that are read from a provider's error. The value can be anything, so each may be missing. */
interface ProviderError {
  name?: string;
  statusCode?: number;
  status_code?: number;
  code?: string | number;
  type?: string;
  param?: unknown;
  data?: ProviderError;
  responseBody?: string;
  responseHeaders?: Record<string, string>;
  isRetryable?: boolean;
  url?: string;
  error?: ProviderError;
  cause?: ProviderError;
  errors?: ProviderError[];
}

/** A shorter key is a placeholder, and may well be part of a word. */
const SHORTEST_KEY = 5;

/**
 * Classifies whatever a provider package threw, or put in its stream. `now` is for a `Retry-After` that is a date. A
 * provider may echo one of the request's `keys`, and the error is stored.
 */
export function classify(error: unknown, model: string, now: number, keys: readonly string[] = []): StepwellError {
  if (error instanceof StepwellError) return error;
  const thrown = (error ?? {}) as ProviderError;
  const {
    name = "",
    statusCode,
    status_code,
    code,
    type,
    responseBody,
    responseHeaders,
    isRetryable,
    url = "",
  } = thrown;
  // A router that has already answered 200 puts the error, with its own status, in the body.
  const body = statusCode === 200 ? (parseJson(responseBody ?? "") as ProviderError | undefined) : undefined;
  const inner = thrown.error ?? body?.error;
  const secrets = keys.filter(({ length }) => length >= SHORTEST_KEY).sort((a, b) => b.length - a.length);
  const detail = blank(messageOf(inner ?? error), secrets);
  const causes = causesOf(thrown);
  const text = clip(`${type} ${code} ${detail} ${responseBody ?? ""}`, 20_000);
  const status = [statusCode, status_code, code, inner?.code].find(isErrorStatus);
  const retryAfter = retryAfterOf(responseHeaders ?? {}, text, now);
  const refused = isErrorStatus(statusCode);
  const subject = subjectOf(clip(detail, 2000));
  const blames = blameOf(clip(detail, 2000), subject, (inner ?? thrown.data?.error)?.param);
  const as = (code: Code) => new ModelError(code, model, detail, { retryAfter, refused, subject, blames });

  if (/LoadAPIKeyError/.test(name)) return new ModelError("unauthorized", model, detail, { refused: true });
  // The message quotes the header, which is most likely the key.
  if (/invalid header value/.test(causes)) {
    return new ModelError("unauthorized", model, "the key or a header has an illegal character", { refused: true });
  }
  if (/tool_use_failed|tool call validation failed|error parsing tool call/i.test(text)) {
    return new ModelError("call_rejected", model, detail);
  }
  const known = status ? byStatus(status, text) : byText(text);
  if (known) return as(known);
  if (/UnsupportedFunctionality|InvalidPrompt|InvalidArgument/.test(name)) {
    return new ModelError("invalid_request", model, detail, { refused: true, subject, blames });
  }
  if (NETWORK.test(causes)) {
    const address = URL.canParse(url) ? ` at ${new URL(url).origin}` : "";
    return new ModelError("unreachable", model, `${NETWORK.exec(causes)}${address}`, { refused: true });
  }
  if (BROKEN.test(causes) || statusCode === 200) return as("stream_cut");
  // An error inside a stream is a plain object, and the request itself was accepted.
  const isTransient = isRetryable ?? (!(error instanceof Error) || /InvalidResponseData|JSONParse/.test(name));
  return as(isTransient ? "provider_error" : "model_failed");
}

const isErrorStatus = (value: unknown): value is number => typeof value === "number" && value >= 400 && value < 600;

/** The status decides. The text only chooses among its meanings, since a 400 may quote anything from the request. */
function byStatus(status: number, text: string): Code {
  if (status === 402 || NO_QUOTA.test(text) || (status === 429 && DAILY_QUOTA.test(text))) return "quota_exceeded";
  if (status === 429) return OVER_RATE.test(text) ? "context_overflow" : "rate_limited";
  if (status === 400 && FILTERED.test(text) && !ABOUT_TOOLS.test(text)) return "refused";
  if (TAKES_NO_FILES.test(text)) return "invalid_request";
  if (status === 401 || status === 403 || /API_KEY_INVALID/.test(text)) return "unauthorized";
  if (status === 503 || status === 529) return "overloaded";
  if (status === 413 || OVERFLOW.test(text)) return "context_overflow";
  if (status === 404) return "model_not_found";
  // Some packages give 500 to any error that opens a stream.
  return status === 408 || status === 409 || status >= 500 ? (byText(text) ?? "provider_error") : "invalid_request";
}

function byText(text: string): Code | undefined {
  if (NO_QUOTA.test(text)) return "quota_exceeded";
  if (/rate_limit|throttlingException/i.test(text)) return "rate_limited";
  if (/overloaded/i.test(text)) return "overloaded";
  if (OVERFLOW.test(text)) return "context_overflow";
  return /invalid_request/.test(text) ? "invalid_request" : undefined;
}

function causesOf(error: ProviderError | undefined, depth = 0): string {
  if (!error || depth > 5) return "";
  const { code, cause, errors } = error;
  return `${code} ${messageOf(error)} ${causesOf(cause ?? errors?.[0], depth + 1)}`;
}

const LARGEST_UNIT = millisIn("day");
const PHRASE =
  /(?:retrydelay"\s*:\s*"|(?:try again|retry) (?:in|after) )((?:\d{1,12}(?:\.\d{1,12})? ?[a-z]{1,12} ?){1,4})/;

/** How long a provider asks us to wait, in whole milliseconds, by a header or else in the body. */
function retryAfterOf(headers: Record<string, string>, body: string, now: number): number | undefined {
  const header = (name: string) =>
    String(Object.entries(headers).find(([key]) => key.toLowerCase() === name)?.[1]).trim();
  const after = header("retry-after");
  const hints = [
    decimal(header("retry-after-ms")),
    decimal(after) * 1000,
    // Date.parse makes a date of nearly anything, such as "-5".
    /\d\d:\d\d:\d\d/.test(after) ? Math.max(0, Date.parse(after) - now) : Number.NaN,
    waitInBody(body),
  ];
  const hint = hints.find(Number.isFinite);
  return hint === undefined ? undefined : Math.round(hint);
}

const decimal = (text: string): number => (/^\d+(\.\d+)?$/.test(text) ? Number(text) : Number.NaN);

function waitInBody(body: string): number {
  const [, phrase = ""] = PHRASE.exec(body.toLowerCase()) ?? [];
  const spans = [...phrase.matchAll(/([\d.]+) ?([a-z]+)/g)].map(([, count, unit = ""]) =>
    millisIn(unit) <= LARGEST_UNIT ? Number(count) * millisIn(unit) : Number.NaN,
  );
  return spans.length > 0 ? spans.reduce((sum, ms) => sum + ms) : Number.NaN;
}
