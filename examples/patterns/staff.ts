// The members that the examples of teams share.
import { role } from "stepwell/patterns";
import { findBook, openingHours } from "./library.ts";

const instructions = "Use your tool, and answer in one sentence.";

export const catalogue = role({
  role: "Cataloguer",
  goal: "Say where a book is in our library, and whether a copy is free.",
  instructions,
  tools: { find_book: findBook },
});

export const reception = role({
  role: "Receptionist",
  goal: "Say when our library is open.",
  instructions,
  tools: { opening_hours: openingHours },
});
