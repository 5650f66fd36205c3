// stepwell run examples/patterns/plan.ts "On which shelf is Dune, and when is the library open on Monday?"
import { planAndExecute } from "stepwell/patterns";
import { findBook, openingHours } from "./library.ts";

export default planAndExecute({
  name: "visit",
  instructions: "You work in a library. Be brief.",
  tools: { find_book: findBook, opening_hours: openingHours },
  depth: 0,
});
