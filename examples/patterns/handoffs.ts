// stepwell run examples/patterns/handoffs.ts "Is a copy of Dune free in our library?"
import { agent } from "stepwell";
import { handoffs } from "stepwell/patterns";
import { catalogue, reception } from "./staff.ts";

const door = agent({
  name: "door",
  instructions: "You know nothing yourself. Transfer each visitor to the right colleague.",
});

export default handoffs({
  name: "front",
  members: { door, catalogue, reception },
  routes: { catalogue: [], reception: [] },
});
