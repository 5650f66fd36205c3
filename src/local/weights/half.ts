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

const UNITS = Float64Array.from({ length: 32 }, (_, exponent) => 2 ** (Math.max(exponent, 1) - 25));

/** The value of an IEEE half-precision number, from its bits. */
export function fromHalf(bits: number): number {
  const exponent = (bits >> 10) & 31;
  const size = ((bits & 1023) + (exponent ? 1024 : 0)) * (UNITS[exponent] as number);
  return bits & 0x8000 ? -size : size;
}
