// stepwell run examples/patterns/react.ts "On which shelf is Dune?"
import { agent } from "stepwell";
import { react } from "stepwell/patterns";
import { findBook } from "./library.ts";

export default agent({
  name: "librarian",
  model: react("local"),
  instructions: "You work in a library. Look each book up before you answer.",
  tools: { find_book: findBook },
});
