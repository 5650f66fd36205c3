import { fromHalf } from "./quantize.ts";

/** One tensor of a safetensors file. */
export interface StoredTensor {
  name: string;
  dtype: Dtype;
  /** Outermost dimension first. */
  shape: number[];
  bytes: number;
}

/** The number formats that can be imported. */
export type Dtype = keyof typeof WIDTHS;

const WIDTHS = { BF16: 2, F16: 2, F32: 4 };
const MAX_HEADER_BYTES = 100_000_000;

/** Where the data starts, given the file's first 8 bytes. */
export function dataStart(prefix: Buffer): number {
  const length = prefix.length < 8 ? Number.POSITIVE_INFINITY : Number(prefix.readBigUInt64LE());
  if (length > MAX_HEADER_BYTES) throw new Error("it has no safetensors header");
  return 8 + length;
}

/** The tensors that a JSON header lists, in the order of their data, which must fill `dataBytes` exactly. */
export function parseHeader(json: string, dataBytes: number): StoredTensor[] {
  const header: Record<string, { dtype: string; shape: number[]; data_offsets: [number, number] }> = JSON.parse(json);
  const entries = Object.entries(header).filter(([name]) => name !== "__metadata__");
  let position = 0;
  const tensors = entries
    .sort(([, a], [, b]) => a.data_offsets[0] - b.data_offsets[0])
    .map(([name, { dtype, shape, data_offsets }]) => {
      if (!isDtype(dtype)) throw new Error(`${name} is ${dtype}, not BF16, F16 or F32`);
      const bytes = shape.reduce((product, size) => product * size, WIDTHS[dtype]);
      const fits = data_offsets[0] === position && data_offsets[1] === position + bytes;
      if (!fits || !shape.every((size) => Number.isInteger(size) && size > 0))
        throw new Error(`the tensor ${name} has an invalid offset or shape`);
      position += bytes;
      return { name, dtype, shape, bytes };
    });
  if (position !== dataBytes) throw new Error("its header does not match its size");
  return tensors;
}

const isDtype = (dtype: string): dtype is Dtype => Object.hasOwn(WIDTHS, dtype);

/** Widens stored numbers to float32. `bytes` must start on a multiple of 4 in its buffer. */
export function toFloats(bytes: Uint8Array, dtype: Dtype): Float32Array {
  if (dtype === "F32") return new Float32Array(bytes.buffer, bytes.byteOffset, bytes.length / 4);
  const halves = new Uint16Array(bytes.buffer, bytes.byteOffset, bytes.length / 2);
  const floats = new Float32Array(halves.length);
  if (dtype === "F16") {
    for (let i = 0; i < halves.length; i++) floats[i] = fromHalf(halves[i] as number);
  } else {
    // BF16 is the top half of a float32.
    const bits = new Uint32Array(floats.buffer);
    for (let i = 0; i < halves.length; i++) bits[i] = (halves[i] as number) << 16;
  }
  return floats;
}
