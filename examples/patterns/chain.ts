// stepwell run examples/patterns/chain.ts "The lamp came two weeks late, and its shade is cracked."
import { agent } from "stepwell";
import { chain } from "stepwell/patterns";
import { z } from "zod";

const QUEUES = { damage: "returns", delay: "logistics", other: "support" };

export default chain({
  name: "triage",
  steps: {
    classify: agent({
      instructions: "Name the main problem in a customer's message.",
      outputSchema: z.object({ problem: z.enum(["damage", "delay", "other"]) }),
    }),
    assign: { run: ({ problem }: { problem: keyof typeof QUEUES }) => `Sent to ${QUEUES[problem]}.`, effect: "read" },
  },
});
