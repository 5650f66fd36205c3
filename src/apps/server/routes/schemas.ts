// The response schemas for the OpenAPI document. Responses may have more fields.
import { z } from "zod";
import { REQUEST_KINDS } from "../../../core/runtime/inbox.ts";

const [text, number, any] = [z.string(), z.number(), z.unknown().optional()];

export const STATUS = z.enum(["queued", "running", "paused", "done", "failed", "cancelled"]);

export const CALL_OUTCOME = z.enum(["pending", "succeeded", "failed", "in-doubt", "not-run", "repeat"]);

const USAGE = z.looseObject({
  inputTokens: number,
  outputTokens: number,
  cacheReadTokens: number,
  usd: number.nullable(),
});

export const REQUEST = z.looseObject({
  id: text,
  runId: text,
  kind: z.enum(REQUEST_KINDS),
  question: text,
  description: text.optional(),
  approvers: number.optional(),
  role: text.optional(),
  approvals: number.optional(),
  approvedBy: z.array(text).optional(),
  revision: number.optional(),
  path: text,
  tool: text.optional(),
  input: any,
  preview: z.object({ type: z.enum(["diff", "command"]), text }).optional(),
  grantable: z.object({ key: text, match: z.array(text).optional() }).optional(),
  schema: any,
  createdAt: number,
  expiresAt: number.optional(),
});

const COMMON = {
  id: text,
  threadId: text,
  agent: text,
  tenantId: text.optional(),
  userId: text.optional(),
  status: STATUS,
  usage: USAGE,
  reportFor: text.optional().describe("The run whose background calls it reports."),
  schedule: z.looseObject({ id: text, at: number, setBy: text.optional() }).optional(),
  createdAt: number,
  updatedAt: number,
};

export const SUMMARY = z.looseObject({
  ...COMMON,
  title: text,
  outcome: z.enum(["succeeded", "incomplete", "failed"]).optional(),
  displayStatus: z
    .enum([...STATUS.options, "incomplete", "interrupted"])
    .describe("The status as Studio and the command line show it."),
  origin: z.enum(["fork", "eval"]).optional(),
  dropped: z.literal(true).optional(),
});

export const RUN = z.looseObject({
  ...COMMON,
  text,
  output: any,
  requests: z.array(REQUEST),
  signals: z.array(z.looseObject({ name: text, since: number, expiresAt: number.optional() })).optional(),
  background: z.array(z.looseObject({ toolCallId: text, tool: text })).optional(),
  error: z.looseObject({ code: text, message: text }).optional(),
  outcome: z.enum(["succeeded", "incomplete", "failed"]).optional(),
  stopReason: text.optional(),
  wakeAt: number.optional(),
});

export const ERROR = z.object({ error: z.object({ code: text, message: text }) });
