// stepwell run examples/patterns/pipeline.ts "Announce that the library is closed on Monday."
import { pipeline, role } from "stepwell/patterns";

export default pipeline({
  name: "notice",
  members: {
    writer: role({ role: "Writer", goal: "Write the notice in one friendly sentence." }),
    translator: role({ role: "Translator", goal: "Put the writer's notice into French. Reply with only that." }),
  },
  validate: ({ text }) => text.length <= 200 || "Keep it under 200 characters.",
});
