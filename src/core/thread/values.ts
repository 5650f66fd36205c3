// The values that steps and notes store. All field names here are part of the stored format.
import type { Failure } from "../../util/errors.ts";
import type { Json, JsonObject } from "../../util/json.ts";
import type { ToolOutput } from "../model/messages.ts";
import type { ModelRequest, ToolDefinition } from "../model/model.ts";

/** What is stored with a call's intent and its result. */
export type CallMeta = {
  id: string;
  tool: string;
  risk?: string;
  untrusted?: true | "on-error";
  /** The tool's options of these names. */
  sealed?: true;
  computed?: true;
  undoneByRewind?: true;
  pin?: true;
  /** The arguments that ran are not those that the model wrote. */
  repaired?: true;
  /** Of a background call: the arguments as a person has changed them. */
  edited?: Json;
  /** It is one of the loop's own tools. */
  own?: true;
  /** The fingerprint of a write, under a policy that asks about repeats. */
  print?: string;
  /** The id of the grant under which it runs without a request. */
  grantId?: string;
  /** A person was asked about it because another agent had made it. */
  isRepeat?: true;
  /** A person approved it while an earlier call of the tool, under these names, may have happened. */
  settles?: string[];
  /** The rate limits that it counts against beyond its run, each with its period in milliseconds. */
  rates?: Record<string, number>;
  /** The kind and the name of the agent or workflow that the tool runs. */
  runs?: "agent" | "workflow";
  name?: string;
};

/** The value of a call's step. */
export interface CallResult {
  output?: Json;
  /** What the model reads, if that is not simply the output. */
  shown?: ToolOutput;
  /** The call did not run: this is what an earlier call with the same `once` key returned. */
  repeat?: true;
  /** The tool has marked this result as untrusted. */
  untrusted?: true;
  /** What the agent wrote down with this call. */
  note?: { name: string; text: string; append?: boolean };
  todos?: Todo[];
  /** The id of the background call that it has withdrawn. */
  withdrew?: string;
}

/** What the model gets in place of the result of a call that continues in the background. */
export interface Receipt {
  /** The call's id, and its position in its turn. */
  id: string;
  index: number;
  text: string;
  /** The run that executes it. */
  runId: string;
  waitsFor: WaitsFor;
  /** Its tool is not one for the background: it was moved there while it waited. */
  isMoved?: true;
}

/** What keeps a background call from being reported. */
export type WaitsFor = "approval" | "answer" | "check" | "signal" | "time" | "work" | "report";

/** How a background call stands. */
export interface CallStatus {
  id: string;
  waitsFor: WaitsFor;
  /** The calls about which a person has been asked: itself, and those inside it. */
  asked: { tool: string; input: Json }[];
}

/** How a background call has ended. It has all that a later run has to know, since that run sees no other event of it. */
export interface CallReport {
  id: string;
  tool: string;
  value?: CallResult;
  error?: Failure;
  /** The arguments as the model wrote them, and as they ran if a person changed them. */
  input: Json;
  edited?: Json;
  /** Its result can ground an argument. */
  isEvidence?: true;
  /** What had tainted its run, and that run's shared taint rules. */
  taint?: string;
  rules?: { id: string; except: string[] }[];
  /** The tools with a write in it that may have happened, or that it has made before it failed. */
  unsettled?: string[];
}

/** What an agent learns of its background calls before a turn. */
export interface BackgroundNews {
  reports: CallReport[];
  statuses?: CallStatus[];
  /** The calls that other runs have made in the background, or have made since this run went there. */
  rates?: RatedCall[];
}

/** A call that counts under a rate limit: the key of the limit, the id of the call, and when it began. */
export type RatedCall = [key: string, id: string, at: number];

/** An amount of each limit that counts, which a run hands to the run that reports for it. It is negative if it is handed back. */
export type Grant = Partial<Record<"turns" | "toolCalls" | "tokens" | "usd", number>>;

/** One item of the agent's plan. */
export interface Todo {
  text: string;
  status: "open" | "done" | "cancelled";
}

/** What an agent or a workflow returns. */
export interface Result<Output = Json | undefined> {
  text: string;
  output: Output;
  /** Why the run ended, if not simply by answering. */
  stopReason?: string;
}

/** What `beforeRun` adds to the prompt. */
export interface Briefing {
  recalled?: string;
  pinned?: string;
  untrusted?: boolean;
}

/** What `onInput` made of a user's message: other texts for its parts, or a reason to withhold it. */
export interface ScreenedInput {
  texts?: string[];
  block?: string;
}

/** What `afterTurn` can do. */
export interface AfterTurn {
  notice?: string;
  /** Ends the run with this `stopReason`. `text` replaces the model's last reply. The run has no `output`. */
  stop?: { reason: string; text?: string };
}

/** Tokens and dollars. */
export interface Cost {
  tokens: number;
  usd: number;
}

/** The estimated tokens of each part of a prompt, and its budget, which is absent if there is none. */
export type Breakdown = Record<"instructions" | "tools" | "memory" | "history" | "newest", number> & {
  budget?: number;
};

/** How much is left of one piece of the prompt: UTF-16 units at each end, and files. */
export type Cut = [position: number, part: number, head: number, tail: number, files: number];

/** Sentence number `n` of the user's message at `index` of the transcript. */
export interface Sentence {
  index: number;
  n: number;
  text: string;
  /** A summariser has quoted it as a standing rule, or as a change to one. */
  isRule?: true;
}

/** What stays of the user's messages that are no longer whole, in the order in which it was said. */
export interface Excerpts {
  sentences: Sentence[];
  /** Some distinct sentences did not fit, now or at an earlier compaction. */
  isPartial?: true;
}

/** A compaction. Positions are those of the prompt before it. */
export interface Compaction {
  cuts: Cut[];
  /** The messages before this position are dropped, except the `kept` ones. `pinned` and `summary` replace them. */
  from?: number;
  kept?: number[];
  /** These replace the earlier excerpts. */
  excerpts?: Excerpts;
  pinned?: string;
  summary?: string;
  /** Put near the end. */
  reminder?: string;
}

/** `before` is the tokens that the messages took, and `model` is the summariser. */
export type CompactionMeta = { how: "clear" | "summary" | "drop"; before: number; model?: string };

/** What a summariser is to read. The text itself can be rebuilt from this. */
export interface SummaryInput {
  instructions: string;
  /** The messages before this position. */
  end: number;
  /** The most tokens for all of it, and for the tools' results within it. */
  tokens: number;
  results: number;
}

/** A request as it was sent, with its model by name. */
export type SentRequest = Omit<ModelRequest, "model"> & { model: string };

/** How a request differed from the transcript's. `messages` replace those between `head` and `tail`. */
export type RequestChanges = Partial<Omit<SentRequest, "responseSchema">> & {
  head?: number;
  tail?: number;
  responseSchema?: JsonObject | null;
};

/** What every request of an agent carries beside the messages. */
export interface Setup {
  model: string;
  instructions: string;
  tools: ToolDefinition[];
  responseSchema: JsonObject | null;
}

/** The five parts of an agent. */
export type Block = "model" | "tools" | "instructions" | "memory" | "state";

/** The settings of each block that no request shows. */
export type Config = Record<Exclude<Block, "instructions">, JsonObject>;

/** The note with which a run begins its requests: a hash of each block, and those parts of the setup that are new. */
export interface SetupNote extends Partial<Setup> {
  fingerprint: Record<Block, string>;
  config?: Config;
  /** The model's window, if its server was asked for it. */
  window?: number;
  /** With `instructions`: how many of their first characters are the agent's own. Middleware has added the rest. */
  ownLength?: number;
}

/** The messages that follow a refusal out of the prompt, as indexes of the transcript. */
export interface Withheld {
  from: number;
  /** The first reply that was a refusal. */
  reply: number;
}
