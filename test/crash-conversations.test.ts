import { join } from "node:path";
import { expect, test } from "vitest";
import { MemoryStore } from "../src/adapters/stores/memory.ts";
import { SqliteStore } from "../src/adapters/stores/sqlite.ts";
import { CONVERSATIONS, expectConversation } from "./support/conversations.ts";
import { tempDir } from "./support/helpers.ts";

/** The runs are replayed after one crash in this many. */
const REPLAY_EVERY = Number(process.env.REPLAY_EVERY ?? 25);

async function expectSameAfterEveryCrash(conversation, openStore = () => undefined) {
  const { total } = await expectConversation(conversation, -1, await openStore());
  expect(total).toBeGreaterThan(30);
  for (let moment = 0; moment < total; moment++) {
    const { expectReplays } = await expectConversation(conversation, moment, await openStore());
    if (moment % REPLAY_EVERY === 0) await expectReplays();
  }
}

test.each(Object.keys(CONVERSATIONS))(
  "a conversation with %s ends as it would have, if its process is killed before or after any write",
  (name) => expectSameAfterEveryCrash(CONVERSATIONS[name]),
  600_000,
);

test("and so does one on SQLite", async () => {
  const [dir, stores] = [tempDir(), []];
  await expectSameAfterEveryCrash(CONVERSATIONS["a signal that is sent twice"], async () => {
    await stores.at(-1)?.close();
    stores.push(await SqliteStore.open(join(dir, `${stores.length}.db`)));
    return stores.at(-1);
  });
  await stores.at(-1).close();
}, 600_000);

test("each ends in the same way if every checkpoint is lost", async () => {
  for (const conversation of Object.values(CONVERSATIONS))
    await expectConversation(conversation, -1, Object.assign(new MemoryStore(), { checkpoint: async () => undefined }));
});
