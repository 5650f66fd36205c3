// A bank that pays whenever it is asked, and the agents that use it. Its books are a file that all processes append to.
import { appendFileSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as delay } from "node:timers/promises";
import { agent, tool } from "stepwell";
import { scriptedModel } from "stepwell/testing";

/** The lines of one of the files in which processes note what they did. */
export const linesOf = (dir, name) =>
  readFileSync(join(dir, name), { encoding: "utf8", flag: "a+" }).split("\n").filter(Boolean);

/** The payments that a run with this input is to make. */
export const paymentsOf = (order) => ["a", "b", "c"].map((part) => `${order}${part}`);

const latency = () => delay(Math.random() * 10);
const taskOf = ({ prompt }) => prompt.find(({ role }) => role === "user").content[0].text;
const paying = (id) => ({ toolName: "pay", input: { id } });

export function agentsFor(dir) {
  const note = (name, line) => appendFileSync(join(dir, name), `${line}\n`);
  const pay = tool({
    inputSchema: { type: "object", properties: { id: { type: "string" } } },
    async execute({ id }) {
      await latency();
      note("paid", id);
      await latency();
      return "Paid.";
    },
    reconcile({ id }) {
      const isPaid = linesOf(dir, "paid").includes(id);
      note("reconciled", isPaid);
      return isPaid ? { output: "Paid." } : null;
    },
  });
  const once = scriptedModel((request) => (request.turn > 1 ? "Done." : { toolCalls: [paying(taskOf(request))] }));
  const clerk = agent({ name: "clerk", model: once, tools: { pay } });
  const model = scriptedModel(async (request) => {
    await latency();
    const [a, b, c] = paymentsOf(taskOf(request));
    const turns = [[paying(a), { toolName: "clerk", input: { task: b } }], [paying(c)]];
    return request.turn > turns.length ? "Done." : { toolCalls: turns[request.turn - 1] };
  });
  return {
    desk: agent({ name: "desk", model, tools: { pay, clerk: clerk.asTool() } }),
    gated: agent({ name: "gated", model: once, tools: { pay: { ...pay, needsApproval: true } } }),
  };
}
