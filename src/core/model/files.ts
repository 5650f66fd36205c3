// Brings a prompt's files into a form that the provider takes, and puts a note in the place of any that it would refuse.

import type { LanguageModelV3 } from "@ai-sdk/provider";
import { messageOf } from "../../util/errors.ts";
import { endpointOf } from "./endpoint.ts";
import { ModelError } from "./errors.ts";
import { asTextPart, sniffType } from "./media-types.ts";
import { type FilePart, filesOf, isUrl, type Message, mapFiles, type TextPart } from "./messages.ts";

/** What a provider takes. Bytes are counted in base64, and pixels along the longer side. */
export interface FileRules {
  types?: RegExp;
  /** The most for one image. */
  pixels?: number;
  imageBytes?: number;
  /** With more images than this, each may have fewer pixels. */
  many?: { images: number; pixels: number };
  /** The most in one request. */
  images?: number;
  bytes?: number;
  /** It fetches an image from any address. */
  linksImages?: boolean;
}

/** A file as it can be sent, or why it cannot. */
type Fitted = { part: TextPart | FilePart; pixels?: number; problem?: undefined } | { problem: string };

/** Old files are left out so many at a time, since each such change loses the provider's cache. */
const OMIT_STEP = 10;
/** The most that is fetched for one conversation's prompt, and the milliseconds for each file. */
const DOWNLOADS = { bytes: 50 * 2 ** 20, timeout: 30_000 };

const TOO_MANY = "the request has more files than the model takes at once";
const noteFor = ({ mediaType, filename }: FilePart, problem: string) =>
  `${filename ? `The file ${filename}` : "A file"} of type ${mediaType} is left out, because ${problem}`;

/** Fits the files of one conversation's requests to one model. */
export class FileFitter {
  readonly #provider: LanguageModelV3;
  readonly #name: string;
  readonly #rules: FileRules | undefined;
  readonly #files = new WeakMap<FilePart, Fitted>();
  /** A message that is fitted as before stays the same object, so that it is not encoded again. */
  readonly #messages = new WeakMap<Message, { omitted: string; message: Message }>();
  /** The messages at the start of the last prompt that have no files, so that only new messages are searched. */
  readonly #plain: Message[] = [];
  #downloaded = 0;

  constructor(provider: LanguageModelV3, name: string, rules: FileRules | undefined) {
    this.#provider = provider;
    this.#name = name;
    this.#rules = rules;
  }

  hasFiles(messages: readonly Message[]): boolean {
    const plain = this.#plain;
    let index = 0;
    while (index < plain.length && plain[index] === messages[index]) index++;
    plain.length = index;
    for (; index < messages.length; index++) {
      if (filesOf(messages[index] as Message).length > 0) return true;
      plain.push(messages[index] as Message);
    }
    return false;
  }

  /** Throws if a file of the user's that no model has read cannot be sent, since an answer without it would be wrong. */
  async fit(
    messages: readonly Message[],
    signal: AbortSignal,
    warn: (text: string) => void,
  ): Promise<readonly Message[]> {
    const files = messages.map(filesOf);
    const all: Fitted[] = [];
    // The newest come first, so that a long thread's old links cannot use up what may be fetched.
    for (const file of files.flat().reverse()) {
      const fitted = this.#files.get(file) ?? (await this.#fitFile(file, signal));
      this.#files.set(file, fitted);
      all.unshift(fitted);
    }
    const lastReply = messages.findLastIndex(({ role }) => role === "assistant");
    const toOmit = chooseOmitted(all, files.findLast(({ length }) => length > 0)?.length ?? 0, this.#rules ?? {});
    return messages.map((message, position) => {
      const count = files[position]?.length;
      if (!count) return message;
      const [omitted, known] = [toOmit.splice(0, count), this.#messages.get(message)];
      if (known?.omitted === omitted.join()) return known.message;
      let index = 0;
      const fitted = mapFiles(message, (file) => {
        const found = omitted[index++] ? { problem: TOO_MANY } : (this.#files.get(file) as Fitted);
        if (found.problem === undefined) return found.part;
        if (position > lastReply && message.role === "user")
          throw new ModelError("invalid_request", this.#name, cannotSend(file, found.problem), {
            refused: true,
            blames: "files",
          });
        if (position > lastReply || omitted.includes(true)) warn(`${noteFor(file, found.problem)}.`);
        return { type: "text", text: `(${noteFor(file, found.problem)}.)` };
      });
      this.#messages.set(message, { omitted: omitted.join(), message: fitted });
      return fitted;
    });
  }

  async #fitFile(given: FilePart, signal: AbortSignal): Promise<Fitted> {
    const { types, pixels: mostPixels, imageBytes = Infinity } = this.#rules ?? {};
    let file = given;
    try {
      if (await this.#needsDownload(file)) file = await this.#download(file, signal);
      const text = asTextPart(file);
      if (text) return { part: text };
    } catch (error) {
      signal.throwIfAborted();
      return { problem: `it cannot be read: ${messageOf(error).replace(/\.$/, "")}` };
    }
    if (isUrl(file.data)) return { part: file };
    // Browsers and servers go by a file's name, and Claude refuses a type that is not that of the bytes.
    const mediaType = sniffType(file.data) ?? file.mediaType.toLowerCase().replace(/\s*;.*/, "");
    if (types && !types.test(mediaType)) return { problem: `the model does not take ${mediaType}` };
    const part = { ...file, mediaType };
    if (!isImage(part) || !mostPixels) return { part };
    if (file.data.length > imageBytes)
      return { problem: `it has more than the ${((0.75 * imageBytes) / 2 ** 20).toFixed(2)} MB that the model takes` };
    const { imageDimensionsFromData } = await import("image-dimensions");
    const { width = 0, height = 0 } = imageDimensionsFromData(new Uint8Array(Buffer.from(file.data, "base64"))) ?? {};
    const pixels = Math.max(width, height);
    if (pixels <= mostPixels) return { part, pixels };
    return { problem: `it has ${width} × ${height} pixels, and the model takes at most ${mostPixels} on a side` };
  }

  /** Whether a file is at a web address that the provider would not fetch. Nothing is assumed of an unknown provider. */
  async #needsDownload(file: FilePart): Promise<boolean> {
    const { data: url, mediaType } = file;
    if (!this.#rules || !/^https?:/i.test(url) || (this.#rules.linksImages && isImage(file))) return false;
    const { isUrlSupported } = await import("@ai-sdk/provider-utils");
    return !isUrlSupported({ url, mediaType, supportedUrls: (await this.#provider.supportedUrls) ?? {} });
  }

  /** The address may come from an end user, so it must be public, as for `fetch_page`. */
  async #download(file: FilePart, stop: AbortSignal): Promise<FilePart> {
    const { download } = await import("../../util/http/download.ts");
    const { portOf } = await import("../../util/http/address.ts");
    // An image from the model's own server goes nowhere but back to it.
    const own = isImage(file) ? endpointOf(this.#provider)?.url : undefined;
    const { bytes, isCut } = await download(file.data, {
      allow: own ? [`${own.hostname}:${portOf(own)}`] : [],
      maxBytes: DOWNLOADS.bytes - this.#downloaded,
      signal: AbortSignal.any([stop, AbortSignal.timeout(DOWNLOADS.timeout)]),
    });
    this.#downloaded += bytes.length;
    if (isCut) throw new Error(`it broke off, or the linked files have more than ${DOWNLOADS.bytes / 2 ** 20} MB`);
    return { ...file, data: Buffer.from(bytes).toString("base64") };
  }
}

const isImage = ({ mediaType }: FilePart) => mediaType.startsWith("image/");

const cannotSend = ({ filename, mediaType }: FilePart, problem: string) =>
  `${filename ?? `a file of type ${mediaType}`} cannot be sent, because ${problem}`;

/** For each file, whether it must go for the rest to fit in one request. The `newest` go last, and one by one. */
function chooseOmitted(
  files: Fitted[],
  newest: number,
  { many, images = Infinity, bytes = Infinity }: FileRules,
): boolean[] {
  const sent = files.flatMap((file, index) =>
    file.problem === undefined && file.part.type === "file" ? { ...file.part, pixels: file.pixels ?? 0, index } : [],
  );
  const oldest = (among: typeof sent, fits: (rest: typeof sent) => boolean) => {
    const older = among.filter(({ index }) => index < files.length - newest).length;
    let count = 0;
    while (!fits(among.slice(count))) count = count < older ? Math.min(count + OMIT_STEP, older) : count + 1;
    return among.slice(0, count);
  };
  const surplus = oldest(sent.filter(isImage), (rest) => {
    const isTooLarge = many && rest.length > many.images && rest.some(({ pixels }) => pixels > many.pixels);
    return !isTooLarge && rest.length <= images;
  });
  const overweight = oldest(
    sent.filter((file) => !surplus.includes(file)),
    (rest) => rest.reduce((sum, { data }) => sum + data.length, 0) <= bytes,
  );
  const omitted = new Set([...surplus, ...overweight].map(({ index }) => index));
  return files.map((_, index) => omitted.has(index));
}
