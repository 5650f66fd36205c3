import { scriptedModel } from "../../src/features/testing/index.ts";
import { agent, model } from "../../src/index.ts";
import { emptyStore } from "./stores.ts";
import { world } from "./world.ts";

export const [NOON, MIDNIGHT] = [Date.UTC(2030, 2, 30, 12), Date.UTC(2030, 2, 31)];
export const acme = { tenantId: "acme", userId: "ann" };
export const price = { input: 0, output: 1000 };
export const dollar = { text: "Done.", usage: { inputTokens: 10, outputTokens: 1000 } };

/** An agent whose every request reserves $1, and by default costs as much. */
export function spender(script = () => dollar, options = {}, settings = {}) {
  const provider = scriptedModel(script);
  const priced = model(provider, { price, maxOutputTokens: 1000, ...settings });
  return Object.assign(agent({ name: "spender", model: priced, ...options }), { requests: provider.requests });
}

/** A runtime at noon, on which each tenant has `plan.usd` a day. */
export async function start(usd, options = {}) {
  const [place, plan, errors] = [world(emptyStore(), () => NOON), { usd }, []];
  const budgets = ({ tenantId }) => [{ key: tenantId, usd: plan.usd, per: "day" }];
  const join = (more, how) => place.boot({ budgets, onError: (error) => errors.push(error), ...options, ...more }, how);
  const runtime = await join();
  const used = async (run = acme) => (await runtime.budgets(run))[0].used;
  return { ...place, join, runtime, plan, errors, used };
}
