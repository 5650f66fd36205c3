import { StepwellError } from "../../util/errors.ts";
import { hash } from "../../util/hash.ts";
import { isObject, toBase64 } from "../../util/json.ts";
import type { Deferral } from "../journal/store.ts";
import { sniffType, textTypeOf } from "../model/media-types.ts";
import type { FilePart, Message } from "../model/messages.ts";
import { isUrl } from "../model/messages.ts";
import type { BackgroundNews, CallResult } from "./values.ts";

/** A file may be this large. Providers take less, and the journal keeps it for good. */
const MAX_FILE_BYTES = 50 * 2 ** 20;

const WEB_ADDRESS = /^(https?|gs|s3):/i;

/** The part types under which the AI SDK's versions, and MCP, pass a file. */
const FILE_TYPES = /^(file|image|audio|media|(file|image)-(data|url))$/;

/** The fields of a part that holds a file, in the AI SDK and in MCP. */
const FILE_FIELDS = /^(type|data|image|url|mediaType|mimeType|filename|provider(Options|Metadata)|annotations|_meta)$/;

/** Whether a value is a `Blob`, a `File`, or a part that holds a file. A row that only describes a file is not one. */
export function isFileLike(value: unknown): boolean {
  if (value instanceof Blob) return true;
  if (!isObject(value) || typeof value.type !== "string" || !FILE_TYPES.test(value.type)) return false;
  const data = value.data ?? value.image ?? value.url;
  if (data instanceof Uint8Array || data instanceof ArrayBuffer || data instanceof Blob) return true;
  if (data == null || typeof (value.mediaType ?? value.mimeType) !== "string") return false;
  const isBare = otherFields(value) === undefined;
  const text = typeof data === "string" || data instanceof URL ? String(data) : undefined;
  if (text === undefined) return isBare && isObject(data) && "type" in data;
  if (text.startsWith("data:")) return true;
  // Listings are full of links. Only the AI SDK has a part with a `url`, and it says `mediaType`.
  if (data === value.url) return isBare && "mediaType" in value && WEB_ADDRESS.test(text);
  return isBare || (data === value.data && WEB_ADDRESS.test(text)) || isBase64(text);
}

/** A path has only the letters of base64 too, but is short. */
const isBase64 = (text: string) =>
  /^[A-Za-z\d+/\r\n]+={0,2}\s*$/.test(text) &&
  (text.length > 255 || (!/^\/(?!9j\/)/.test(text) && text.length % 4 === 0));

/** What else an object says beside the file that it holds, if anything. */
export function otherFields(part: object): object | undefined {
  const hasData = "data" in part || "image" in part;
  const others = Object.entries(part).filter(
    ([key, value]) => value !== undefined && (!FILE_FIELDS.test(key) || (key === "url" && hasData)),
  );
  return others.length > 0 && !(part instanceof Blob) ? Object.fromEntries(others) : undefined;
}

/** Whether a part of a message says that it is a file. */
export const isFilePart = (part: Record<string, unknown>): boolean => FILE_TYPES.test(String(part.type));

/** The fields under which those parts hold a file. */
type GivenFile = Partial<Pick<FilePart, "mediaType" | "filename" | "providerOptions">> &
  Partial<Record<"type" | "data" | "image" | "url", unknown>> & { mimeType?: string };

/** A file in any of those forms, as the journal keeps it. */
export async function toFilePart(file: unknown): Promise<FilePart> {
  const given = (
    file instanceof Blob ? { data: file, mediaType: file.type, filename: (file as File).name } : file
  ) as GivenFile;
  let data = await dataOf(given.data ?? given.image ?? given.url);
  let mediaType: string | undefined = given.mediaType || given.mimeType;
  if (data.startsWith("data:")) {
    const comma = data.indexOf(",");
    const [head, body] = [data.slice(5, comma), data.slice(comma + 1)];
    mediaType ||= head.split(";")[0];
    const charset = /;\s*(charset=(?!utf-8)[\w-]+).*;base64$/i.exec(head)?.[1];
    if (charset && mediaType && !/charset=/i.test(mediaType)) mediaType += `; ${charset}`;
    data = head.endsWith(";base64") ? body : Buffer.from(decodeURIComponent(body)).toString("base64");
  }
  if (isUrl(data) ? !WEB_ADDRESS.test(data) || !URL.canParse(data) : /[^\w+/=\s-]/.test(data)) {
    throw invalid("A file's data must be bytes, base64 or a web address. Read a local file first, with readFile().");
  }
  if (data.length * 0.75 > MAX_FILE_BYTES) throw tooLarge();
  if (!mediaType?.includes("/") || mediaType.endsWith("/*")) {
    const isImage = String(given.type).startsWith("image") || mediaType?.startsWith("image");
    mediaType = sniffType(data) ?? (isImage ? "image/*" : textTypeOf(given.filename));
  }
  if (!mediaType) throw invalid('A file needs a mediaType, such as "application/pdf".');
  const { filename, providerOptions } = given;
  return { type: "file", data, mediaType, ...(filename && { filename }), ...(providerOptions && { providerOptions }) };
}

async function dataOf(data: unknown): Promise<string> {
  if (data instanceof Blob || data instanceof Uint8Array || data instanceof ArrayBuffer) {
    if ((data instanceof Blob ? data.size : data.byteLength) > MAX_FILE_BYTES) throw tooLarge();
    return toBase64(data instanceof Blob ? await data.arrayBuffer() : data);
  }
  if (typeof data === "string" || data instanceof URL) return String(data);
  if (isObject(data) && "type" in data)
    return dataOf(typeof data.text === "string" ? Buffer.from(data.text) : (data.data ?? data.url));
  throw invalid("A file part has no data.");
}

const invalid = (message: string) => new StepwellError("invalid_input", message);
const tooLarge = () => invalid(`A file may be at most ${MAX_FILE_BYTES / 2 ** 20} MB. Pass its URL instead.`);

/** Where the journal holds a file's data: in an agent's input, and in a call's result. A store may leave that unread. */
export const isFileData: Deferral = (event, keys) => {
  const path = keys.join(".");
  if (event.type === "ended" && event.kind === "background") {
    const report = (event.value as BackgroundNews | undefined)?.reports[Number(keys[2])];
    return (
      /^value\.reports\.\d+\.value\.shown\.value\.\d+\.data$/.test(path) && report?.value?.shown?.type === "content"
    );
  }
  if (event.type === "ended")
    return (
      event.kind === "call" &&
      /^value\.shown\.value\.\d+\.data$/.test(path) &&
      (event.value as CallResult).shown?.type === "content"
    );
  const isInput = event.type === "steered" || (event.type === "run-created" && event.kind !== "workflow");
  if (!isInput || !/^input\.\d+\.content\.\d+\.data$/.test(path)) return false;
  return (event.input as unknown as Message[])[Number(keys[1])]?.role === "user";
};

/** The hash under which a store keeps a file's data. A file that was left unread has only that, as bytes. */
export const fileHash = ({ data }: FilePart): string =>
  typeof data === "string" ? hash(JSON.stringify(data)) : Buffer.from(data).toString("hex");

/** The files anywhere in a value that were left unread. No JSON has bytes in it, so nothing else can pass for one. */
export function unreadFiles(value: unknown, found = new Set<FilePart>()): Set<FilePart> {
  if (typeof value !== "object" || value === null) return found;
  if ("data" in value && value.data instanceof Uint8Array) return found.add(value as unknown as FilePart);
  for (const item of value instanceof Map ? value.values() : Object.values(value)) unreadFiles(item, found);
  return found;
}
