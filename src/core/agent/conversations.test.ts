// This file also runs behind the strict stand-in of each provider, which refuses a history that its provider would.

import { test } from "vitest";
import { CONVERSATIONS, expectConversation } from "../../../test/support/conversations.ts";

test.each(Object.keys(CONVERSATIONS))(
  "with %s, each result is reported once, every prompt is valid, and every run replays",
  async (name) => {
    const { expectReplays } = await expectConversation(CONVERSATIONS[name]);
    await expectReplays();
  },
);
