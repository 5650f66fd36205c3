// One process of the reference application, on the stand-in provider. The argument is its options, as JSON.
import { createJiti } from "jiti";
import { model } from "stepwell";
import { temporal } from "stepwell/temporal";
import { becomeOwnMachine } from "../support/own-machine.js";
import { MODEL, SHOPS } from "./world.js";

const { temporal: address, baseUrl, ...options } = JSON.parse(process.argv[2]);
if (address) becomeOwnMachine();

// The worst moment for a crash is too short to hit from outside: the bank has the transfer, and the journal does not.
let diesInTransfer = false;
const send = globalThis.fetch;
globalThis.fetch = async (url, init) => {
  const response = await send(url, init);
  if (diesInTransfer && String(url).endsWith("/transfers"))
    await new Promise(() =>
      process.send({ dyingIn: JSON.parse(init.body) }, () => process.kill(process.pid, "SIGKILL")),
    );
  return response;
};

process.on("disconnect", () => process.kill(process.pid, "SIGKILL"));
process.on("message", (message) => {
  if (message === "measure") {
    globalThis.gc();
    process.send({ memory: process.memoryUsage() });
  } else diesInTransfer = message.diesInTransfer;
});
process.channel.unref();

const models = new Map(SHOPS.map(({ id }) => [id, model("desk", { ...MODEL, baseUrl, apiKey: id })]));
const { startDesk } = await createJiti(import.meta.url).import("../../examples/reference-app/desk.ts");
await startDesk({
  ...options,
  shops: SHOPS,
  bankDelaySeconds: 2,
  model: ({ tenantId }) => models.get(tenantId),
  scheduler: address && temporal({ address }),
});
process.send({ isReady: true });
