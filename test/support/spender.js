// A process that starts runs against a provider on loopback, and prints their statuses. Its argument is JSON.
import { agent, createRuntime, model } from "stepwell";

const { store, baseUrl, settings, usd, runs, tenantId } = JSON.parse(process.argv[2]);
const subject = agent({ name: "spender", model: model("small", { baseUrl, apiKey: "one-shared-key", ...settings }) });
const budgets = usd === undefined ? undefined : () => [{ key: "all", usd, per: "month" }];
const runtime = await createRuntime({ store, budgets });
const all = await Promise.all(Array.from({ length: runs }, () => runtime.run(subject, "Hello.", { tenantId })));
console.log(JSON.stringify(all.map(({ status, error }) => error?.message ?? status)));
await runtime.close();
