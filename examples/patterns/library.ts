// The tools that these examples share.
import { ToolError, tool } from "stepwell";
import { z } from "zod";

const BOOKS = [
  { title: "Dune", author: "Frank Herbert", shelf: "S-4", copies: 2 },
  { title: "Emma", author: "Jane Austen", shelf: "C-1", copies: 0 },
];

export const findBook = tool({
  description: "Find a book in the library by its title: its author, shelf and free copies.",
  inputSchema: z.object({ title: z.string() }),
  effect: "read",
  execute({ title }) {
    const book = BOOKS.find((book) => title.toLowerCase().includes(book.title.toLowerCase()));
    if (book) return book;
    throw new ToolError(`There is no book "${title}".`);
  },
});

export const openingHours = tool({
  description: "Get the library's opening hours on a day of the week.",
  inputSchema: z.object({ day: z.string() }),
  effect: "read",
  execute: ({ day }) => (/sun/i.test(day) ? `Closed on ${day}.` : `Open from 9:00 to 18:00 on ${day}.`),
});
