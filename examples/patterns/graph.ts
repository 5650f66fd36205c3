// stepwell run examples/patterns/graph.ts "Tell a reader where to find Dune."
// A state machine that plans, executes and reflects, and then waits for a person.
import { agent } from "stepwell";
import { graph } from "stepwell/patterns";
import { z } from "zod";
import { findBook } from "./library.ts";

const planner = agent({
  name: "planner",
  instructions: "You can look books up. List the one or two steps that the task takes.",
  outputSchema: z.object({ steps: z.array(z.string()).min(1).max(2) }),
});
const worker = agent({ name: "worker", instructions: "Look each book up. Be brief.", tools: { find_book: findBook } });
const critic = agent({
  name: "critic",
  instructions: "Say whether the results complete the task.",
  outputSchema: z.object({ complete: z.boolean() }),
});

export default graph({
  name: "desk",
  state: { task: "", todo: [] as string[], results: [] as string[], plans: 0, complete: false, sent: false },
  reducers: { results: (all, more) => [...all, ...more] },
  input: (task: string) => ({ task }),
  output: ({ sent, results }) => (sent ? results.join("\n") : "Not sent."),
  nodes: {
    async planning({ task, results, plans }, ctx) {
      const { output } = await ctx.run("plan", planner, [task, ...results].join("\n"));
      return { todo: output.steps, plans: plans + 1 };
    },
    async executing({ task, todo: [step, ...todo] }, ctx) {
      const { text } = await ctx.run("work", worker, `${task}\nYour step: ${step}`, { delegated: true });
      return { todo, results: [text] };
    },
    reflecting: async ({ task, results }, ctx) =>
      (await ctx.run("judge", critic, JSON.stringify({ task, results }))).output,
    async waiting({ results }, ctx) {
      return { sent: (await ctx.approve("send", { question: "Send this?", input: { results } })).approved };
    },
  },
  edges: {
    start: "planning",
    planning: "executing",
    executing: {
      to: ["executing", "reflecting"],
      choose: ({ todo }) => (todo.length > 0 ? "executing" : "reflecting"),
    },
    reflecting: {
      to: ["planning", "waiting"],
      choose: ({ complete, plans }) => (complete || plans > 1 ? "waiting" : "planning"),
    },
    waiting: "end",
  },
});
