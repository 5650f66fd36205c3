/** Created on first use, because that takes some milliseconds. */
let graphemes: Intl.Segmenter | undefined;

/** Cuts text to at most `max` UTF-16 units, ending in an ellipsis, and never inside a character. */
export function clip(text: string, max: number): string {
  if (text.length <= max) return text;
  graphemes ??= new Intl.Segmenter();
  const end = graphemes.segment(text.slice(0, max + 1)).containing(Math.max(0, max - 1))?.index ?? 0;
  return `${text.slice(0, end)}…`;
}

/** The encoding that a byte order mark names, if the bytes start with one. */
export function bomEncoding(bytes: Uint8Array): "utf-8" | "utf-16le" | "utf-16be" | undefined {
  if (bytes[0] === 0xef && bytes[1] === 0xbb && bytes[2] === 0xbf) return "utf-8";
  if (bytes[0] === 0xff && bytes[1] === 0xfe) return "utf-16le";
  return bytes[0] === 0xfe && bytes[1] === 0xff ? "utf-16be" : undefined;
}

/** Decodes UTF-8, or UTF-16 with a byte order mark, and drops the mark. Throws a `TypeError` on invalid bytes. */
export const decodeUtf = (bytes: Uint8Array): string =>
  new TextDecoder(bomEncoding(bytes), { fatal: true }).decode(bytes);

/** Like {@link decodeUtf}, with every line ending turned into `\n`. */
export const decodeText = (bytes: Uint8Array): string => decodeUtf(bytes).replace(/\r\n?/g, "\n");

/** The source of a regular expression that matches exactly `text`. */
export const escapeRegExp = (text: string): string => text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");

/** Whether a value is an http:// or https:// URL. */
export const isHttpUrl = (url: unknown): boolean =>
  typeof url === "string" && /^https?:/i.test(url) && URL.canParse(url);

/** A name without what people vary when they type it: capitals, spaces, hyphens and underscores. */
export const foldName = (name: string): string =>
  name
    .normalize()
    .toLowerCase()
    .replace(/[\s\p{Cf}_-]/gu, "");
