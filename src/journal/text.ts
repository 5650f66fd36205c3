import { hash as digest } from "node:crypto";

/** The first one takes some milliseconds to make. */
let graphemes: Intl.Segmenter | undefined;

/** Cuts text to at most `max` UTF-16 units, ending in an ellipsis, and never inside a character. */
export function clip(text: string, max: number): string {
  if (text.length <= max) return text;
  graphemes ??= new Intl.Segmenter();
  const end = graphemes.segment(text.slice(0, max + 1)).containing(Math.max(0, max - 1))?.index ?? 0;
  return `${text.slice(0, end)}…`;
}

/** Decodes a text file as editors save it: UTF-8 or, by its byte order mark, UTF-16. Lines end in `\n`. */
export function decodeText(bytes: Uint8Array): string {
  return new TextDecoder(encodingOf(bytes), { fatal: true }).decode(bytes).replace(/\r\n?/g, "\n");
}

/** The encoding that a file's byte order mark names, else UTF-8. */
export function encodingOf(bytes: Uint8Array): "utf-8" | "utf-16le" | "utf-16be" {
  if (bytes[0] === 0xff && bytes[1] === 0xfe) return "utf-16le";
  return bytes[0] === 0xfe && bytes[1] === 0xff ? "utf-16be" : "utf-8";
}

/** The first `length` hexadecimal digits of a text's SHA-256. */
export const hash = (text: string, length = 64): string => digest("sha256", text).slice(0, length);

/** The source of a regular expression that matches exactly `text`. */
export const escapeRegExp = (text: string): string => text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");

/** Whether a value is an http:// or https:// URL. */
export const isHttpUrl = (url: unknown): boolean =>
  typeof url === "string" && /^https?:/i.test(url) && URL.canParse(url);
