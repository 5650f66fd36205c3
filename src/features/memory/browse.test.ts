import { expect, onTestFinished, test } from "vitest";
import { ownStore } from "../../../test/support/stores.ts";
import { workflow } from "../../index.ts";
import { openMemory } from "./index.ts";

test("browse() reaches other tenants only when it is told to", async () => {
  const memory = await openMemory({ store: ownStore() });
  onTestFinished(() => memory.close());
  for (const tenantId of ["acme", "globex", null])
    await memory.remember({ tenantId, userId: "ann", text: `Of ${tenantId}.` });
  const texts = async (options) => (await memory.browse(options)).map(({ text }) => text);

  const inRun = workflow({ run: (_, ctx) => ctx.step("list", () => texts({ userId: "ann" }), { effect: "read" }) });
  expect((await inRun.run(null, { tenantId: "acme" })).output).toEqual(["Of acme."]);
  expect(await texts()).toEqual(["Of null."]);
  expect(await texts({ allTenants: true })).toEqual(["Of null.", "Of globex.", "Of acme."]);
  expect(await texts({ allTenants: true, tenantId: "globex" })).toEqual(["Of globex."]);
});
