// stepwell run examples/patterns/map.ts '["Works like a dream.", "It broke in a day."]'
import { agent } from "stepwell";
import { map } from "stepwell/patterns";
import { z } from "zod";

export default map({
  name: "moods",
  each: agent({ instructions: "Say whether a review is good or bad.", outputSchema: z.enum(["good", "bad"]) }),
});
