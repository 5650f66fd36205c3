import { readdirSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { expectThreadUsable } from "../support/helpers.ts";
import { historyOf, instructionsOf } from "../support/wire-formats.ts";
import { FOLDER, recordings } from "../support/wire-recordings.ts";
import { callsIn, opensRun, replay } from "../support/wire-replay.ts";

/** The recordings that end in an error: its code, whether it is retried, and the wait that it asks for. */
const FAILURES = {
  "error-anthropic-429-retry-after": { code: "rate_limited", isRetried: true, hint: 47_000 },
  "error-anthropic-529": { code: "overloaded", isRetried: true },
  "error-anthropic-529-mid-loop": { code: "overloaded", isRetried: true },
  "error-anthropic-stream-overloaded": { code: "overloaded", isRetried: true },
  "error-gemini-429": { code: "rate_limited", isRetried: true, hint: 48_940 },
  "error-mistral-429": { code: "rate_limited", isRetried: true },
  "error-openrouter-429": { code: "rate_limited", isRetried: true },
  "error-anthropic-context": { code: "context_overflow" },
  "error-deepseek-context": { code: "context_overflow" },
  "error-ollama-cloud-context": { code: "context_overflow" },
  "error-openai-context": { code: "context_overflow" },
  "error-openrouter-context": { code: "context_overflow" },
};
/** The recordings that get over an error: the retries that this takes, or the words that correct the model. */
const RECOVERIES = {
  "error-xai-503-then-ok": { retries: ["overloaded"] },
  "groq-stream-tool-use-failed": { notice: expect.stringContaining("missing properties: 'name'") },
};

const replayed = new Set();
const textOf = (items) => items.flatMap(({ kind, text }) => (kind === "text" ? [text] : [])).join("");
const retriesOf = (events) => events.filter(({ type }) => type === "retry");

/** What each request has to hold: the user's words, every recorded reply whole and in order, and the results. */
function expectedHistories(recording) {
  const { name, steps } = recording;
  const history = [];
  return steps.map((step, index) => {
    if (opensRun(steps, index)) history.push({ kind: "user", text: step.history.at(-1).text });
    const sent = [...history];
    const results = callsIn(recording).filter((call) => call.step === index);
    history.push(...(step.items ?? []), ...results.map(({ id, result }) => ({ kind: "result", id, text: result })));
    if (!step.items && RECOVERIES[name]?.notice) history.push({ kind: "user", text: RECOVERIES[name].notice });
    return sent;
  });
}

function expectRequests(recording, requests) {
  const { api, instructions } = recording;
  expect(requests).toHaveLength(recording.steps.length);
  for (const [index, expected] of expectedHistories(recording).entries()) {
    const { body } = requests[index];
    const sent = historyOf(api, body);
    // Where the provider gave a call no id, any will do that pairs it with its result.
    const loosened = expected.map((item, at) => ("id" in item && !item.id ? { ...item, id: sent[at]?.id } : item));
    expect(sent, `request ${index + 1}`).toEqual(loosened);
    const ids = (kind) => sent.filter((item) => item.kind === kind).map(({ id }) => id);
    expect(ids("result")).toEqual(ids("call"));
    if (api !== "gemini") expect(new Set(ids("call").filter(Boolean)).size).toBe(ids("call").length);
    expect(instructionsOf(api, body).slice(0, instructions.length)).toBe(instructions);
    if (api === "openai-responses") expect(body.store).toBe(false);
  }
}

function expectCalls(recording, ran) {
  expect(ran).toEqual(callsIn(recording).map(({ name, input }) => ({ name, input })));
}

function expectAnswers({ steps, outputSchema, isStreamed }, { runs, events }) {
  const last = steps.filter((_, index) => index === steps.length - 1 || opensRun(steps, index + 1));
  expect(runs.map(({ status, text, error }) => ({ status, text, error }))).toEqual(
    last.map(({ items }) => ({ status: "done", text: textOf(items) })),
  );
  if (outputSchema) expect(runs[0].output).toEqual(JSON.parse(textOf(last[0].items)));
  const deltas = events.flatMap(({ type, text }) => (type === "text-delta" ? [text] : []));
  expect(deltas.join("")).toBe(isStreamed ? textOf(steps.flatMap(({ items = [] }) => items)) : "");
}

function expectUsage({ steps }, events) {
  const reported = events.filter(({ type, usage }) => type === "usage" && !usage.unreported);
  expect(reported.map(({ usage }) => [usage.inputTokens, usage.outputTokens, usage.cacheReadTokens])).toEqual(
    steps.flatMap(({ usage }) => (usage ? [usage.map((count) => count ?? 0)] : [])),
  );
}

const cases = recordings().flatMap((recording) => recording.packages.map((via) => [recording.name, via, recording]));

describe.each(cases.filter(([name]) => !FAILURES[name]))("%s through %s", (name, via, recording) => {
  test.each([
    ["in one runtime", false],
    ["with a restart before each batch of calls and each message", true],
  ])("%s", async (_, restart) => {
    const played = await replay(recording, via, { restart });
    replayed.add(name);
    expectAnswers(recording, played);
    expectCalls(recording, played.ran);
    expectRequests(recording, played.requests);
    expectUsage(recording, played.events);
    expect(retriesOf(played.events).map(({ error }) => error.code)).toEqual(RECOVERIES[name]?.retries ?? []);
    await expectThreadUsable(played.runtime);
  });
});

describe.each(cases.filter(([name]) => FAILURES[name]))("%s through %s", (name, via, recording) => {
  const { code, isRetried, hint } = FAILURES[name];
  const failures = recording.steps.filter(({ items }) => !items);

  test(`fails as ${code} when no retry is left`, async () => {
    const settings = { retries: failures.length - 1 };
    const { runtime, runs, ran, requests } = await replay(recording, via, { restart: true, settings });
    replayed.add(name);
    expect(runs).toMatchObject([{ status: "failed", error: { code } }]);
    expect(runs[0].error.retryAfter).toBe(hint);
    expectCalls(recording, ran);
    expectRequests(recording, requests);
    await expectThreadUsable(runtime);
  });

  test(isRetried ? "is retried" : "is not retried", async () => {
    const { runtime, runs, events } = await replay(recording, via);
    const retry = { error: { code }, delay: hint ?? expect.any(Number) };
    expect(retriesOf(events)).toMatchObject(isRetried ? failures.map(() => retry) : []);
    expect(runs).toMatchObject([{ status: isRetried ? "cancelled" : "failed" }]);
    await expectThreadUsable(runtime);
  });
});

test("every exchange in the folder was replayed", () => {
  expect(replayed.size).toBe(readdirSync(FOLDER).filter((file) => !file.startsWith("LICENSE")).length);
  expect(replayed.size).toBeGreaterThanOrEqual(48);
});
