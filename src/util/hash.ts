import { hash as digest } from "node:crypto";

/** The first `length` hexadecimal digits of a text's SHA-256. */
export const hash = (text: string, length = 64): string => digest("sha256", text).slice(0, length);
