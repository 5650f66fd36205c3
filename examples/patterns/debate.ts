// stepwell run examples/patterns/debate.ts "Should a library charge late fees?"
import { debate, role } from "stepwell/patterns";

const instructions = "Answer in one sentence.";

export default debate({
  name: "fees",
  members: {
    treasurer: role({ role: "Treasurer", goal: "Keep the library solvent.", instructions }),
    teacher: role({ role: "Teacher", goal: "Get every child to read.", instructions }),
  },
  // Leave the judge out to have the members vote.
  judge: role({ role: "Chair", goal: "Reach a fair decision.", instructions }),
});
