import { expect, onTestFinished, test } from "vitest";
import { tempDir } from "../../../../test/support/helpers.ts";
import { desk, serve } from "../../../../test/support/server.ts";
import { sharedStore } from "../../../../test/support/stores.ts";
import { openStore } from "../../../adapters/stores/open.ts";
import { guard, personalData } from "../../../features/guards/index.ts";

const CARDS = ["4242 4242 4242 4242", "4111 1111 1111 1111"];

/** For each protocol: the path, the body and the headers that send a text as the message "m". */
const PROTOCOLS = {
  runs: (input) => ["/v1/runs?wait=true", { input }, { "idempotency-key": "m" }],
  "AI SDK": (text) => ["/v1/chat", { id: "t", messages: [{ id: "m", role: "user", parts: [{ type: "text", text }] }] }],
  "AG-UI": (content) => [
    "/v1/ag-ui/desk",
    { threadId: "t", runId: "r", messages: [{ id: "m", role: "user", content }] },
  ],
  OpenAI: (content) => [
    "/v1/chat/completions",
    { model: "desk", messages: [{ role: "user", content }] },
    { "idempotency-key": "m" },
  ],
  A2A: (text) => [
    "/v1/a2a/desk",
    {
      jsonrpc: "2.0",
      id: 1,
      method: "SendMessage",
      params: { message: { messageId: "m", role: "ROLE_USER", parts: [{ text }] } },
    },
    { "a2a-version": "1.0" },
  ],
};

async function guardedServer() {
  const store = await openStore(sharedStore(tempDir()));
  onTestFinished(() => store.close());
  const { send } = await serve({ store, agents: [desk({}, { middleware: [guard({ input: personalData() })] })] });
  return { store, post: async (...request) => (await send("POST", ...request)).text() };
}

test.each(Object.keys(PROTOCOLS))(
  "%s stores nothing that depends on a redacted card, and knows a repeat",
  async (name) => {
    const headers = [];
    for (const card of CARDS) {
      const { store, post } = await guardedServer();
      for (const _ of ["first", "repeat"]) expect(await post(...PROTOCOLS[name](`Card ${card}`))).toContain("[card]");
      const runs = await store.runs({});
      const events = await store.read(runs[0].id);
      expect(runs).toHaveLength(1);
      expect(JSON.stringify([runs, events])).not.toContain(card);
      headers.push([events[0].key, events[0].inputHash]);
    }
    expect(headers[1]).toEqual(headers[0]);
  },
);

test("a chat message that is edited under its id replaces the last version, and a repeat does not", async () => {
  const { store, post } = await guardedServer();
  for (const verb of ["Charge", "Block", "Block", "Charge"]) await post(...PROTOCOLS["AI SDK"](`${verb} ${CARDS[0]}`));
  const titles = (await store.runs({})).map(({ title, kind }) => title || kind);
  expect(titles).toEqual(["Charge [card]", "rewind", "Block [card]", "rewind", "Charge [card]"]);
});

test("a message without an id is a repeat only if its client says so", async () => {
  const { store, post } = await guardedServer();
  for (const [verb, retries] of [
    ["Charge", "0"],
    ["Charge", "0"],
    ["Charge", "1"],
    ["Block", "1"],
  ]) {
    const [path, body] = PROTOCOLS.OpenAI(`${verb} ${CARDS[0]}`);
    await post(path, body, { "x-stainless-retry-count": retries });
  }
  expect((await store.runs({})).map(({ title }) => title)).toEqual(["Charge [card]", "Charge [card]", "Block [card]"]);
});
