import { agent, ToolError, tool } from "stepwell";
import { z } from "zod";

const orders = new Map([
  ["A-1001", { item: "desk lamp", status: "shipped", arrives: "Friday" }],
  ["A-1002", { item: "oak shelf", status: "packing", arrives: "next week" }],
]);

const getOrder = tool({
  description: "Look up one order by its id.",
  inputSchema: z.object({ orderId: z.string() }),
  // A read is safe to repeat after a crash. A tool that does not say so counts as a write.
  effect: "read",
  execute({ orderId }) {
    const order = orders.get(orderId);
    if (!order) throw new ToolError("There is no such order. Ask the customer to check the id.");
    return order;
  },
});

// With no `model`, this uses the provider whose key is in the environment, or else the local model.
export default agent({
  name: "helper",
  instructions: { file: new URL("./prompt.md", import.meta.url) },
  tools: { get_order: getOrder },
  limits: { turns: 10 },
});
