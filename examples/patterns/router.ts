// stepwell run examples/patterns/router.ts "What is the capital of Australia? Reply with one word."
import { agent, model } from "stepwell";
import { router } from "stepwell/patterns";

export default agent({
  name: "quiz",
  // 135 million parameters, against the large model's 3 billion.
  model: model("local/hf:HuggingFaceTB/SmolLM2-135M-Instruct", { maxOutputTokens: 40 }),
  middleware: [
    router({
      large: "local",
      check: ({ content }) => content.every((part) => part.type !== "text" || /^\S+$/.test(part.text.trim())),
    }),
  ],
});
