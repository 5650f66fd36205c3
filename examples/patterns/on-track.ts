// stepwell run examples/patterns/on-track.ts "Who wrote the book on shelf S-4? It is either Emma or Dune."
import { agent } from "stepwell";
import { onTrack } from "stepwell/patterns";
import { findBook } from "./library.ts";

export default agent({
  name: "librarian",
  instructions: "You work in a library. Look each book up before you answer.",
  tools: { find_book: findBook },
  middleware: [onTrack({ every: 1 })],
});
