// stepwell run examples/patterns/blackboard.ts "Water is dripping on the history shelves."
import { blackboard, role } from "stepwell/patterns";

const instructions = "Write one short sentence.";

export default blackboard({
  name: "incident",
  members: {
    caretaker: role({ role: "Caretaker", goal: "Name the likely cause.", instructions }),
    conservator: role({ role: "Conservator", goal: "Say how to save the books.", instructions }),
    manager: role({ role: "Manager", goal: "Tell the staff what to do, from the findings.", instructions }),
  },
  topics: {
    caretaker: { reads: ["task"], writes: "findings" },
    conservator: { reads: ["task"], writes: "findings" },
    manager: { reads: ["findings"], writes: "orders" },
  },
});
