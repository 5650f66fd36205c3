// stepwell run examples/patterns/reflect.ts "Write a slogan for a library."
import { agent } from "stepwell";
import { reflect } from "stepwell/patterns";

export default reflect({
  name: "slogan",
  writer: agent({ name: "writer", instructions: "Reply with only the slogan." }),
  // Leave the critic out to have a model judge.
  critic({ text }) {
    const words = text.split(/\s+/).length;
    return { pass: words <= 4, score: -words, reason: `It has ${words} words. Use 4 at most.` };
  },
});
