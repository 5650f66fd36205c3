/** How a tensor is stored in GGUF. */
export type Encoding = keyof typeof ENCODINGS;

/** Values that share one scale in a quantised tensor. */
export const BLOCK = 32;

/** Each encoding's number in GGUF, and the bytes that a block of values takes. */
export const ENCODINGS = {
  F32: { id: 0, blockBytes: 128 },
  Q4_0: { id: 2, blockBytes: 18 },
  Q8_0: { id: 8, blockBytes: 34 },
};

/** Encodes `values`, whose count must be a multiple of {@link BLOCK} unless they stay float32. */
export function encode(values: Float32Array, encoding: Encoding): Uint8Array {
  if (encoding === "F32") return new Uint8Array(values.buffer, values.byteOffset, values.byteLength);
  const { blockBytes } = ENCODINGS[encoding];
  const encodeBlock = encoding === "Q4_0" ? fourBits : eightBits;
  const output = new Uint8Array((values.length / BLOCK) * blockBytes);
  for (let from = 0, to = 0; from < values.length; from += BLOCK, to += blockBytes) {
    const scale = toHalf(encodeBlock(values, from, output, to + 2));
    output[to] = scale;
    output[to + 1] = scale >> 8;
  }
  return output;
}

function fourBits(values: Float32Array, from: number, output: Uint8Array, to: number): number {
  const peak = extreme(values, from);
  // Levels run from -8 to 7, so the peak takes the longer side.
  const inverse = peak ? -8 / peak : 0;
  let product = 0;
  let squares = 0;
  for (let i = 0; i < BLOCK / 2; i++) {
    const a = values[from + i] as number;
    const b = values[from + i + BLOCK / 2] as number;
    const low = Math.min(15, (a * inverse + 8.5) | 0);
    const high = Math.min(15, (b * inverse + 8.5) | 0);
    output[to + i] = low | (high << 4);
    product += a * (low - 8) + b * (high - 8);
    squares += (low - 8) * (low - 8) + (high - 8) * (high - 8);
  }
  // The least-squares scale for the chosen levels loses less than the one that chose them.
  return squares ? product / squares : 0;
}

function eightBits(values: Float32Array, from: number, output: Uint8Array, to: number): number {
  const scale = Math.abs(extreme(values, from)) / 127;
  const inverse = scale ? 1 / scale : 0;
  for (let i = 0; i < BLOCK; i++) output[to + i] = Math.floor((values[from + i] as number) * inverse + 0.5);
  return scale;
}

function extreme(values: Float32Array, from: number): number {
  let peak = 0;
  for (let i = from; i < from + BLOCK; i++) {
    if (Math.abs(values[i] as number) > Math.abs(peak)) peak = values[i] as number;
  }
  return peak;
}

const float = new Float32Array(1);
const floatBits = new Uint32Array(float.buffer);

/** The bits of the finite half-precision number nearest to `value`. */
export function toHalf(value: number): number {
  float[0] = value;
  const bits = floatBits[0] as number;
  const sign = (bits >>> 16) & 0x8000;
  if (Math.abs(value) < 2 ** -14) return sign | Math.round(Math.abs(value) * 2 ** 24);
  // Rounding may carry from the mantissa into the exponent, which is just what is wanted.
  return sign | Math.min(0x7bff, (((bits & 0x7fffffff) + 0x1000) >>> 13) - (112 << 10));
}
