import { defineTool } from "eve/tools";
import { z } from "zod";

export default defineTool({
  description: "Works.",
  inputSchema: z.object({ n: z.int() }),
  execute: ({ n }) => globalThis.bench.work(n),
});
